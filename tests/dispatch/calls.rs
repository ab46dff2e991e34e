//! The checks of `launch`, and what a launch that passes them asks of the driver.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::config::{Cluster, OneSm, ReferenceTwoSm, Sm100, StreamK, Tile};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{
    Gemm, LinearLayouts, MatMut, MatRef, RawBuffer, Result, Shape, Split, Traversal, WithSource,
};

use crate::recorder::{assert_refused, buffer, context, journal};

const A: u64 = 1 << 50;
const B: u64 = 2 << 50;
const D: u64 = 3 << 50;
const WORKSPACE: u64 = 4 << 50;

/// A `Gemm`, and a buffer for each operand.
struct Bench<G, T> {
    context: Arc<CudaContext>,
    gemm: G,
    a: RawBuffer<T>,
    b: RawBuffer<T>,
    d: RawBuffer<T>,
}

impl<G, T: cutlass_rs::Element> Bench<G, T> {
    fn new(build: impl FnOnce(&Arc<CudaContext>) -> Result<G>) -> Self {
        let context = context(100);
        let (gemm, [a, b, d]) =
            (build(&context).unwrap(), [A, B, D].map(|at| buffer(&context, at)));
        journal();
        Self { context, gemm, a, b, d }
    }
}

fn plain() -> Bench<Gemm<f16>, f16> {
    Bench::new(|context| Gemm::builder::<f16>().config::<ReferenceTwoSm>().build(context))
}

/// Not built in, so it is compiled on first use.
fn stream_k() -> Bench<Gemm<bf16, bf16, LinearLayouts, WithSource>, bf16> {
    type Config = StreamK<Sm100<OneSm, Tile<128, 64, 64>, Cluster<1, 1>>>;
    Bench::new(|context| Gemm::builder::<bf16>().with_source().config::<Config>().build(context))
}

impl Bench<Gemm<f16>, f16> {
    /// Each operand is rows, columns and leading dimension, stored row-major. B is transposed.
    fn launch(&mut self, [a, w, d]: [[usize; 3]; 3]) -> Result<()> {
        let a = MatRef::row_major_strided(&self.a, a[0], a[1], a[2])?;
        let w = MatRef::row_major_strided(&self.b, w[0], w[1], w[2])?;
        let d = MatMut::row_major_strided(&mut self.d, d[0], d[1], d[2])?;
        self.gemm.matmul(a, w.t(), d).launch(&self.context.per_thread_stream())
    }
}

const SQUARE: [usize; 3] = [64, 64, 64];

#[test]
fn descriptors_have_the_views_extents_and_strides() {
    plain().launch([[300, 77, 80], [136, 77, 96], [300, 136, 144]]).unwrap();
    let journal = journal();
    for line in [
        format!("map at {A} extents 77,300,1 strides 160,0"),
        format!("map at {B} extents 77,136,1 strides 192,0"),
        format!("map at {D} extents 136,300,1 strides 288,0"),
        "launch 4,2,1 on 2 dependent cluster 2,1,1".to_owned(),
    ] {
        assert!(journal.contains(&line), "no {line:?} in {journal:#?}");
    }
}

#[test]
fn a_launch_asks_the_driver_nothing() {
    let mut bench = plain();
    (0..10_000).for_each(|_| bench.launch([SQUARE; 3]).unwrap());
    let mut asked: Vec<_> =
        journal().iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    asked.sort();
    asked.dedup();
    assert_eq!(asked, ["cuCtxSetCurrent", "launch", "map"]);
}

#[test]
fn shapes_must_agree() {
    let mut bench = plain();
    assert_refused(
        bench.launch([SQUARE, [64, 56, 64], SQUARE]),
        "B has 56 rows, and needs 64 to match A",
    );
    assert_refused(
        bench.launch([SQUARE, SQUARE, [63, 64, 64]]),
        "D has 63 rows, and needs 64 to match A",
    );
    assert_refused(
        bench.launch([SQUARE, SQUARE, [64, 8, 64]]),
        "D has 8 columns, and needs 64 to match B",
    );

    let Bench { context, gemm, a, b, mut d } = stream_k();
    let x = MatRef::row_major(&a, 64, 64).unwrap();
    let mut y = MatMut::row_major(&mut d, 64, 64).unwrap().batched(3, 4096).unwrap();
    let stream = context.default_stream();
    let two = x.batched(2, 4096).unwrap();
    assert_refused(
        gemm.matmul(two, x.t(), y.reborrow()).launch(&stream),
        "A has 2 matrices, and needs 3 to match D",
    );
    let c = MatRef::row_major(&b, 64, 32).unwrap();
    assert_refused(
        gemm.matmul(x, x.t(), y).source(c, 1.0).launch(&stream),
        "C has 32 columns, and needs 64 to match D",
    );
}

#[test]
fn views_must_fit_their_buffers() {
    assert_refused(
        plain().launch([[2, 64, 1 << 44], SQUARE, SQUARE]),
        "a 2x64 row-major matrix with leading dimension 17592186044416 needs a buffer of \
         17592186044480 elements, and this one has 17592186044416",
    );
    assert_refused(
        plain().launch([SQUARE, SQUARE, [64, 64, 0]]),
        "a 64x64 row-major matrix with leading dimension 0 overlaps itself, so it cannot be an output",
    );
}

