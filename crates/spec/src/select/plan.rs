//! A kernel, with the run-time choices that go with it.

use std::fmt;

use super::{Candidate, Case, Estimate, Hardware, Partition, Raster, Shape, Swizzle, Tiling, when};
use crate::family::Family;
use crate::{Arch, KernelSpec};

/// The streaming and Blackwell kernels serve cards that the model was not fitted on, whose SMs may each draw less
/// from memory. So a plan that has a block for under this share of the SMs must be clearly faster.
const BUSY_SHARE: f32 = 0.85;
const IDLE_RISK: f32 = 0.35;

/// How a call is run. It prints as an explanation.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The kernel. Its configuration says whether the operands are swapped.
    pub kernel: KernelSpec,
    /// How many blocks share each tile's K.
    pub splits: u32,
    /// The raster order, if the kernel [follows one](Self::follows_traversal).
    pub raster: Raster,
    /// The swizzle, likewise.
    pub swizzle: Swizzle,
    /// Steps along K whose weights a block pulls into L2 while it waits for the previous kernel.
    pub prefetch_steps: u32,
    /// What the cost model expects.
    pub estimate: Estimate,
    /// Whether the tuner, rather than the cost model, chose this.
    pub tuned: bool,
    /// How the work is divided among blocks.
    #[doc(hidden)]
    pub partition: Partition,
    /// The depth of the load pipeline.
    #[doc(hidden)]
    pub stages: u32,
    /// The second dimension of its grid. A launch fails if that is over [`MAX_GRID_YZ`](super::MAX_GRID_YZ).
    #[doc(hidden)]
    pub grid_y: u64,
    /// What plans are compared by, in microseconds. The least wins.
    #[doc(hidden)]
    pub cost: f32,
}

impl Plan {
    /// Runs `candidate` with its configuration's own partition and this many splits.
    #[doc(hidden)]
    pub fn new(candidate: &Candidate, splits: u32, shape: Shape, hardware: &Hardware) -> Self {
        Self::with_partition(candidate, candidate.partition(splits, shape), shape, hardware)
    }

    /// Runs `candidate` with a partition that it [admits](super::admits), and chooses the rest.
    #[doc(hidden)]
    pub fn with_partition(
        candidate: &Candidate,
        partition: Partition,
        shape: Shape,
        hardware: &Hardware,
    ) -> Self {
        Self::from_tiling(
            candidate.spec,
            &Tiling::new(candidate, partition, shape),
            shape,
            hardware,
        )
    }

    pub(super) fn from_tiling(
        kernel: KernelSpec,
        tiling: &Tiling,
        shape: Shape,
        hardware: &Hardware,
    ) -> Self {
        let spec = &kernel;
        with_family!(kernel.family(), F => {
            let (raster, swizzle) = F::traversal(spec, tiling, shape, hardware);
            let estimate = F::estimate(&Case { spec, tiling, raster, swizzle, shape, hardware });
            Self {
                kernel,
                splits: tiling.partition.splits,
                raster,
                swizzle,
                prefetch_steps: F::prefetch_steps(spec, tiling, hardware),
                estimate,
                tuned: false,
                partition: tiling.partition,
                stages: F::stages(spec, tiling),
                grid_y: F::grid_y(spec, tiling),
                cost: estimate.total + risk(spec, tiling, hardware, estimate),
            }
        })
    }

    /// Whether the raster order and swizzle have any effect.
    pub fn follows_traversal(&self) -> bool {
        self.kernel.features().follows_traversal
    }
}

/// What a plan must win by, in microseconds, for relying on what has not been timed on such a card.
fn risk(spec: &KernelSpec, tiling: &Tiling, hardware: &Hardware, estimate: Estimate) -> f32 {
    let is_blackwell = spec.arch() != Arch::Sm90 && spec.features().uses_tma;
    let shortfall =
        1.0 - tiling.working * tiling.blocks as f32 / (BUSY_SHARE * hardware.sm_count as f32);
    let is_sparse = shortfall > 0.0 && (is_blackwell || spec.features().shares_sms);
    let idling = when(is_sparse, IDLE_RISK + when(is_blackwell, shortfall));
    // On Hopper, TMA is slower to fill a row with zeros than to load it.
    let overhanging = when(is_blackwell && !spec.features().chooses_tile, tiling.overhang);
    idling * estimate.compute.max(estimate.memory) + overhanging * estimate.compute
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, splits, raster, swizzle, estimate, .. } = self;
        let chooser = if self.tuned { "the tuner" } else { "the cost model" };
        writeln!(f, "{kernel}, chosen by {chooser}")?;
        if kernel.features().chooses_tile {
            let Partition { rows, columns, cluster, is_pingpong, .. } = self.partition;
            let (schedule, m, n) =
                (if is_pingpong { "pingpong" } else { "cooperative" }, cluster.m, cluster.n);
            writeln!(
                f,
                "  {schedule} tiles of {rows} channels by {columns} tokens, in {m}x{n} clusters"
            )?;
        } else if kernel.is_streaming() {
            let Partition { rows, columns, .. } = self.partition;
            writeln!(
                f,
                "  each block takes {rows} of its tile's rows and {columns} of its columns"
            )?;
        }
        writeln!(f, "  {} stages, {}", self.stages, kernel.resources())?;
        writeln!(f, "  K split {splits} ways, raster {raster:?}, swizzle {}", *swizzle as u8)?;
        write!(f, "  {estimate}")?;
        if kernel.is_streaming() {
            write!(f, "\n  The model was fitted on Hopper. On other GPUs it is untimed.")?;
        } else if kernel.arch() != Arch::Sm90 {
            write!(
                f,
                "\n  The model was fitted to sm90 kernels. For {} it is untimed.",
                kernel.arch()
            )?;
        } else if kernel.signature().grouped {
            write!(f, "\n  It assumes that tokens choose their experts at random.")?;
        }
        Ok(())
    }
}
