//! The streaming kernel's cost, in SM cycles.

use super::tiles::Warps;
use super::{depth_bytes, is_block_scaled, shifts, uses_wgmma};
use crate::family::sm120;
use crate::select::{Case, Estimate, Partition, overlapped, throttled, when};

fitted! {
    /// For each sum, and each byte along K.
    MMA_SYNC = 0.000468;
    WGMMA = 0.000452;
    /// A byte that a warp reads from shared memory into its fragments.
    FRAGMENT_BYTE = 0.0108;
    /// One that is loaded while the tensor cores read shared memory.
    BYTE_BESIDE_WGMMA = 0.0257;
    /// What misalignment adds to a loaded byte, if it is copied in halves of a chunk or shifted.
    HALVED_BYTE = 0.0209;
    SHIFTED_BYTE = 0.0592;
    /// For each SM's share of the weights' way from memory, and of L2's bandwidth.
    STREAMED_BYTE = 0.0336;
    BYTE_FROM_L2 = 0.0203;
    /// A block's step takes this long and this share of its work, however idle the SM is.
    STEP = 75.7;
    ALONE = 0.896;
    /// From the release of a stage until it is full again.
    LOAD_LATENCY = 1680.0;
    /// Against the memory's peak rate.
    MEMORY = 1.1;
    LAUNCH = 5350.0;
    FURTHER_WAVE = 2130.0;
    /// Each slice's sums go through shared memory.
    STORED_SUM = 0.0852;
    SPLIT = 5460.0;
    EXCHANGED_SUM = 0.67;
}

pub(super) fn estimate(case: &Case<'_>) -> Estimate {
    let Case { spec, tiling, hardware, .. } = *case;
    let (tile, warps) = (spec.config().tile, Warps::of(spec));
    let Partition { rows, columns, splits, .. } = tiling.partition;
    let depth = depth_bytes(spec) as f32;
    let blocks = tiling.blocks.div_ceil(hardware.sm_count.into()) as f32;
    let (waves, steps) = (tiling.waves() as f32, tiling.steps as f32);

    let work = step_cycles(case, depth);
    let streamed = rows as f32 * depth / tiling.blocks_n as f32;
    let step = overlapped([
        blocks * work,
        blocks * streamed * STREAMED_BYTE.get(),
        waves * (STEP.get() + ALONE.get() * work),
        waves * LOAD_LATENCY.get() / spec.stages() as f32,
    ]);
    let loaded = tiling.blocks as f32 * steps * (rows + columns) as f32 * depth;
    let l2 = loaded * BYTE_FROM_L2.get() / hardware.sm_count as f32;

    let exchange = SPLIT.get() + blocks * (rows * columns) as f32 * EXCHANGED_SUM.get();
    let exposed = LAUNCH.get()
        + (waves - 1.0) * FURTHER_WAVE.get()
        + blocks * (tile.m * tile.n * warps.slices) as f32 * STORED_SUM.get()
        + when(splits > 1, exchange);
    case.estimate(steps * step, l2, MEMORY.get() * case.memory_bytes(1.0), exposed)
}

/// What one block's step takes of the tensor cores and of shared memory. `depth` is in bytes.
fn step_cycles(&Case { spec, tiling, shape, .. }: &Case<'_>, depth: f32) -> f32 {
    let (tile, warps) = (spec.config().tile, Warps::of(spec));
    let lines = (tiling.partition.rows + tiling.partition.columns) as f32;
    // Misaligned lines are usually packed, so their length is their stride.
    let is_halved = (shape.k % 8 * spec.signature().a.bytes() as usize).is_multiple_of(8);
    let misaligned = if is_halved { HALVED_BYTE.get() } else { SHIFTED_BYTE.get() };
    let shifted = when(shifts(spec), lines * misaligned);
    let (multiplied, moved) = if uses_wgmma(spec) {
        (WGMMA.get(), lines * BYTE_BESIDE_WGMMA.get())
    } else {
        let fragments = (tile.m * warps.columns + tile.n * warps.rows) as f32;
        let sum = if is_block_scaled(spec) { throttled(1.0 / sm120::RATE) } else { MMA_SYNC.get() };
        (sum, fragments * FRAGMENT_BYTE.get())
    };
    depth * overlapped([(tile.m * tile.n) as f32 * multiplied, moved + shifted])
}
