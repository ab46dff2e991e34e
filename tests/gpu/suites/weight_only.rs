//! Products of narrow weights: bits that repeat, graphs and tuning.

use anyhow::{Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::weights::{PackedWeight, WeightFormat};
use cutlass_rs::{Builder, Gemm, MatMut, MatRef, Shape, Traversal, WeightOnly};
use cutlass_rs_spec::packing::Packing;
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::ErasedGemm;
use crate::harness::factor::PACKER;
use crate::harness::kernels;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::problem::Problem;

type Narrow = Gemm<WeightOnly<bf16>>;

pub fn trials(backend: Backend) -> Vec<Trial> {
    let specs = kernels::automatic(backend.arch(), Narrow::SIGNATURE).unwrap_or_default();
    let mut trials = Vec::new();
    macro_rules! add {
        ($kind:ident; $($test:ident),+) => {$(
            let name = concat!("weight_only::", stringify!($test));
            let trial = backend.$kind(name, None, move || $test(&Rig::new(backend)?));
            trials.push(trial.running(specs.clone()));
        )+};
    }
    add!(trial; a_rows_bits_can_be_independent_of_m, one_input_is_gathered_for_a_whole_batch);
    add!(solo_trial; a_captured_chain_gives_the_bits_of_single_calls, a_tuning_is_followed);
    trials
}

/// A weight in act-order, and its product.
struct Linear {
    gemm: Narrow,
    weight: PackedWeight,
    workspace: CudaSlice<u8>,
}

impl Linear {
    fn new(rig: &Rig, builder: Builder<Narrow>, Shape { m, n, k, .. }: Shape) -> Result<Self> {
        let format = WeightFormat::new(Packing::INT4, true);
        let gemm = rig.automatic(builder.weight_format(format))?;
        let checkpoint = RandomCheckpoint::new(format, [n, k], Numbers::Any, [1, 2]);
        let bytes = gemm.workspace_bytes(Shape::new(m, n, k).batched(2), Traversal::AUTO)?;
        let weight = PACKER.pack(&rig.stream, checkpoint.weights())?;
        Ok(Self { gemm, weight, workspace: rig.stream.alloc_zeros(bytes)? })
    }

    /// It keeps the size of the numbers about the same.
    fn apply(&mut self, rig: &Rig, x: MatRef<'_, bf16>, y: &mut CudaSlice<bf16>) -> Result<()> {
        let (m, n) = (x.rows(), self.weight.rows());
        let y = MatMut::row_major(y, m, n)?.batched(x.batch(), m * n)?;
        let matmul = self.gemm.matmul(x, self.weight.view().t(), y);
        let alpha = (x.cols() as f32).sqrt().recip();
        Ok(matmul.alpha(alpha).workspace(&mut self.workspace).launch(&rig.stream)?)
    }
}

fn builder() -> Builder<Narrow> {
    Gemm::builder::<WeightOnly<bf16>>()
}

fn a_rows_bits_can_be_independent_of_m(rig: &Rig) -> Result<()> {
    let most = 1100;
    for (n, k) in [(2048, 4096), (1001, 1000)] {
        let mut linear = Linear::new(rig, builder().batch_invariant(), Shape::new(most, n, k))?;
        let x = rig.normal(most * k)?;
        let mut first_rows = |m: usize| {
            let mut y = rig.upload(m * n, |_| f32::NAN)?;
            linear.apply(rig, MatRef::row_major(&x, m, k)?, &mut y)?;
            rig.download(&y)
        };
        let all_rows = first_rows(most)?;
        for m in [1, 7, 16, 33, 64, 100, 129, 500] {
            ensure!(first_rows(m)? == all_rows[..m * n], "they differ at {m}x{n}x{k}");
        }
    }
    Ok(())
}

fn one_input_is_gathered_for_a_whole_batch(rig: &Rig) -> Result<()> {
    let shape @ Shape { m, n, k, .. } = Shape::new(5, 72, 392);
    let mut linear = Linear::new(rig, builder().batch_invariant(), shape)?;
    let (x, mut y) = (rig.normal(m * k)?, rig.upload(2 * m * n, |_| f32::NAN)?);
    let x = MatRef::row_major(&x, m, k)?;
    linear.apply(rig, x, &mut y)?;
    let single = rig.download(&y)?;
    linear.apply(rig, x.batched(2, 0)?, &mut y)?;
    ensure!(rig.download(&y)? == single[..m * n].repeat(2));
    Ok(())
}

/// Every call reuses the workspace, and starts before the one before it has ended.
fn a_captured_chain_gives_the_bits_of_single_calls(rig: &Rig) -> Result<()> {
    let (side, calls) = (2048, 20);
    for m in [1, 16, 64, 600] {
        let mut linear = Linear::new(rig, builder(), Shape::new(m, side, side))?;
        let mut step = |buffers: &mut [CudaSlice<bf16>; 2]| {
            let [from, to] = buffers;
            linear.apply(rig, MatRef::row_major(&*from, m, side)?, to)?;
            buffers.reverse();
            anyhow::Ok(())
        };
        let start = || anyhow::Ok([rig.normal(m * side)?, rig.upload(m * side, |_| f32::NAN)?]);
        let (mut apart, mut chained) = (start()?, start()?);
        for _ in 0..calls {
            step(&mut apart)?;
            rig.stream.synchronize()?;
        }
        let chain = Replay::capture(&rig.stream, calls, |_| step(&mut chained))?;
        chain.launch()?;
        let expected = rig.download(&apart[0])?;
        ensure!(expected.iter().all(|value| value.is_normal() || *value == 0.0));
        ensure!(rig.download(&chained[0])? == expected, "they differ at M = {m}");
    }
    Ok(())
}

fn a_tuning_is_followed(rig: &Rig) -> Result<()> {
    let gemm = rig.automatic(builder())?;
    let shapes = [Shape::new(16, 1024, 2048), Shape::new(300, 520, 264)];
    let tuned = gemm.with_tuning(&gemm.tune(&shapes, |_| {})?)?;
    for shape in shapes {
        ensure!(tuned.plan(shape)?.tuned && !gemm.plan(shape)?.tuned);
        let problem = Problem { packed: true, ..Problem::new(shape) };
        check(&ErasedGemm::new(tuned.clone()), &rig.stream, &problem)?;
    }
    Ok(())
}
