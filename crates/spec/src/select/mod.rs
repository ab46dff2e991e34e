//! Choosing a kernel for a call. It is a pure function of the problem and the device.

mod candidate;
pub(crate) mod cost;
mod grouped;
mod plan;
mod problem;
mod tiling;
mod traversal;
mod typical;

#[doc(hidden)]
pub use crate::fitted::Fitted;
pub use candidate::Candidate;
pub use cost::Estimate;
pub(crate) use cost::{Case, Costs, overlapped, throttled, when};
pub use grouped::choose_grouped;
#[doc(hidden)]
pub use grouped::choose_grouped_for;
pub use plan::Plan;
pub use problem::{Alignment, Hardware, Problem, Shape};
#[doc(hidden)]
pub use tiling::Partition;
pub(crate) use tiling::Tiling;
pub use traversal::{Raster, Swizzle};
pub(crate) use traversal::{prefetch_steps, traversal};

use crate::family::Family;

/// The most blocks in a grid's second and third dimensions.
pub const MAX_GRID_YZ: u32 = 65535;

/// The memory in each context through which kernels without clusters add up a split K.
#[doc(hidden)]
pub const SCRATCH_BYTES: u64 = 16 << 20;

/// The ways to run `problem` that are worth an estimate, each with its kernel's index.
pub fn plans(
    candidates: &[Candidate],
    problem: &Problem,
    hardware: &Hardware,
) -> impl Iterator<Item = (usize, Plan)> + use<> {
    let mut plans = Vec::new();
    for_each_plan(candidates, problem, hardware, |index, plan| plans.push((index, plan)));
    plans.into_iter()
}

/// The plan that the cost model expects to be fastest, with its kernel's index.
pub fn choose(
    candidates: &[Candidate],
    problem: &Problem,
    hardware: &Hardware,
) -> Option<(usize, Plan)> {
    let mut best: Option<(usize, Plan)> = None;
    for_each_plan(candidates, problem, hardware, |index, plan| {
        if best.is_none_or(|(_, best)| plan.cost < best.cost) {
            best = Some((index, plan));
        }
    });
    best
}

/// Whether the kernel at `index` may run `problem` with its configuration's tile and this many splits.
pub fn allows(candidates: &[Candidate], problem: &Problem, index: usize, splits: u32) -> bool {
    candidates.get(index).is_some_and(|candidate| {
        candidate.splits(problem).any(|offered| offered == splits)
            && admits(candidates, problem, index, candidate.partition(splits, problem.shape))
    })
}

/// Whether it may do so with `partition`, which can come from anywhere.
#[doc(hidden)]
pub fn admits(
    candidates: &[Candidate],
    problem: &Problem,
    index: usize,
    partition: Partition,
) -> bool {
    suitable(candidates, problem).any(|(other, candidate)| {
        other == index
            && with_family!(candidate.spec.family(), F => F::admits(candidate, problem, partition))
            && Tiling::new(candidate, partition, problem.shape).fits_grid(&candidate.spec)
    })
}

fn for_each_plan(
    candidates: &[Candidate],
    problem: &Problem,
    hardware: &Hardware,
    mut visit: impl FnMut(usize, Plan),
) {
    for (index, candidate) in suitable(candidates, problem) {
        let estimate = |partition| {
            let tiling = Tiling::new(candidate, partition, problem.shape);
            if tiling.fits_grid(&candidate.spec) {
                visit(index, Plan::from_tiling(candidate.spec, &tiling, problem.shape, hardware));
            }
        };
        with_family!(candidate.spec.family(), F => F::partitions(candidate, problem, estimate));
    }
}

fn suitable<'a>(
    candidates: &'a [Candidate],
    problem: &'a Problem,
) -> impl Iterator<Item = (usize, &'a Candidate)> {
    let suitable =
        candidates.iter().enumerate().filter(|(_, candidate)| problem.suits(&candidate.spec));
    // Narrow loads are only for operands that allow no others. That also keeps to one kind of
    // instruction, and so to one rounding, whatever M is.
    let load_bytes = |candidate: &Candidate| candidate.spec.config().load_bytes;
    let widest = suitable.clone().map(|(_, candidate)| load_bytes(candidate)).max();
    suitable.filter(move |(_, candidate)| Some(load_bytes(candidate)) == widest)
}
