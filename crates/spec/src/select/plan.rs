//! A kernel, with the run-time choices that go with it.

use std::fmt;

use super::cost::Estimate;
use super::tiling::Tiling;
use super::{Candidate, Hardware, MAX_GRID_YZ, Shape};
use crate::{Arch, DataType, KernelSpec};

/// The direction in which consecutive blocks move across D.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Raster {
    /// Down a column of tiles, so that neighbours share B.
    AlongM,
    /// Along a row of tiles, so that neighbours share A.
    AlongN,
}

/// How many rows or columns of clusters are rastered together, to share more in L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// One at a time.
    Off = 1,
    /// Two.
    Two = 2,
    /// Four.
    Four = 4,
    /// Eight.
    Eight = 8,
}

impl Swizzle {
    /// Every swizzle, from the narrowest.
    pub const ALL: &[Self] = &[Self::Off, Self::Two, Self::Four, Self::Eight];
}

/// How a call is run. It prints as an explanation.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The kernel. Its configuration says whether the operands are swapped.
    pub kernel: KernelSpec,
    /// How many blocks of a cluster share each tile's K.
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
    /// How many rows of its tile a block takes.
    #[doc(hidden)]
    pub block_rows: u32,
    /// The second dimension of its grid. A launch fails if that is over [`MAX_GRID_YZ`].
    #[doc(hidden)]
    pub grid_y: u64,
}

/// About how long memory would otherwise idle between two kernels.
const HANDOVER_MICROSECONDS: f32 = 2.6;
/// The same, with a grouped product's setup kernel between them.
const SETUP_MICROSECONDS: f32 = 8.0;

/// A wave that is this many tiles wide is still deep enough to share both operands through L2.
const WIDEST_WAVE: u64 = 40;

impl Plan {
    /// Runs `candidate` with this many splits, and chooses the rest.
    #[doc(hidden)]
    pub fn new(candidate: &Candidate, splits: u32, shape: Shape, hardware: &Hardware) -> Self {
        Self::from_tiling(candidate.spec, &Tiling::new(candidate, splits, shape), shape, hardware)
    }

    pub(super) fn from_tiling(
        kernel: KernelSpec,
        tiling: &Tiling,
        shape: Shape,
        hardware: &Hardware,
    ) -> Self {
        let (raster, swizzle) = traversal(&kernel, tiling, shape, hardware);
        Self {
            kernel,
            splits: tiling.splits,
            raster,
            swizzle,
            prefetch_steps: prefetch_steps(&kernel, tiling, hardware),
            estimate: Estimate::new(&kernel, tiling, raster, shape, hardware),
            tuned: false,
            block_rows: tiling.rows as u32,
            grid_y: tiling.grid_y(&kernel),
        }
    }

    /// Whether the raster order and swizzle have any effect.
    pub fn follows_traversal(&self) -> bool {
        self.kernel.features().follows_traversal
    }
}

fn traversal(
    kernel: &KernelSpec,
    tiling: &Tiling,
    shape: Shape,
    hardware: &Hardware,
) -> (Raster, Swizzle) {
    // Across the shorter side, so that the larger operand is read once and the smaller stays in L2.
    let [mut raster, mut other] = [Raster::AlongM, Raster::AlongN];
    // On sm100 the side that is rastered along becomes the grid's first dimension, which has no limit.
    let is_too_long =
        kernel.arch() == Arch::Sm100 && tiling.blocks_m.max(tiling.blocks_n) > MAX_GRID_YZ.into();
    if (shape.m > shape.n) != is_too_long {
        (raster, other) = (other, raster);
    }
    let wave_spans = |raster| tiling.along(kernel, raster).1 <= WIDEST_WAVE;
    if tiling.runs_along_cluster(kernel, raster) && wave_spans(other) {
        raster = other;
    }
    let bytes =
        |rows: usize, element: DataType| rows as f32 * shape.k as f32 * element.bits() as f32 / 8.0;
    let signature = kernel.signature();
    let smaller_bytes = bytes(shape.m, signature.a).min(bytes(shape.n, signature.b));
    let stays_in_l2 = smaller_bytes <= hardware.l2_bytes / 4.0;
    // A swizzle would part the neighbours that share an operand.
    if stays_in_l2 || (kernel.arch() == Arch::Sm90 && wave_spans(raster)) {
        return (raster, Swizzle::Off);
    }
    // CUTLASS pads both sides to a multiple of the swizzle, and computes the padding.
    let divides =
        |swizzle: &Swizzle| (tiling.clusters_m | tiling.clusters_n).is_multiple_of(*swizzle as u64);
    (raster, Swizzle::ALL.iter().copied().rfind(divides).unwrap_or(Swizzle::Off))
}

fn prefetch_steps(kernel: &KernelSpec, tiling: &Tiling, hardware: &Hardware) -> u32 {
    if !kernel.features().prefetches {
        return 0;
    }
    let config = kernel.config();
    let weight_rows = if config.swapped { config.tile.m } else { config.tile.n };
    let bytes_per_step = (weight_rows * config.tile.k * kernel.signature().b.bytes()) as f32;
    // Blocks of later waves prefetch too, to no purpose, so the budget is shared by more of them.
    let blocks = tiling.blocks.min(2 * u64::from(hardware.sm_count)) as f32;
    let idle = if kernel.signature().grouped { SETUP_MICROSECONDS } else { HANDOVER_MICROSECONDS };
    let steps = idle * hardware.bytes_per_microsecond / (blocks * bytes_per_step);
    ((steps + 0.5) as u64).min(tiling.steps) as u32
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, splits, raster, swizzle, estimate, .. } = self;
        let chooser = if self.tuned { "the tuner" } else { "the cost model" };
        writeln!(f, "{kernel}, chosen by {chooser}")?;
        writeln!(f, "  {} stages, {}", kernel.stages(), kernel.resources())?;
        writeln!(f, "  K split {splits} ways, raster {raster:?}, swizzle {}", *swizzle as u8)?;
        write!(f, "  {estimate}")?;
        if kernel.arch() != Arch::Sm90 {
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
