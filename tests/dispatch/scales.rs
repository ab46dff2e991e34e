//! The checks of quantized operands, and of a gated product of them.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::config::{Cluster, OneSm, Sm100, Swapped, Tile};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Blockwise, Groupwise, Nvfp4, Quantized};
use cutlass_rs::{Gated, Gemm, LinearLayouts, MatMut, MatRef, Result, Shape};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

const VALUES: u64 = 1 << 50;
const SCALES: u64 = 2 << 50;
const D: u64 = 3 << 50;

/// Eight tokens of 256 elements.
struct Bench {
    context: Arc<CudaContext>,
    gemm: Gemm<Blockwise, bf16, LinearLayouts, Gated>,
    tokens: Quantized<Groupwise>,
}

impl Bench {
    /// Its kernel is not built in, so it is compiled on first use.
    fn new() -> Self {
        type Config = Swapped<Sm100<OneSm, Tile<128, 16, 128>, Cluster<1, 1>>>;
        let context = context(100);
        let gemm = Gemm::builder::<Blockwise>().gated().config::<Config>().build(&context).unwrap();
        let tokens = Quantized::zeros(&context.default_stream(), 8, 256).unwrap();
        Self { context, gemm, tokens }
    }

    fn weights(&self, rows: usize) -> Quantized<Blockwise> {
        Quantized::zeros(&self.context.default_stream(), rows, 256).unwrap()
    }

    fn launch(&self, weights: MatRef<'_, Blockwise>, columns: usize, biases: usize) -> Result<()> {
        let (mut d, bias) =
            (buffer(&self.context, D), vector::<f32>(&self.context, SCALES, biases));
        let matmul = self.gemm.matmul(
            self.tokens.view(),
            weights.t(),
            MatMut::row_major(&mut d, 8, columns)?,
        );
        journal();
        matmul.bias(&bias).launch(&self.context.default_stream())
    }
}

#[test]
fn borrowed_scales_must_be_as_many_as_the_format_has() {
    let context = context(100);
    let values = buffer::<F8E4M3>(&context, VALUES);
    let matrix = MatRef::row_major(&values, 130, 300).unwrap();
    let scales = |len| vector(&context, SCALES, len);
    let refusal =
        |needs, has| format!("a 130x300 matrix of this format needs {needs} scales, and has {has}");
    for len in [0, 129, 131, 300] {
        assert_refused(matrix.with_scales(&scales(len)), &refusal("1 or 130", len));
    }
    for len in [1, 2, 7] {
        assert_refused(matrix.with_block_scales(&scales(len)), &refusal("6", len));
    }
    matrix.with_scales(&scales(1)).unwrap();
    matrix.with_scales(&scales(130)).unwrap();
    matrix.with_block_scales(&scales(6)).unwrap();
}

#[test]
fn a_quantized_matrix_has_whole_bytes_and_scales_that_kernels_can_count() {
    let stream = context(100).default_stream();
    assert_refused(
        Quantized::<Nvfp4>::zeros(&stream, 4, 33),
        "the quantized matrix has 33 columns, and needs a multiple of 2",
    );
    assert_refused(
        Quantized::<Nvfp4>::zeros(&stream, 1 << 20, 1 << 15),
        "the quantized matrix has 2147483648 scales, and this kernel takes at most 2147483647",
    );
}

#[test]
fn a_gated_product_has_whole_runs_and_half_their_columns() {
    let bench = Bench::new();
    let (whole, ragged) = (bench.weights(48), bench.weights(40));
    assert_refused(
        bench.launch(ragged.view(), 20, 40),
        "B has 40 columns, and needs a multiple of 16",
    );
    assert_refused(
        bench.gemm.plan(Shape::new(8, 41, 256)),
        "B has 41 gates and ups, and needs a multiple of 2",
    );
    for columns in [16, 25, 48] {
        let message = format!("D has {columns} columns, and needs 24 to match B");
        assert_refused(bench.launch(whole.view(), columns, 48), &message);
    }
    bench.launch(whole.view(), 17, 48).unwrap();
    assert_refused(bench.launch(whole.view(), 24, 24), "the bias has 24 elements, and needs 48");
    bench.launch(whole.view(), 24, 48).unwrap();
    assert_eq!(journal().iter().filter(|line| line.starts_with("launch")).count(), 1);
}

#[test]
fn a_swiglus_limit_is_positive() -> Result<()> {
    let bench = Bench::new();
    let (weights, mut d) = (bench.weights(48), buffer(&bench.context, D));
    for limit in [0.0, -7.0, f32::NAN] {
        let y = MatMut::row_major(&mut d, 8, 24)?;
        let matmul = bench.gemm.matmul(bench.tokens.view(), weights.view().t(), y);
        journal();
        assert_refused(
            matmul.clamped_swiglu(limit).launch(&bench.context.default_stream()),
            &format!("the SwiGLU's limit must be positive, and is {limit}"),
        );
    }
    Ok(())
}

#[test]
fn borrowed_block_scales_cannot_be_gated() {
    let bench = Bench::new();
    let (values, scales) = (buffer(&bench.context, VALUES), vector(&bench.context, SCALES, 2));
    let weights = MatRef::row_major(&values, 48, 256).unwrap().with_block_scales(&scales).unwrap();
    assert_refused(
        bench.launch(weights, 24, 48),
        "B's blockwise scales do not suit this Gemm: weights from Checkpoint::interleave need a \
         gated one, and a gated one needs a Quantized",
    );
}

#[test]
fn scales_along_k_allow_no_batch() {
    let bench = Bench::new();
    journal();
    assert_refused(
        bench.gemm.plan(Shape::new(8, 48, 256).batched(2)),
        "D has 2 matrices, and this kernel takes at most 1",
    );
}
