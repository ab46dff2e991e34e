//! Finding the fastest plan for a shape.

use cutlass_rs_spec::select;

use super::file::Tuning;
use super::timing::{Replay, calls_lasting, medians};
use super::trial::Trial;
use crate::gemm::{Choice, KernelSet, Planner, limits};
use crate::{Raster, Result, Shape, Swizzle};

/// A plan that the cost model expects to take this many times as long as its favourite is not timed.
const WORTH_TIMING: f32 = 1.45;
const HEAT_MICROSECONDS: f64 = 1000.0;
const FINAL_MICROSECONDS: f64 = 3000.0;
/// The fastest kernels of the first heat, which are then tried in other traversals.
const SEMIFINALISTS: usize = 4;
const FINALISTS: usize = 4;

/// How far [`Gemm::tune`](crate::Gemm::tune) has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The shape that has just been tuned.
    pub shape: Shape,
    /// Shapes tuned so far, this one included.
    pub done: usize,
    /// Shapes in all.
    pub total: usize,
}

pub(super) fn tune(
    kernels: &KernelSet,
    shapes: &[Shape],
    mut progress: impl FnMut(Progress),
) -> Result<Tuning> {
    let planner = &kernels.planner;
    shapes.iter().try_for_each(|&shape| limits::extents(shape, planner.signature))?;
    // The default stream cannot be captured.
    let stream = kernels.device.context.new_stream()?;
    let mut tuned = planner.tuned.clone();
    for (index, &shape) in shapes.iter().enumerate() {
        if !shape.is_empty() {
            let trial = Trial::new(kernels, &stream, shape)?;
            let race = |entrants: Vec<Choice>, microseconds, rounds| -> Result<Vec<Choice>> {
                let expected = entrants[0].1.estimate.total.into();
                let calls = calls_lasting(microseconds, expected, trial.weight_copies());
                let replays: Vec<Replay> = entrants
                    .iter()
                    .map(|choice| trial.capture(choice, calls))
                    .collect::<Result<_>>()?;
                let mut results: Vec<_> = medians(&stream, &Vec::from_iter(&replays), rounds)?
                    .into_iter()
                    .zip(entrants)
                    .collect();
                results.sort_by(|(a, _), (b, _)| a.total_cmp(b));
                for (time, (_, plan)) in &results {
                    let select::Plan {
                        kernel,
                        splits,
                        raster,
                        swizzle,
                        prefetch_steps,
                        estimate,
                        ..
                    } = plan;
                    log::debug!(
                        "{shape} {} split {splits} {raster:?} {swizzle:?} prefetch {prefetch_steps}: {time:.2} µs in {rounds} rounds, expected {:.2}",
                        kernel.config(),
                        estimate.total
                    );
                }
                Ok(results.into_iter().map(|(_, choice)| choice).collect())
            };
            let entrants = plausible(planner, shape);
            let favourite = entrants[0];
            let heat = race(entrants, HEAT_MICROSECONDS, 2)?;
            let mut finalists = race(
                heat.iter().take(SEMIFINALISTS).flat_map(variations).collect(),
                HEAT_MICROSECONDS,
                2,
            )?;
            finalists.truncate(FINALISTS);
            if !finalists.contains(&favourite) {
                finalists.push(favourite);
            }
            tuned.insert(shape, race(finalists, FINAL_MICROSECONDS, 8)?[0]);
        }
        progress(Progress { shape, done: index + 1, total: shapes.len() });
    }
    Ok(Tuning::new(kernels, &tuned))
}

/// The cost model's favourite, and then its other plans that stand a chance.
fn plausible(planner: &Planner, shape: Shape) -> Vec<Choice> {
    let problem = planner.packed(shape);
    let mut plans: Vec<_> =
        select::plans(&planner.candidates, &problem, &planner.hardware).collect();
    if plans.is_empty() {
        // Capturing this one fails with the reason.
        return vec![planner.choose(&problem)];
    }
    plans.sort_by(|(_, a), (_, b)| a.estimate.total.total_cmp(&b.estimate.total));
    let limit = WORTH_TIMING * plans[0].1.estimate.total;
    plans.retain(|(_, plan)| plan.estimate.total <= limit);
    plans
}

/// The plan itself, and the same kernel with other run-time choices.
fn variations(&(index, plan): &Choice) -> Vec<Choice> {
    let mut plans = vec![plan];
    let mut add = |change: &dyn Fn(&mut select::Plan)| {
        let mut other = plan;
        change(&mut other);
        if !plans.contains(&other) {
            plans.push(other);
        }
    };
    if plan.follows_traversal() && plan.estimate.waves > 1.0 {
        for raster in [Raster::AlongM, Raster::AlongN] {
            for &swizzle in Swizzle::ALL {
                add(&|other| (other.raster, other.swizzle) = (raster, swizzle));
            }
        }
    }
    for quarters in [0, 2, 3, 6] {
        add(&|other| other.prefetch_steps = plan.prefetch_steps * quarters / 4);
    }
    plans.into_iter().map(|plan| (index, plan)).collect()
}
