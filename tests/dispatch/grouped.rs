//! What a `GroupedGemm` launches and refuses.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::config::{Cluster, Pingpong, Sm90, Target, Tile};
use cutlass_rs::half::bf16;
use cutlass_rs::{Error, Gemm, GroupedGemm, MatMut, MatRef, RawBuffer, Result, Shape, Tf32};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

const A: u64 = 1 << 50;
const B: u64 = 2 << 50;
const D: u64 = 3 << 50;
const OFFSETS: u64 = 4 << 50;
const WORKSPACE: u64 = 5 << 50;

fn build(context: &Arc<CudaContext>) -> GroupedGemm<bf16> {
    type Wide = Sm90<Pingpong, Tile<128, 128, 64>, Cluster<1, 2>>;
    Gemm::builder::<bf16>().config::<Wide>().grouped().build(context).unwrap()
}

fn launches() -> Vec<String> {
    journal().into_iter().filter(|line| line.starts_with("launch")).collect()
}

/// 40 tokens for 4 experts of 64×32, but for what a test changes.
#[derive(Clone, Copy)]
struct Experts {
    weight_rows: usize,
    weight_batch: usize,
    k: usize,
    offsets: (u64, usize),
    bias: usize,
    workspace: (u64, usize),
}

const USUAL: Experts = Experts {
    weight_rows: 4 * 64,
    weight_batch: 1,
    k: 32,
    offsets: (OFFSETS, 5),
    bias: 4 * 64,
    workspace: (WORKSPACE, 1 << 30),
};

impl Experts {
    fn launch(self) -> Result<()> {
        let context = context(90);
        let gemm = build(&context);
        let (a, b, mut d) = (buffer(&context, A), buffer(&context, B), buffer(&context, D));
        let offsets = vector(&context, self.offsets.0, self.offsets.1);
        let bias = vector::<bf16>(&context, A, self.bias);
        let mut workspace = vector(&context, self.workspace.0, self.workspace.1);
        let w =
            MatRef::row_major(&b, self.weight_rows, self.k)?.batched(self.weight_batch, 4096)?;
        let (x, y) = (MatRef::row_major(&a, 40, self.k)?, MatMut::row_major(&mut d, 40, 64)?);
        journal();
        gemm.experts(x, w.t(), y, &offsets)
            .bias(&bias)
            .launch(&mut workspace, &context.default_stream())
    }
}

#[test]
fn the_experts_call_is_a_setup_and_a_product_and_copies_nothing() {
    USUAL.launch().unwrap();
    let mut asked = journal();
    assert!(asked.contains(&format!("map at {B} extents 32,64,4 strides 64,4096")), "{asked:#?}");
    asked.retain(|line| !line.starts_with("map") && !line.starts_with("cuCtx"));
    let expected = ["launch 1,1,1 on 0 dependent", "launch 66,2,1 on 0 dependent cluster 1,2,1"];
    assert_eq!(asked, expected);
}

#[test]
fn the_weights_can_be_a_batch() {
    Experts { weight_rows: 64, weight_batch: 4, ..USUAL }.launch().unwrap();
    assert!(journal().contains(&format!("map at {B} extents 32,64,4 strides 64,8192")));
}

#[test]
fn a_bad_experts_call_is_refused() {
    let aligned = "bytes, and this kernel needs a multiple of";
    for (experts, message) in [
        (
            Experts { offsets: (OFFSETS, 1), ..USUAL },
            "E experts need E + 1 offsets, and E is at least 1, so 1 is too few".to_owned(),
        ),
        (
            Experts { offsets: (OFFSETS, 65538), ..USUAL },
            "the offset buffer has 65538 elements, and this kernel takes at most 65537".into(),
        ),
        (
            Experts { weight_rows: 255, ..USUAL },
            "B has 255 columns, and needs a multiple of 4".into(),
        ),
        (
            Experts { offsets: (OFFSETS, 3), ..USUAL },
            "D has 64 columns, and needs 128 to match B".into(),
        ),
        (
            Experts { weight_rows: 64, weight_batch: 3, ..USUAL },
            "B has 3 matrices, and needs 4".into(),
        ),
        (Experts { bias: 64, ..USUAL }, "the bias has 64 elements, and needs 256".into()),
        (Experts { k: 36, ..USUAL }, format!("A's leading dimension is 72 {aligned} 16 bytes")),
        (
            Experts { offsets: (OFFSETS + 2, 5), ..USUAL },
            format!("the offset buffer's offset from an aligned address is 2 {aligned} 4 bytes"),
        ),
        (
            Experts { workspace: (OFFSETS, 1 << 30), ..USUAL },
            "the workspace overlaps the offset buffer in memory".to_owned(),
        ),
    ] {
        assert_refused(experts.launch(), &message);
    }
}

#[test]
fn a_plan_is_refused_as_its_launch_would_be() {
    let plan = |k| build(&context(90)).plan(Shape::new(40, 64, k).batched(4));
    assert!(plan(32).is_ok());
    assert_refused(
        plan(36),
        "A's leading dimension is 72 bytes, and this kernel needs a multiple of 16 bytes",
    );
}

