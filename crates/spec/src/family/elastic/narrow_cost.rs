//! What differs in the elastic kernel's cost if its weights are narrow, in SM cycles.

use super::partition::stages;
use super::{ATOM_ROWS, CHUNK_TOKENS, CONSUMERS, tile_bytes, uses_tcgen05};
use crate::family::common::expansion;
use crate::select::{Case, Partition, overlapped, when};

fitted! {
    /// An atom's step, for each token.
    MULTIPLY = 4.63;
    /// The same, if every SM is busy and the card is at its power limit.
    THROTTLED = 3.89;
    /// An instruction that expands an atom, if another consumer hides its latency.
    INSTRUCTION = 2.88;
    /// A consumer that is alone takes this much longer over a step, and this much for each token.
    ALONE = 40.0;
    ALONE_TOKEN = 1.89;
    BYTE_INTO_AN_SM = 0.00123;
    /// From the release of a stage until it is full again.
    LOAD_LATENCY = 160.0;
    /// Beside the launch of any elastic kernel. Its first step waits for the scales too.
    LAUNCH = 817.0;
    /// A further wave's tiles start later than they would in a kernel with more stages.
    FURTHER_WAVE = 631.0;
    SPLIT = 429.0;
    EXCHANGED_CHUNK = 59.1;
}

pub(super) fn compute_cycles(&Case { spec, tiling, hardware, .. }: &Case<'_>) -> f32 {
    let Partition { rows, columns, is_pingpong, .. } = tiling.partition;
    let (atoms, tokens) = ((rows / ATOM_ROWS) as f32, columns as f32);
    let (waves, steps) = (tiling.waves() as f32, tiling.steps as f32);
    let expand = INSTRUCTION.get() * expansion::scaled(spec.signature());
    // One `tcgen05.mma` takes both of a consumer's atoms, in the time that a `wgmma` takes for one.
    let consumers = if is_pingpong { 1.0 } else { CONSUMERS as f32 };
    let multiplied = tokens * if uses_tcgen05(spec) { consumers / atoms } else { 1.0 };
    let step = overlapped([
        atoms * overlapped([MULTIPLY.get() * multiplied, expand]),
        when(is_pingpong, ALONE.get() + atoms * (expand + ALONE_TOKEN.get() * multiplied)),
        BYTE_INTO_AN_SM.get() * tile_bytes(spec, rows, columns) as f32,
        LOAD_LATENCY.get() / (stages(spec, tiling) - 1) as f32,
    ]);
    let blocks_per_sm = tiling.blocks as f32 / hardware.sm_count as f32;
    overlapped([waves * steps * step, blocks_per_sm * steps * atoms * multiplied * THROTTLED.get()])
}

pub(super) fn exposed_cycles(&Case { tiling, .. }: &Case<'_>) -> f32 {
    let Partition { rows, columns, splits, .. } = tiling.partition;
    let chunks = (rows / ATOM_ROWS * columns.div_ceil(CHUNK_TOKENS)) as f32;
    LAUNCH.get()
        + (tiling.waves() - 1) as f32 * FURTHER_WAVE.get()
        + when(splits > 1, SPLIT.get() + chunks * EXCHANGED_CHUNK.get())
}
