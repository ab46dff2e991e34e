//! An MLP with SwiGLU and a residual, in two fused launches against three plain ones.

mod fused;
mod layer;
mod report;
mod swiglu;
mod unfused;

use anyhow::{Context, Result, ensure};
use cutlass_rs::Shape;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs_support::bench::ceilings::copy_rate;
use cutlass_rs_support::bench::harness::{Harness, each_shape};
use cutlass_rs_support::bench::summary::Summary;
use fused::{Fused, interleave_weights};
use layer::{Layer, Noises};
use report::{Report, Row};
use swiglu::{CHUNK, Swiglu};
use unfused::Unfused;

/// Each shape is M tokens, N intermediate columns and K hidden ones.
pub fn run(harness: &Harness, shapes: &[Shape], tune: bool) -> Result<Report> {
    for shape in shapes {
        ensure!(shape.n.is_multiple_of(CHUNK), "N must be a multiple of {CHUNK}, unlike {shape}");
    }
    let contest = Contest {
        harness,
        tune,
        swiglu: Swiglu::new(&harness.stream)?,
        untuned: Fused::new(harness)?,
        noises: Noises::new(&harness.stream)?,
        terabytes_per_second: copy_rate(&harness.stream)?,
    };
    let rows = each_shape(shapes, |shape| contest.row(shape))?;
    Ok(Report {
        header: harness.header("mlp", "bf16".into())?,
        terabytes_per_second: contest.terabytes_per_second,
        summary: Summary::new(rows.iter().map(Row::score), harness.method.stand_in),
        rows,
    })
}

struct Contest<'a> {
    harness: &'a Harness,
    tune: bool,
    swiglu: Swiglu,
    untuned: Fused,
    noises: Noises,
    terabytes_per_second: f64,
}

impl Contest<'_> {
    fn row(&self, shape: Shape) -> Result<Row> {
        let Self { harness, untuned, .. } = self;
        let mut layer = Layer::new(harness, &self.noises, shape)?;
        let tuned = self.tune.then(|| untuned.tuned(&layer)).transpose()?;
        let interleaved = interleave_weights(&layer)?;

        let unfused = Unfused::new(harness, &self.swiglu, &mut layer)?;
        // SAFETY: there is only the one layer.
        let launch = |layer: &mut Layer<'_>, call| unsafe { unfused.launch(layer, call) };
        layer.verify(|layer| launch(layer, 0)).context("the baseline")?;
        let calls = harness.calls(layer.copies(), |call| launch(&mut layer, call))?;
        let theirs = harness.capture(calls, |call| launch(&mut layer, call))?;

        let mut replay = |ours: &Fused| ours.replay(harness, &mut layer, &interleaved, calls);
        let untuned_replay = replay(untuned).context("untuned")?;
        let tuned_replay = tuned.as_ref().map(replay).transpose().context("tuned")?;
        let (times, tuned_time) =
            harness.times_with([&theirs, &untuned_replay, &theirs], tuned_replay.as_ref())?;
        let (elementwise, elementwise_share) = self.elementwise_alone(shape)?;
        Ok(Row {
            tokens: shape.m,
            intermediate: shape.n,
            hidden: shape.k,
            baseline: times[0],
            untuned: times[1],
            baseline_again: times[2],
            tuned: tuned_time,
            elementwise,
            elementwise_share,
            untuned_plans: untuned.plans(&layer)?,
            tuned_plans: tuned.map(|tuned| tuned.plans(&layer)).transpose()?,
            notes: unfused.notes(),
        })
    }

    /// Its microseconds with nothing in L2, and its share of the copy rate.
    fn elementwise_alone(&self, Shape { m, n, .. }: Shape) -> Result<(f64, f64)> {
        let (harness, len) = (self.harness, m * n);
        let bytes = 3 * len * size_of::<bf16>();
        let copies = harness.copies(bytes);
        let wide = self.noises.activations.buffer(copies * 2 * len)?;
        let mut hidden = harness.stream.alloc_zeros(copies * len)?;
        let mut launch = |call: usize| {
            let (start, end) = (call % copies * len, (call % copies + 1) * len);
            self.swiglu.launch(
                &wide.slice(2 * start..2 * end),
                &mut hidden.slice_mut(start..end),
                n,
            )
        };
        let calls = harness.calls(copies, &mut launch)?;
        let [time] = harness.times([&Replay::capture(&harness.stream, calls, launch)?])?;
        Ok((time, 1e-6 * bytes as f64 / time / self.terabytes_per_second))
    }
}
