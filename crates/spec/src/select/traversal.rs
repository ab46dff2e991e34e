//! The order in which blocks take their tiles, and how far they prefetch.

use super::{Hardware, MAX_GRID_YZ, Shape, Tiling};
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

/// About how long memory would otherwise idle between two kernels.
const HANDOVER_MICROSECONDS: f32 = 2.6;
/// The same, with a grouped product's setup kernel between them.
const SETUP_MICROSECONDS: f32 = 8.0;

/// A wave that is this many tiles wide is still deep enough to share both operands through L2.
const WIDEST_WAVE: u64 = 40;

pub(crate) fn traversal(
    kernel: &KernelSpec,
    tiling: &Tiling,
    shape: Shape,
    hardware: &Hardware,
) -> (Raster, Swizzle) {
    // Across the shorter side, so that the larger operand is read once and the smaller stays in L2.
    let [mut raster, mut other] = [Raster::AlongM, Raster::AlongN];
    // On Blackwell the side that is rastered along becomes the grid's first dimension, which has no limit.
    let is_too_long = matches!(kernel.arch(), Arch::Sm100 | Arch::Sm120)
        && tiling.blocks_m.max(tiling.blocks_n) > MAX_GRID_YZ.into();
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

pub(crate) fn prefetch_steps(kernel: &KernelSpec, tiling: &Tiling, hardware: &Hardware) -> u32 {
    if !kernel.features().prefetches {
        return 0;
    }
    let config = kernel.config();
    let weight_rows = if config.swapped { config.tile.m } else { config.tile.n };
    let bytes_per_step =
        (weight_rows * config.tile.k) as f32 * kernel.signature().weight_bits() / 8.0;
    // Blocks of later waves prefetch too, to no purpose, so the budget is shared by more of them.
    let blocks = tiling.blocks.min(2 * u64::from(hardware.sm_count)) as f32;
    let idle = if kernel.signature().grouped { SETUP_MICROSECONDS } else { HANDOVER_MICROSECONDS };
    let steps = idle * hardware.bytes_per_microsecond / (blocks * bytes_per_step);
    ((steps + 0.5) as u64).min(tiling.steps) as u32
}