#[test]
fn the_workspace_that_is_asked_for_is_just_enough() {
    let needs = build(&context(90)).workspace_bytes(Shape::new(40, 64, 32).batched(4)).unwrap();
    assert_refused(
        Experts { workspace: (WORKSPACE, needs - 1), ..USUAL }.launch(),
        &format!(
            "the workspace has {} bytes, and this call needs {needs}; see workspace_bytes",
            needs - 1
        ),
    );
    Experts { workspace: (WORKSPACE, needs), ..USUAL }.launch().unwrap();
}

/// Each problem is an M and the K of its B. Its A has 32 columns.
fn launch_list(problems: &[(usize, usize)]) -> Result<()> {
    let context = context(90);
    let (gemm, inputs) = (build(&context), buffer(&context, A));
    let mut outputs: Vec<RawBuffer<bf16>> =
        (0..problems.len() as u64).map(|index| buffer(&context, D + (index << 30))).collect();
    let describe = |(&(m, k), d)| {
        let (x, w) = (MatRef::row_major(&inputs, m, 32)?, MatRef::row_major(&inputs, 64, k)?);
        Ok(gemm.problem(x, w.t(), MatMut::row_major(d, m, 64)?))
    };
    let list: Vec<_> = problems.iter().zip(&mut outputs).map(describe).collect::<Result<_>>()?;
    journal();
    gemm.launch_all(list, &mut buffer(&context, WORKSPACE), &context.default_stream())
}

#[test]
fn a_list_is_one_product_after_a_setup_for_each_twelve_problems() {
    for (problems, setups) in [(1, 1), (12, 1), (13, 2), (100, 9)] {
        launch_list(&vec![(8, 32); problems]).unwrap();
        let launches = launches();
        assert_eq!(launches.len(), setups + 1);
        assert_eq!(launches.iter().position(|line| line.contains("cluster")), Some(setups));
    }
}

#[test]
fn a_misaligned_problem_changes_the_others_kernel_unless_their_bits_must_repeat() -> Result<()> {
    let (builder, gpu) = (Gemm::builder::<bf16>().layers([(64, 32), (64, 33)]), context(89));
    let inputs = buffer(&gpu, A);
    for (builder, products) in [(builder.clone(), 1), (builder.batch_invariant(), 2)] {
        let gemm = builder.grouped().build(&gpu)?;
        let mut outputs = [0, 1, 2].map(|index| buffer(&gpu, D + (index << 30)));
        let describe = |(k, d)| {
            let (x, w) = (MatRef::row_major(&inputs, 8, k)?, MatRef::row_major(&inputs, 64, k)?);
            Ok(gemm.problem(x, w.t(), MatMut::row_major(d, 8, 64)?))
        };
        let list = [32, 33, 32].into_iter().zip(&mut outputs).map(describe);
        let list: Vec<_> = list.collect::<Result<_>>()?;
        journal();
        gemm.launch_all(list, &mut buffer(&gpu, WORKSPACE), &gpu.default_stream())?;
        assert_eq!(launches().len(), 2 * products);
    }
    Ok(())
}

#[test]
fn a_stack_that_may_have_been_padded_only_at_its_end_is_refused() -> Result<()> {
    let config = "sm80_streaming_32x16x128".parse().unwrap();
    let gpu = context(89);
    let gemm = Gemm::builder::<bf16>().gated().runtime_config(config).grouped().build(&gpu)?;
    let (inputs, mut d, offsets) = (buffer(&gpu, A), buffer(&gpu, D), vector(&gpu, OFFSETS, 3));
    let mut launch = |w: MatRef<'_, bf16>| {
        let (x, y) = (MatRef::row_major(&inputs, 4, 32)?, MatMut::row_major(&mut d, 4, 15)?);
        gemm.experts(x, w.t(), y, &offsets)
            .launch(&mut buffer(&gpu, WORKSPACE), &gpu.default_stream())
    };
    let outcome = launch(MatRef::row_major(&inputs, 64, 32)?);
    assert!(matches!(outcome, Err(Error::NotAMultiple { .. })), "{outcome:?}");
    launch(MatRef::row_major(&inputs, 32, 32)?.batched(2, 1024)?)
}

#[test]
fn a_list_with_no_rows_launches_nothing() {
    for problems in [&[][..], &[(0, 32); 2]] {
        launch_list(problems).unwrap();
        assert_eq!(launches(), [""; 0]);
    }
}

#[test]
fn an_error_names_its_problem() {
    let outcome = launch_list(&[(8, 32), (0, 32), (8, 40), (8, 32)]);
    assert!(matches!(outcome, Err(Error::InProblem { index: 2, .. })));
    assert_refused(outcome, "problem 2: B has 40 rows, and needs 32 to match A");
}

#[test]
fn what_has_no_grouped_kernel_is_refused() {
    assert_refused(
        Gemm::builder::<Tf32>().grouped().kernels(Target::Sm90a),
        "sm_90a cannot run this product: types: this mainloop has no grouped form for tf32; use f16, bf16, FP8 or FP4, or no configuration for i8",
    );
}
