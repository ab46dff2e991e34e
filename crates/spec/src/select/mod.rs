//! Choosing a kernel for a call. It is a pure function of the problem and the device.

mod cost;
mod grouped;
mod plan;
mod problem;
mod tiling;
mod typical;

pub use cost::Estimate;
pub use grouped::choose_grouped;
pub use plan::{Plan, Raster, Swizzle};
pub use problem::{Alignment, Hardware, Problem, Shape};

pub(crate) use cost::{Costs, when};
pub(crate) use tiling::Tiling;

use crate::KernelSpec;

/// The most blocks in a grid's second and third dimensions.
pub const MAX_GRID_YZ: u32 = 65535;
/// The most blocks in a cluster that every device with clusters can schedule.
const PORTABLE_CLUSTER: usize = 8;

/// A kernel, and how much of it the device runs at once.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The kernel.
    pub spec: KernelSpec,
    /// At index `i`, how many clusters fit, at one block an SM, if each splits K `i + 1` ways.
    pub clusters: [u32; PORTABLE_CLUSTER],
}

impl Candidate {
    /// `count` is given a number of splits, and says how many such clusters fit.
    ///
    /// # Errors
    /// Those of `count`.
    pub fn new<E>(
        spec: KernelSpec,
        mut count: impl FnMut(u32) -> Result<u32, E>,
    ) -> Result<Self, E> {
        let config = spec.config();
        let most_splits = if spec.features().splits_in_cluster {
            PORTABLE_CLUSTER / config.cluster.m as usize
        } else {
            1
        };
        let mut clusters = [0; PORTABLE_CLUSTER];
        for (splits, slot) in (1..).zip(&mut clusters[..most_splits]) {
            *slot = count(splits)?;
        }
        Ok(Self { spec, clusters })
    }

    /// The second dimension of its grid, which must be at most [`MAX_GRID_YZ`].
    pub fn grid_y(&self, splits: u32, shape: Shape) -> u64 {
        Tiling::new(self, splits, shape).grid_y(&self.spec)
    }

    /// The ways in which a cluster can split this problem's K, starting with one.
    pub fn splits(&self, problem: &Problem) -> impl Iterator<Item = u32> + use<'_> {
        let steps = problem.shape.k.div_ceil(self.spec.config().tile.k as usize).max(1);
        let most = if problem.may_split { steps } else { 1 };
        (1..)
            .zip(&self.clusters)
            .take(most)
            .take_while(|&(_, &clusters)| clusters > 0)
            .map(|(splits, _)| splits)
    }
}

/// Every way to run `problem` on a kernel that can take its operands, with the kernel's index.
pub fn plans<'a>(
    candidates: &'a [Candidate],
    problem: &'a Problem,
    hardware: &'a Hardware,
) -> impl Iterator<Item = (usize, Plan)> + 'a {
    suitable(candidates, problem).flat_map(move |(index, candidate)| {
        tilings(candidate, problem).map(move |tiling| {
            (index, Plan::from_tiling(candidate.spec, &tiling, problem.shape, hardware))
        })
    })
}

/// Whether one of the [`plans`] has the kernel at `index` and this many splits.
pub fn allows(candidates: &[Candidate], problem: &Problem, index: usize, splits: u32) -> bool {
    suitable(candidates, problem).any(|(other, candidate)| {
        other == index && tilings(candidate, problem).any(|tiling| tiling.splits == splits)
    })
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

fn tilings<'a>(candidate: &'a Candidate, problem: &'a Problem) -> impl Iterator<Item = Tiling> {
    (candidate.splits(problem))
        .map(|splits| Tiling::new(candidate, splits, problem.shape))
        .filter(|tiling| tiling.fits_grid(&candidate.spec))
}

/// The plan that the cost model expects to be fastest, with its kernel's index.
pub fn choose(
    candidates: &[Candidate],
    problem: &Problem,
    hardware: &Hardware,
) -> Option<(usize, Plan)> {
    plans(candidates, problem, hardware)
        .min_by(|(_, a), (_, b)| a.estimate.total.total_cmp(&b.estimate.total))
}