#[test]
fn addresses_and_strides_must_be_aligned() {
    let mut bench = plain();
    assert_refused(
        bench.launch([SQUARE, SQUARE, [64, 64, 68]]),
        "D's leading dimension is 136 bytes, and this kernel needs a multiple of 16 bytes",
    );
    assert_refused(
        bench.launch([SQUARE, [60, 64, 64], [64, 60, 64]]),
        "D's row length is 120 bytes, and this kernel needs a multiple of 16 bytes",
    );
    // A single row has no stride to be misaligned.
    bench.launch([[1, 64, 67], SQUARE, [1, 64, 65]]).unwrap();
    journal();
    bench.b = buffer(&bench.context, B + 2);
    assert_refused(
        bench.launch([SQUARE; 3]),
        "B's offset from an aligned address is 2 bytes, and this kernel needs a multiple of 16 bytes",
    );
}

#[test]
fn sizes_must_not_overflow() {
    let mut bench = plain();
    let long = 1 << 31;
    assert_refused(
        bench.launch([[long, 8, 8], [8, 8, 8], [long, 8, 8]]),
        "D has 2147483648 rows, and this kernel takes at most 2147418112",
    );
    assert_refused(
        bench.launch([[8, long, long], [8, long, long], [8, 8, 8]]),
        "A has 2147483648 columns, and this kernel takes at most 2147418112",
    );
    assert_refused(
        bench.launch([[2, 8, 1 << 39], [8, 8, 8], [2, 8, 8]]),
        "A has 1099511627776 bytes in a stride, and this kernel takes at most 1099511627775",
    );
    let huge = bench.gemm.workspace_bytes(Shape::new(1 << 30, 1 << 30, 8), Traversal::AUTO);
    assert_refused(
        huge.map(drop),
        "D has 70368744177664 tiles, and this kernel takes at most 2147483647",
    );
}

#[test]
fn a_batch_that_is_too_long_for_a_grid_goes_in_parts() {
    let mut bench = plain();
    let x = MatRef::row_major(&bench.a, 8, 8).unwrap();
    let y = MatMut::row_major(&mut bench.d, 8, 8).unwrap().batched(65537, 64).unwrap();
    bench.gemm.matmul(x, x.t(), y).launch(&bench.context.default_stream()).unwrap();
    let journal = journal();
    let grids = journal.iter().filter_map(|line| line.strip_prefix("launch ")?.split(' ').next());
    assert_eq!(Vec::from_iter(grids), ["2,1,65535", "2,1,2"]);
    let last_part = format!("map at {} extents 8,8,2 strides 16,128", D + 65535 * 128);
    assert!(journal.contains(&last_part), "{journal:#?}");
}

#[test]
fn raw_buffers_must_not_overlap_the_output() {
    let mut bench = plain();
    bench.d = buffer(&bench.context, A + 8176);
    let rule = "in memory; only C may share memory with D, and only exactly";
    assert_refused(bench.launch([SQUARE; 3]), &format!("D overlaps A {rule}"));

    let Bench { context, gemm, a, mut d, .. } = stream_k();
    let x = MatRef::row_major(&a, 64, 64).unwrap();
    let mut with_c_at = |address| {
        let (c, y) = (buffer(&context, address), MatMut::row_major(&mut d, 64, 64)?);
        gemm.matmul(x, x.t(), y)
            .source(MatRef::row_major(&c, 64, 64)?, 1.0)
            .launch(&context.default_stream())
    };
    assert_refused(with_c_at(D + 16), &format!("D overlaps C {rule}"));
    with_c_at(D).unwrap();
}

#[test]
fn everything_must_be_in_one_context() {
    let mut bench = plain();
    bench.b = buffer(&context(90), B);
    assert_refused(
        bench.launch([SQUARE; 3]),
        "B belongs to one CudaContext, on device 90, and the stream to another, on device 100",
    );
    bench.context = context(90);
    assert_refused(
        bench.launch([SQUARE; 3]),
        "the stream belongs to a context on device 90, and the kernels were loaded into another, on device 100",
    );
}

#[test]
fn a_failed_descriptor_is_an_error_and_no_launch() {
    let mut bench = plain();
    bench.a = buffer(&bench.context, 16);
    assert_refused(
        bench.launch([SQUARE; 3]),
        "DriverError(CUDA_ERROR_INVALID_VALUE, \"an error of the recording driver\")",
    );
}

#[test]
fn splitting_needs_its_kernel_and_a_workspace_that_is_cleared_every_time() {
    let (shape, traversal) = (Shape::new(64, 64, 4096), Traversal::AUTO.split(Split::Ways(4)));
    assert_refused(
        plain().gemm.workspace_bytes(shape, traversal).map(drop),
        "sm100_2sm_256x128x64_c2x1_s4_f16_f16_f16_rcr cannot split K as asked; that needs \
         a fixed configuration: StreamK, or for Split::Ways a decode, elastic or streaming one",
    );

    let Bench { context, gemm, a, mut d, .. } = stream_k();
    let (stream, needs) =
        (context.default_stream(), gemm.workspace_bytes(shape, traversal).unwrap());
    let (x, mut y) =
        (MatRef::row_major(&a, 64, 4096).unwrap(), MatMut::row_major(&mut d, 64, 64).unwrap());
    assert_refused(
        gemm.matmul(x, x.t(), y.reborrow()).traversal(traversal).launch(&stream),
        &format!("the workspace has 0 bytes, and this call needs {needs}; see workspace_bytes"),
    );
    let mut workspace = buffer(&context, WORKSPACE);
    for _ in 0..2 {
        gemm.matmul(x, x.t(), y.reborrow())
            .traversal(traversal)
            .workspace(&mut workspace)
            .launch(&stream)
            .unwrap();
        let counters = WORKSPACE + needs as u64 - 128;
        assert!(
            journal().ends_with(&[format!("clear {counters} 128"), "launch 1,1,4 on 0".to_owned()])
        );
    }
}
