//! The streaming kernel's cost if its weights are narrow, in SM cycles.

use super::tiles::Warps;
use super::{Streaming, shifts, uses_wgmma};
use crate::Arch;
use crate::family::Family;
use crate::family::common::expansion;
use crate::packing::RECORD_ROWS;
use crate::select::{Case, Estimate, Partition, overlapped, when};
use crate::shared_memory::row_bytes;

/// An SM issues for this many warps at once.
const SCHEDULERS: f32 = 4.0;

fitted! {
    /// A warp's instruction that expands a record.
    INSTRUCTION = 2.15;
    /// A record's multiplication, for each column.
    MMA_SYNC = 5.81;
    WGMMA = 7.94;
    /// What else a warp does in a step.
    WARP_STEP = 30.0;
    /// What misalignment adds to a byte of the tokens.
    SHIFTED_BYTE = 0.05;
    BYTE_INTO_AN_SM = 0.0218;
    /// For each SM's share of the weights' way from memory, and of L2's bandwidth.
    STREAMED_BYTE = 0.0466;
    BYTE_FROM_L2 = 0.00482;
    /// A block's step takes this long and this share of its work, however idle the SM is.
    STEP = 206.0;
    ALONE = 0.737;
    /// From the release of a stage until it is full again.
    LOAD_LATENCY = 371.0;
    /// Against the memory's peak rate.
    MEMORY = 1.02;
    LAUNCH = 3790.0;
    /// Blocks that start early crowd onto some SMs, unless each can have its own.
    CROWDED = 218.0;
    /// Some of the next kernel's blocks cannot start early, if an SM has room for fewer than twice its own.
    NO_ROOM = 686.0;
    FURTHER_WAVE = 2920.0;
    /// Each slice's sums go through shared memory.
    STORED_SUM = 0.232;
    CLUSTERED_SPLIT = 1460.0;
    FURTHER_SPLIT = 121.0;
    SCRATCH_SPLIT = 6180.0;
    EXCHANGED_SUM = 0.593;
}

pub(super) fn estimate(case: &Case<'_>) -> Estimate {
    let Case { spec, tiling, hardware, .. } = *case;
    let (config, warps) = (spec.config(), Warps::of(spec));
    let Partition { rows, columns, splits, .. } = tiling.partition;
    // A clustered kernel's slots count one block to an SM.
    let (sms, waves) = if config.clustered_splits {
        (tiling.slots, tiling.waves().div_ceil(blocks_per_sm(case).into()))
    } else {
        (hardware.sm_count.into(), tiling.waves())
    };
    let (blocks, waves) = (tiling.blocks.div_ceil(sms) as f32, waves as f32);
    let (weights, steps) = (row_bytes(spec, rows) as f32, tiling.steps as f32);
    let tokens = (own_tokens(case) * config.tile.k * spec.signature().a.bytes()) as f32;

    let work = step_cycles(case) + when(shifts(spec), tokens * SHIFTED_BYTE.get());
    let step = overlapped([
        blocks * work,
        blocks * (weights + tokens) * BYTE_INTO_AN_SM.get(),
        blocks * weights / tiling.blocks_n as f32 * STREAMED_BYTE.get(),
        waves * (STEP.get() + ALONE.get() * work),
        waves * LOAD_LATENCY.get() / spec.stages() as f32,
    ]);
    let l2 = tiling.blocks as f32 * steps * (weights + tokens) * BYTE_FROM_L2.get()
        / hardware.sm_count as f32;

    let exchange = if config.clustered_splits {
        CLUSTERED_SPLIT.get() + splits as f32 * FURTHER_SPLIT.get()
    } else {
        SCRATCH_SPLIT.get() + blocks * (rows * columns) as f32 * EXCHANGED_SUM.get()
    };
    let exposed = LAUNCH.get()
        + when(blocks > 1.0, CROWDED.get())
        + when(config.clustered_splits && 2.0 * blocks > blocks_per_sm(case) as f32, NO_ROOM.get())
        + (waves - 1.0) * FURTHER_WAVE.get()
        + blocks * (config.tile.m * config.tile.n * warps.slices) as f32 * STORED_SUM.get()
        + when(splits > 1, exchange);
    case.estimate(steps * step, l2, MEMORY.get() * case.memory_bytes(1.0), exposed)
}

/// Those that a block loads.
fn own_tokens(&Case { tiling, shape, .. }: &Case<'_>) -> u32 {
    shape.m.clamp(1, tiling.partition.columns as usize) as u32
}

/// Of a clustered kernel, on Hopper.
fn blocks_per_sm(&Case { spec, .. }: &Case<'_>) -> u32 {
    let by_memory = Arch::Sm90.abilities().shared_bytes / spec.resources().shared_bytes;
    by_memory.min(Streaming::least_blocks_per_sm(spec))
}

/// What one block's step takes of the busiest scheduler. Rows that a block lacks save nothing, as
/// their warps would have had other schedulers.
fn step_cycles(case @ &Case { spec, .. }: &Case<'_>) -> f32 {
    let (tile, warps, signature) = (spec.config().tile, Warps::of(spec), spec.signature());
    let record = if uses_wgmma(spec) {
        let columns = own_tokens(case).next_multiple_of(16);
        overlapped([INSTRUCTION.get() * expansion::scaled(signature), WGMMA.get() * columns as f32])
    } else {
        INSTRUCTION.get() * expansion::with_scaled_sums(signature, tile.n)
            + MMA_SYNC.get() * tile.n as f32
    };
    let records = (tile.m / warps.rows / RECORD_ROWS) as f32;
    (warps.rows * warps.slices) as f32 / SCHEDULERS * (records * record + WARP_STEP.get())
}
