//! Checks every contender, chooses on one set of timings, and reports another.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use cudarc::driver::CudaStream;
use cutlass_rs::config::{ReferenceOneSm, ReferenceTwoSm};
use cutlass_rs::half::f16;
use cutlass_rs::internal::{Replay, calls_lasting, median, medians};
use cutlass_rs::{Gemm, Plan, Shape, Traversal};

use crate::ceilings::Ceilings;
use crate::cublaslt::CublasLt;
use crate::operands::{Noise, Operands, Uniform};
use crate::report::{HostTime, Row};
use crate::shapes;

const CHOOSING_ROUNDS: usize = 6;
const REPORTED_ROUNDS: usize = 20;
/// How long one replay should last, to dwarf the cost of starting it.
const REPLAY_MICROSECONDS: f64 = 4000.0;

pub fn shape<I: Uniform>(
    untuned: &Gemm<I>,
    library: &CublasLt,
    noise: &Noise<I::Number>,
    shape: Shape,
    ceilings: &Ceilings,
) -> Result<Row> {
    let tuned = untuned.with_tuning(&untuned.tune(&[shape], |_| ())?)?;
    let workspace_bytes = untuned
        .workspace_bytes(shape, Traversal::AUTO)?
        .max(tuned.workspace_bytes(shape, Traversal::AUTO)?);
    let mut operands = Operands::new(noise, shape, workspace_bytes)?;
    let (stream, plan) = (operands.stream(), library.plan(I::DATA_TYPE, shape)?);

    // SAFETY: the operands have the plan's type and shape, and are freed in stream order.
    let baseline = |operands: &Operands<'_, _>, algorithm, call| unsafe {
        plan.launch(algorithm, operands.addresses(call))
    };
    for algorithm in 0..plan.algorithms() {
        operands.verify(|operands| baseline(operands, algorithm, 0)).context("cuBLASLt")?;
    }
    let probe = Replay::capture(stream, 4, |call| baseline(&operands, 0, call))?;
    let calls = calls_lasting(
        REPLAY_MICROSECONDS,
        medians(stream, &[&probe], 1)?[0],
        operands.weight_copies,
    );
    let capture =
        |algorithm| Replay::capture(stream, calls, |call| baseline(&operands, algorithm, call));
    let theirs: Vec<_> = (0..plan.algorithms()).map(capture).collect::<Result<_>>()?;
    let times = medians(stream, &Vec::from_iter(&theirs), CHOOSING_ROUNDS)?;
    let (_, best) =
        times.iter().zip(&theirs).min_by(|a, b| a.0.total_cmp(b.0)).context("no algorithm")?;

    let ours = [replay(untuned, &mut operands, calls)?, replay(&tuned, &mut operands, calls)?];
    let times = medians(stream, &[&theirs[0], &ours[0], best, &ours[1], best], REPORTED_ROUNDS)?;
    Ok(Row {
        m: shape.m,
        n: shape.n,
        k: shape.k,
        cublaslt_default: times[0],
        untuned: times[1],
        cublaslt_best: times[2],
        tuned: times[3],
        cublaslt_best_again: times[4],
        floor: ceilings.floor(shape, size_of::<I::Number>()),
        untuned_plan: describe(untuned.plan(shape)?),
        tuned_plan: describe(tuned.plan(shape)?),
    })
}

fn replay<I: Uniform>(
    gemm: &Gemm<I>,
    operands: &mut Operands<'_, I::Number>,
    calls: usize,
) -> Result<Replay> {
    let kernel = gemm.plan(operands.shape)?.kernel;
    operands.verify(|operands| operands.launch(gemm, 0)).with_context(|| kernel)?;
    Replay::capture(operands.stream(), calls, |call| operands.launch(gemm, call))
}

fn describe(plan: Plan) -> String {
    match (plan.kernel.config(), plan.splits) {
        (config, 1) if plan.follows_traversal() => {
            format!("{config} {:?} swizzle {}", plan.raster, plan.swizzle as u8)
        }
        (config, splits) => format!("{config} split {splits}"),
    }
}

/// The time to enqueue a call, on average over a decode and a prefill shape, in bursts that are too
/// short to fill the driver's queue.
pub fn host_time<I: Uniform>(
    gemm: &Gemm<I>,
    library: &CublasLt,
    noise: &Noise<I::Number>,
) -> Result<HostTime> {
    const BURST: usize = 100;
    let shapes = [Shape::new(16, 4096, 4096), Shape::new(512, 4096, 4096)];
    let mut means = [0.0; 2];
    for shape in shapes {
        let mut operands =
            Operands::new(noise, shape, gemm.workspace_bytes(shape, Traversal::AUTO)?)?;
        let (stream, plan, addresses) =
            (operands.stream(), library.plan(I::DATA_TYPE, shape)?, operands.addresses(0));
        let mut samples = [Vec::new(), Vec::new()];
        for side in (0..2).cycle().take(2 * REPORTED_ROUNDS) {
            stream.synchronize()?;
            let start = Instant::now();
            for _ in 0..BURST {
                if side == 0 {
                    // SAFETY: the operands have the plan's type and shape, and are freed in stream order.
                    unsafe { plan.launch(0, addresses) }
                } else {
                    operands.launch(gemm, 0)
                }?;
            }
            samples[side].push(start.elapsed().as_secs_f64() * 1e6 / BURST as f64);
        }
        means
            .iter_mut()
            .zip(samples)
            .for_each(|(mean, samples)| *mean += median(samples) / shapes.len() as f64);
    }
    Ok(HostTime { cublaslt: means[0], ours: means[1] })
}

/// Times the two reference sm100 configurations against each other.
pub fn reference(stream: &Arc<CudaStream>) -> Result<Vec<(String, f64)>> {
    let builder = Gemm::builder::<f16>();
    let one_sm = builder.clone().config::<ReferenceOneSm>().build(stream.context())?;
    let two_sm = builder.config::<ReferenceTwoSm>().build(stream.context())?;
    let noise = Noise::new(stream)?;
    let mut operands = Operands::new(&noise, shapes::REFERENCE, 0)?;
    let calls = 2 * operands.weight_copies;
    let replays =
        [&replay(&one_sm, &mut operands, calls)?, &replay(&two_sm, &mut operands, calls)?];
    let names = one_sm.kernels().chain(two_sm.kernels()).map(|kernel| kernel.to_string());
    Ok(names.zip(medians(stream, &replays, REPORTED_ROUNDS)?).collect())
}
