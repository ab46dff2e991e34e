//! The elastic kernel's cost, in SM cycles.

use super::partition::{atoms_per_consumer, stages};
use super::{ATOM_ROWS, CHUNK_TOKENS};
use crate::family::common::wgmma;
use crate::select::{Case, Estimate, Partition, Raster, overlapped, when};

/// The SMs of a GPC, on average. They share one path to L2.
const GPC_SMS: f32 = 16.5;

fitted! {
    /// The least that a step along K takes, and what each multicast peer adds to that.
    STEP = 186.0;
    STEP_PER_PEER = 0.563;
    /// An atom's step, for each token.
    MULTIPLY = 2.4;
    /// One consumer's time to promote an atom, with no overlap.
    PROMOTION = 127.0;
    PROMOTED_TOKEN = 1.47;
    WITH_BLOCK_SCALES = 2.98;
    /// As `MULTIPLY`, if every SM is busy and the card is at its power limit.
    THROTTLED = 1.85;
    THROTTLED_PROMOTING = 2.14;
    /// A row of a stage, into shared memory.
    ROW_INTO_AN_SM = 1.38;
    /// From the release of a stage until it is full again.
    LOAD_LATENCY = 1860.0;
    /// A row that no other SM of the GPC wants, if the GPC is full.
    ROW_FROM_L2 = 4.26;
    /// How far the blocks of a small grid crowd into a few GPCs.
    CROWDING = 0.304;
    /// How well L2 merges the requests of two unclustered neighbours for the same weights.
    NEIGHBOUR_SHARING = 0.757;
    /// The same, for any two clusters of a GPC.
    WEIGHT_SHARING = 0.31;
    TOKEN_SHARING = 0.409;
    /// Against the memory's peak rate.
    MEMORY = 1.06;
    /// The share of the weights that comes from memory again, if several clusters read them.
    REREAD_WEIGHTS = 0.139;
    LAUNCH = 3430.0;
    /// For each further block of a cluster.
    CLUSTER_LAUNCH = 37.8;
    /// A block can start early only on an SM that the previous kernel leaves idle.
    FULL_GRID = 674.0;
    /// If memory is the limit, prefetching hides this share of the launch.
    PREFETCHED = 0.478;
    /// Memory idles between two kernels that each take somewhat over half of the SMs.
    HALF_GRID = 1790.0;
    /// The last tiles' stores, for each element that an SM has on average.
    STORED_ELEMENT = 0.112;
    /// A consumer's time for a chunk, while the other stores too, and while that multiplies.
    COOPERATIVE_CHUNK = 461.0;
    PINGPONG_CHUNK = 889.0;
    PINGPONG_TILE = 8.87;
    SPLIT = 392.0;
    FURTHER_SPLIT = 301.0;
    EXCHANGED_CHUNK = 586.0;
}

pub(super) fn estimate(case: &Case<'_>) -> Estimate {
    let Case { spec, tiling, hardware, .. } = *case;
    let Partition { rows, columns, cluster, splits, is_pingpong } = tiling.partition;
    let (atoms, tokens) = ((rows / ATOM_ROWS) as f32, columns as f32);
    let own_atoms = atoms_per_consumer(rows, is_pingpong) as f32;
    let (waves, steps) = (tiling.waves() as f32, tiling.steps as f32);
    let sms = hardware.sm_count as f32;
    let occupancy = tiling.blocks.min(tiling.slots) as f32 / sms;
    let promotes = wgmma::promotes(spec.signature());

    let atom = MULTIPLY.get() * tokens;
    let scales = if spec.is_blockwise() { WITH_BLOCK_SCALES.get() } else { 1.0 };
    let promotion = PROMOTION.get() + PROMOTED_TOKEN.get() * tokens * scales;
    let step = overlapped([
        (atoms * atom).max(when(promotes, own_atoms * (atom + promotion))),
        ROW_INTO_AN_SM.get() * (rows + columns) as f32,
        LOAD_LATENCY.get() / (stages(spec, tiling) - 1) as f32,
        STEP.get() + STEP_PER_PEER.get() * (cluster.m + cluster.n - 2) as f32,
    ]);
    let throttled = if promotes { THROTTLED_PROMOTING.get() } else { THROTTLED.get() };
    let at_power_limit = tiling.blocks as f32 / sms * steps * atoms * tokens * throttled;
    let atom_chunks = columns.div_ceil(CHUNK_TOKENS) as f32;
    let chunks = own_atoms * atom_chunks;
    let alternating_stores = when(is_pingpong, (waves - 1.0) * chunks * PINGPONG_CHUNK.get() / 2.0);
    let compute = overlapped([waves * steps * step, at_power_limit, alternating_stores]);

    let crowding = CROWDING.get() + (1.0 - CROWDING.get()) * occupancy;
    let l2 = waves * steps * ROW_FROM_L2.get() * distinct_rows(case) * crowding;

    let between_tiles = if is_pingpong { PINGPONG_TILE.get() } else { chunks * COOPERATIVE_CHUNK.get() };
    let exchange = SPLIT.get() + FURTHER_SPLIT.get() * splits as f32 + EXCHANGED_CHUNK.get() * atoms * atom_chunks;
    let exposed = LAUNCH.get()
        + CLUSTER_LAUNCH.get() * (cluster.blocks() * splits - 1) as f32
        + occupancy * (FULL_GRID.get() + STORED_ELEMENT.get() * (rows * columns / splits) as f32)
        + (waves - 1.0) * between_tiles
        + when(splits > 1, exchange);
    let memory_bytes = MEMORY.get() * case.memory_bytes(1.0 + when(tiling.clusters_n > 1, REREAD_WEIGHTS.get()));
    let memory = memory_bytes / hardware.bytes_per_microsecond * hardware.megahertz;
    let memory_bound = (memory / overlapped([compute, l2, memory])).powi(4);
    let near_half = (occupancy / 0.6).min((1.0 - occupancy) / 0.4).powi(2);
    let handover = memory_bound * (HALF_GRID.get() * near_half - PREFETCHED.get() * LAUNCH.get());
    case.estimate(compute, l2, memory_bytes, exposed + handover)
}

/// The rows of a stage that cross from L2 for each SM. One request serves a cluster's peers, and
/// often the other clusters of the GPC that want the same row at the same time.
fn distinct_rows(&Case { tiling, raster, swizzle, .. }: &Case<'_>) -> f32 {
    let Partition { rows, columns, cluster, splits, .. } = tiling.partition;
    let size = (cluster.blocks() * splits) as f32;
    let wave = tiling.blocks.min(tiling.slots) as f32 / size;
    // A wave's clusters along the tokens, and along the weights.
    let band = if raster == Raster::AlongN { swizzle as u64 } else { u64::MAX };
    let across = (tiling.clusters_n.min(band) as f32).min(wave);
    let down = (tiling.clusters_m as f32).min(wave / across);
    let chance = (GPC_SMS / size - 1.0).max(0.0) / (wave - 1.0).max(1.0);
    let neighbour = 1.0 + when(size == 1.0, NEIGHBOUR_SHARING.get() * (1.0 - 1.0 / across));
    let weight_readers = cluster.n as f32 * neighbour * (1.0 + WEIGHT_SHARING.get() * chance * (across - 1.0));
    let token_readers = cluster.m as f32 * (1.0 + TOKEN_SHARING.get() * chance * (down - 1.0));
    rows as f32 / weight_readers + columns as f32 / token_readers
}
