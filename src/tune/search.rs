//! Finding the fastest plan for a shape.

use cutlass_rs_spec::select;

use super::file::Tuning;
use super::trial::Trial;
use crate::gemm::{Choice, KernelSet, Planner, limits};
use crate::{Plan, Raster, Result, Shape, Swizzle};

/// A plan that the cost model expects to take this many times as long as its favourite is not timed.
const WORTH_TIMING: f32 = 1.45;
const ENTRANTS: usize = 48;
const HEAT_MICROSECONDS: f64 = 600.0;
const FINAL_MICROSECONDS: f64 = 3000.0;
/// The fastest plans of the first heat, which are then tried in other traversals.
const SEMIFINALISTS: usize = 4;
const FINALISTS: usize = 3;
/// The share of the favourite's time that another plan must save, which is more than the noise.
const MARGIN: f64 = 0.01;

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
            tuned.insert(
                shape,
                fastest(
                    &Trial::new(kernels, &stream, shape)?,
                    plausible(planner, shape, ENTRANTS),
                )?,
            );
        }
        progress(Progress { shape, done: index + 1, total: shapes.len() });
    }
    Ok(Tuning::new(kernels, &tuned))
}

/// The microseconds of each of up to `count` plausible plans, for fitting the cost model.
pub(super) fn survey(kernels: &KernelSet, shape: Shape, count: usize) -> Result<Vec<(Plan, f64)>> {
    limits::extents(shape, kernels.planner.signature)?;
    let (stream, plans) =
        (kernels.device.context.new_stream()?, plausible(&kernels.planner, shape, count));
    let times = heat(&Trial::new(kernels, &stream, shape)?, &plans)?;
    Ok(plans.into_iter().map(|(_, plan)| plan).zip(times).collect())
}

/// The first of the `entrants` is the cost model's favourite.
fn fastest(trial: &Trial<'_>, entrants: Vec<Choice>) -> Result<Choice> {
    let leaders = |entrants: Vec<Choice>, count| -> Result<Vec<Choice>> {
        let mut results = Vec::from_iter(heat(trial, &entrants)?.into_iter().zip(entrants));
        results.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        Ok(results.into_iter().take(count).map(|(_, choice)| choice).collect())
    };
    let favourite = entrants[0];
    let semifinalists = leaders(entrants, SEMIFINALISTS)?;
    let finalists = leaders(semifinalists.iter().flat_map(traversals).collect(), FINALISTS)?;

    // In a model a product follows a different one. A plan can be quick only after itself, for
    // instance by starting on the SMs that it leaves idle, so it must also win after the favourite.
    let mut chains = vec![[favourite; 2]];
    chains.extend(finalists.iter().flat_map(|&finalist| [[finalist; 2], [favourite, finalist]]));
    let times = trial.time(&chains, FINAL_MICROSECONDS, 6)?;
    let slower = times[1..].chunks(2).map(|pair| pair[0].max(2.0 * pair[1] - times[0]));
    let best = slower.zip(finalists).min_by(|(a, _), (b, _)| a.total_cmp(b));
    Ok(best
        .filter(|(time, _)| *time < times[0] * (1.0 - MARGIN))
        .map_or(favourite, |(_, choice)| choice))
}

fn heat(trial: &Trial<'_>, entrants: &[Choice]) -> Result<Vec<f64>> {
    trial.time(&Vec::from_iter(entrants.iter().map(|&choice| [choice])), HEAT_MICROSECONDS, 2)
}

/// Up to about `count` plans that stand a chance, from the cost model's favourite on. Half are the
/// best by its estimates. The rest are spread over the others, and a kernel with a fixed tile has all of its few.
fn plausible(planner: &Planner, shape: Shape, count: usize) -> Vec<Choice> {
    let (problem, modelled) = (planner.packed(shape), &planner.candidates[..planner.modelled]);
    let mut plans = Vec::from_iter(select::plans(modelled, &problem, &planner.hardware));
    if plans.is_empty() {
        // Capturing this one fails with the reason.
        return vec![planner.choose(&problem)];
    }
    plans.sort_by(|(_, a), (_, b)| a.cost.total_cmp(&b.cost));
    let limit = WORTH_TIMING * plans[0].1.estimate.total;
    plans.retain(|(_, plan)| plan.estimate.total <= limit);
    let leading = count.div_ceil(2).max(1);
    let stride = plans.len().saturating_sub(leading).div_ceil(leading).max(1);
    let is_wanted = |(rank, (_, plan)): &(usize, Choice)| {
        *rank < leading || rank % stride == 0 || !plan.kernel.features().chooses_tile
    };
    plans.into_iter().enumerate().filter(is_wanted).map(|(_, choice)| choice).collect()
}

/// The plan itself, and with each other raster order and swizzle if those matter.
fn traversals(&(index, plan): &Choice) -> Vec<Choice> {
    let mut plans = vec![plan];
    if plan.follows_traversal() && plan.estimate.waves > 1.0 {
        for raster in [Raster::AlongM, Raster::AlongN] {
            for &swizzle in Swizzle::ALL {
                let mut other = plan;
                (other.raster, other.swizzle) = (raster, swizzle);
                plans.extend((other != plan).then_some(other));
            }
        }
    }
    plans.into_iter().map(|plan| (index, plan)).collect()
}
