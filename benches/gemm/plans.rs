//! Times many plans for each shape. The `fit` example of the spec crate reads the JSON.

#[path = "../../crates/spec/examples/fit/report.rs"]
mod report;

use std::fmt;

use anyhow::Result;
use cutlass_rs::{Builder, Gemm, Inputs, Layouts, Plan, Shape};
use cutlass_rs_support::bench::harness::{Harness, each_shape};
use cutlass_rs_support::bench::header::write_stand_in;
use report::{FORMAT, Report, Row, Timing};

/// A shape gets about this much time, within the limits on its number of plans.
const MICROSECONDS: f32 = 20_000.0;
const PLANS: (f32, f32) = (8.0, 80.0);

pub fn run<I: Inputs, L: Layouts>(
    harness: &Harness,
    builder: Builder<Gemm<I, I::Output, L>>,
    shapes: &[Shape],
) -> Result<Report> {
    let gemm = builder.build(harness.context())?;
    let timing = |(plan, microseconds): (Plan, f64)| Timing {
        kernel: gemm
            .kernels()
            .position(|kernel| kernel == plan.kernel)
            .expect("it is the Gemm's own"),
        tile: [plan.partition.rows, plan.partition.columns],
        cluster: [plan.partition.cluster.m, plan.partition.cluster.n],
        splits: plan.splits,
        pingpong: plan.partition.is_pingpong,
        microseconds: microseconds as f32,
    };
    let shapes = each_shape(shapes, |shape| {
        let count = (MICROSECONDS / gemm.plan(shape)?.estimate.total).clamp(PLANS.0, PLANS.1);
        let plans = gemm.survey(shape, count as usize)?.into_iter().map(timing).collect();
        Ok(Row { shape: [shape.m, shape.n, shape.k, shape.batch], plans })
    })?;
    let (gpu, candidates) = gemm.measured();
    Ok(Report {
        format: FORMAT,
        stand_in: harness.method.stand_in.map(|target| target.to_string()),
        hardware: (gpu.sm_count, gpu.megahertz, gpu.bytes_per_microsecond, gpu.l2_bytes),
        kernels: candidates
            .iter()
            .map(|kernel| (kernel.spec.to_string(), kernel.clusters))
            .collect(),
        shapes,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let regret = |Row { plans, .. }: &Row| {
            let best = plans.iter().map(|plan| plan.microseconds).fold(f32::INFINITY, f32::min);
            (plans[0].microseconds / best).ln()
        };
        let mean = (self.shapes.iter().map(regret).sum::<f32>() / self.shapes.len() as f32).exp();
        let count: usize = self.shapes.iter().map(|row| row.plans.len()).sum();
        write_stand_in(f, self.stand_in.as_ref())?;
        writeln!(
            f,
            "{count} plans timed. The cost model's take {mean:.3} times as long as the best."
        )
    }
}
