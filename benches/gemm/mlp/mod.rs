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
use fused::{Fused, interleave_weights};
use layer::{Layer, Noises};
use report::{Report, Row};
use swiglu::{CHUNK, Swiglu};
use unfused::Unfused;

/// Each shape is M tokens, N intermediate columns and K hidden ones.
pub fn run(harness: &Harness, shapes: &[Shape]) -> Result<Report> {
    for shape in shapes {
        ensure!(shape.n.is_multiple_of(CHUNK), "N must be a multiple of {CHUNK}, unlike {shape}");
    }
    let contest = Contest {
        harness,
        swiglu: Swiglu::new(&harness.stream)?,
        untuned: Fused::new(harness)?,
        noises: Noises::new(&harness.stream)?,
        terabytes_per_second: copy_rate(&harness.stream)?,
    };
    Ok(Report {
        header: harness.header("mlp", "bf16".into())?,
        terabytes_per_second: contest.terabytes_per_second,
        rows: each_shape(shapes, |shape| contest.row(shape))?,
    })
}

struct Contest<'a> {
    harness: &'a Harness,
    swiglu: Swiglu,
    untuned: Fused,
    noises: Noises,
    terabytes_per_second: f64,
}

impl Contest<'_> {
    fn row(&self, shape: Shape) -> Result<Row> {
        let Self { harness, untuned, .. } = self;
        let mut layer = Layer::new(harness, &self.noises, shape)?;
        let (tuned, interleaved) = (untuned.tuned(&layer)?, interleave_weights(&layer)?);

        let unfused = Unfused::new(harness, &self.swiglu, &mut layer)?;
        // SAFETY: there is only the one layer.
        let launch = |layer: &mut Layer<'_>, call| unsafe { unfused.launch(layer, call) };
        layer.verify(|layer| launch(layer, 0)).context("the baseline")?;
        let calls = harness.calls(layer.copies(), |call| launch(&mut layer, call))?;
        let theirs = Replay::capture(&harness.stream, calls, |call| launch(&mut layer, call))?;

        let untuned_replay = untuned.replay(&mut layer, &interleaved, calls).context("untuned")?;
        let tuned_replay = tuned.replay(&mut layer, &interleaved, calls).context("tuned")?;
        let times = harness.times([&untuned_replay, &theirs, &tuned_replay, &theirs])?;
        let (elementwise, elementwise_share) = self.elementwise_alone(shape)?;
        Ok(Row {
            tokens: shape.m,
            intermediate: shape.n,
            hidden: shape.k,
            untuned: times[0],
            baseline: times[1],
            tuned: times[2],
            baseline_again: times[3],
            elementwise,
            elementwise_share,
            untuned_plans: untuned.plans(&layer)?,
            tuned_plans: tuned.plans(&layer)?,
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
