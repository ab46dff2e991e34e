//! Checks every contender, chooses on one set of timings, and reports another.

use std::iter;
use std::time::Instant;

use anyhow::Result;
use cutlass_rs::config::{ReferenceOneSm, ReferenceTwoSm};
use cutlass_rs::half::f16;
use cutlass_rs::internal::median;
use cutlass_rs::{Gemm, Inputs, Shape};
use cutlass_rs_support::bench::ceilings::Ceilings;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::bench::shapes;
use cutlass_rs_support::bench::summary::describe;
use cutlass_rs_support::cublaslt::{Problem, ScaleMode};

use super::Recipe;
use super::baseline::Baseline;
use super::operands::Operands;
use super::ours::{Dtype, GemmOf, OperandsOf, Ours, OutputOf};
use super::report::{HostTime, Row};

/// One kind of product, to be measured at any shape.
pub struct Contest<'a, I: Dtype> {
    pub harness: &'a Harness,
    pub recipe: Recipe,
    pub untuned: GemmOf<I>,
    /// If there are any, they are the baseline.
    pub stock_tiles: Vec<GemmOf<I>>,
    pub noise: Noise<I::Value>,
}

impl<I: Dtype> Contest<'_, I> {
    fn operands(&self, shape: Shape) -> Result<OperandsOf<'_, I>> {
        let Recipe { scale_modes, bias_gelu, .. } = self.recipe;
        let plain = Problem::new(GemmOf::<I>::SIGNATURE, shape);
        let problem = Problem { scale_modes, bias_gelu, ..plain };
        Operands::new(self.harness, &self.noise, problem)
    }

    /// The roof is that of the type at its fastest, whatever the layout, scales and epilogue.
    pub fn ceilings(&self) -> Result<Ceilings> {
        let scale_modes = self.recipe.scale_modes.map(|_| [ScaleMode::Tensor; 2]);
        let problem = Problem {
            scale_modes,
            fast_accumulation: scale_modes.is_some(),
            ..Problem::new(I::Inputs::SIGNATURE, Ceilings::BURST_SHAPE)
        };
        let mut operands: OperandsOf<'_, I> = Operands::new(self.harness, &self.noise, problem)?;
        let baseline = Baseline::new(&self.harness.library, &mut operands)?;
        // SAFETY: its operands live until the function returns.
        let multiply = |call| unsafe { baseline.launch(baseline.algorithms[0], call) };
        Ceilings::measure(&self.harness.stream, multiply)
    }

    pub fn row(&self, shape: Shape, ceilings: &Ceilings) -> Result<Row> {
        let Self { harness, untuned, stock_tiles, .. } = self;
        let tune = || untuned.with_tuning(&untuned.tune(&[shape], |_| ())?);
        let tuned = self.recipe.tune.then(tune).transpose()?;
        let mut operands = self.operands(shape)?;
        let mut ours =
            Ours::<I>::new(&operands, iter::once(untuned).chain(&tuned).chain(stock_tiles))?;

        let library =
            stock_tiles.is_empty().then(|| Baseline::new(&harness.library, &mut operands));
        let (library, copies) = (library.transpose()?, operands.weight_copies);
        let (calls, theirs): (_, Result<Vec<_>>) = if let Some(library) = &library {
            // SAFETY: its operands live until the function returns.
            let launch = |algorithm, call| unsafe { library.launch(algorithm, call) };
            let calls = harness.calls(copies, |call| launch(library.algorithms[0], call))?;
            let capture = |&algorithm| harness.capture(calls, |call| launch(algorithm, call));
            (calls, library.algorithms.iter().map(capture).collect())
        } else {
            // A tile that suits the shape badly would make the replays too short for the others.
            let calls = harness.calls(copies, |call| ours.launch(untuned, &mut operands, call))?;
            let replay = |tile| ours.replay(harness, tile, &mut operands, calls);
            (calls, stock_tiles.iter().map(replay).collect())
        };
        let theirs = theirs?;

        let mut replay = |gemm| ours.replay(harness, gemm, &mut operands, calls);
        let (untuned_replay, tuned_replay) =
            (replay(untuned)?, tuned.as_ref().map(replay).transpose()?);
        let fastest = harness.fastest(&theirs)?;
        let best = &theirs[fastest];
        let (times, tuned_time) =
            harness.times_with([&theirs[0], best, &untuned_replay, best], tuned_replay.as_ref())?;
        Ok(Row {
            m: shape.m,
            n: shape.n,
            k: shape.k,
            batch: shape.batch,
            baseline_first: times[0],
            baseline_best: times[1],
            untuned: times[2],
            baseline_best_again: times[3],
            tuned: tuned_time,
            floor: ceilings.floor(shape, size_of::<I::Value>(), size_of::<OutputOf<I>>()),
            stock_plan: stock_tiles
                .get(fastest)
                .map(|tile| tile.plan(shape))
                .transpose()?
                .map(describe),
            untuned_plan: describe(untuned.plan(shape)?),
            tuned_plan: tuned.map(|tuned| tuned.plan(shape)).transpose()?.map(describe),
            notes: library.as_ref().map_or(Vec::new(), |library| library.notes.clone()),
        })
    }

    /// The time to enqueue a call, on average over a decode and a prefill shape, in bursts that are
    /// too short to fill the driver's queue.
    pub fn host_time(&self) -> Result<HostTime> {
        const BURST: usize = 100;
        const ROUNDS: usize = 20;
        let shapes = [Shape::new(16, 4096, 4096), Shape::new(512, 4096, 4096)];
        let mut means = [0.0; 2];
        for shape in shapes {
            let mut operands = self.operands(shape)?;
            let baseline = Baseline::new(&self.harness.library, &mut operands)?;
            let mut ours = Ours::<I>::new(&operands, [&self.untuned])?;
            let mut samples = [Vec::new(), Vec::new()];
            for side in (0..2).cycle().take(2 * ROUNDS) {
                self.harness.stream.synchronize()?;
                let start = Instant::now();
                for _ in 0..BURST {
                    if side == 0 {
                        // SAFETY: its operands live until the next shape.
                        unsafe { baseline.launch(baseline.algorithms[0], 0) }
                    } else {
                        ours.launch(&self.untuned, &mut operands, 0)
                    }?;
                }
                samples[side].push(start.elapsed().as_secs_f64() * 1e6 / BURST as f64);
            }
            for (mean, samples) in means.iter_mut().zip(samples) {
                *mean += median(samples) / shapes.len() as f64;
            }
        }
        Ok(HostTime { cublaslt: means[0], ours: means[1] })
    }
}

/// Times the two reference sm100 configurations against each other.
pub fn reference(harness: &Harness) -> Result<Vec<(String, f64)>> {
    let builder = Gemm::builder::<f16>();
    let one_sm = builder.clone().config::<ReferenceOneSm>().build(harness.context())?;
    let two_sm = builder.config::<ReferenceTwoSm>().build(harness.context())?;
    let noise = Noise::new(&harness.stream, 1.0)?;
    let mut operands =
        Operands::new(harness, &noise, Problem::new(f16::SIGNATURE, shapes::REFERENCE))?;
    let (mut ours, calls) =
        (Ours::<f16>::new(&operands, [&one_sm, &two_sm])?, 2 * operands.weight_copies);
    let replays = [
        &ours.replay(harness, &one_sm, &mut operands, calls)?,
        &ours.replay(harness, &two_sm, &mut operands, calls)?,
    ];
    let names = one_sm.kernels().chain(two_sm.kernels()).map(|kernel| kernel.to_string());
    Ok(names.zip(harness.times(replays)?).collect())
}
