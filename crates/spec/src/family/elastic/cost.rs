//! The elastic kernel's cost, in SM cycles. A `tcgen05.mma` of 64 rows has the rate of a `wgmma`, and
//! one that applies scales has 128.

use super::partition::{atoms_per_consumer, stages};
use super::{ATOM_ROWS, CHUNK_TOKENS, Limits, SPAN_BYTES, is_microscaled, narrow_cost, slabs};
use crate::select::{Case, Estimate, Partition, Raster, overlapped, when};
use crate::shared_memory::row_bytes;

/// The SMs of a GPC, on average. They share one path to L2.
const GPC_SMS: f32 = 16.5;

fitted! {
    /// The least that a step along K takes.
    STEP = 222.0;
    /// An atom's step, for each token.
    MULTIPLY = 2.54;
    /// One consumer's time to promote an atom, with no overlap.
    PROMOTION = 107.0;
    PROMOTED_TOKEN = 1.9;
    WITH_BLOCK_SCALES = 2.05;
    /// The share of that which a consumer takes if the other is idle.
    PROMOTING_ALONE = 0.736;
    /// The least that a step takes to gather and read blockwise scales.
    SCALED_STEP = 394.0;
    /// As `MULTIPLY`, if every SM is busy and the card is at its power limit.
    THROTTLED = 1.95;
    THROTTLED_PROMOTING = 2.14;
    /// A row of a stage, into shared memory.
    ROW_INTO_AN_SM = 1.06;
    /// From the release of a stage until it is full again.
    LOAD_LATENCY = 1840.0;
    /// A row that no other SM of the GPC wants, if the GPC is full.
    ROW_FROM_L2 = 4.03;
    /// A grid that does not fit beside the previous one fills some GPCs, and leaves others empty.
    DISPLACED = 0.957;
    /// How well L2 merges the requests of two unclustered neighbours for the same weights.
    NEIGHBOUR_SHARING = 0.904;
    /// The same, for any two clusters of a GPC.
    WEIGHT_SHARING = 0.566;
    TOKEN_SHARING = 0.485;
    /// Against the memory's peak rate.
    MEMORY = 1.04;
    /// The share of the weights that comes from memory again, if several clusters read them.
    REREAD_WEIGHTS = 0.131;
    LAUNCH = 2620.0;
    /// For each further block of a cluster.
    CLUSTER_LAUNCH = 25.9;
    /// A block can start early only on an SM that the previous kernel leaves idle.
    FULL_GRID = 1380.0;
    /// If memory is the limit, prefetching hides this share of the launch.
    PREFETCHED = 0.484;
    /// Memory idles between two kernels that each take somewhat over half of the SMs.
    HALF_GRID = 1470.0;
    /// The last tiles' stores, for each element that an SM has on average.
    STORED_ELEMENT = 0.0218;
    /// And for each atom of a consumer.
    LAST_ATOM = 495.0;
    /// Two consumers store at once, and slow each other.
    COOPERATIVE = 586.0;
    /// A consumer's time for a chunk, while the other stores too, and while that multiplies.
    COOPERATIVE_CHUNK = 542.0;
    PINGPONG_CHUNK = 558.0;
    SPLIT = 381.0;
    FURTHER_SPLIT = 321.0;
    EXCHANGED_CHUNK = 386.0;
}

pub(super) fn estimate(case: &Case<'_>) -> Estimate {
    let Case { tiling, hardware, .. } = *case;
    let is_narrow = case.spec.signature().packing.is_some();
    let compute = if is_narrow { narrow_cost::compute_cycles(case) } else { compute_cycles(case) };
    let l2 = l2_cycles(case);
    let weight_passes = 1.0 + when(tiling.clusters_n > 1, REREAD_WEIGHTS.get());
    let memory_bytes = MEMORY.get() * case.memory_bytes(weight_passes);
    let memory = memory_bytes / hardware.bytes_per_microsecond * hardware.megahertz;
    let memory_bound = (memory / overlapped([compute, l2, memory])).powi(4);
    let exposed =
        exposed_cycles(case, memory_bound) + when(is_narrow, narrow_cost::exposed_cycles(case));
    case.estimate(compute, l2, memory_bytes, exposed)
}

/// The share of the SMs that have a block.
fn occupancy(&Case { tiling, hardware, .. }: &Case<'_>) -> f32 {
    tiling.blocks.min(tiling.slots) as f32 / hardware.sm_count as f32
}

fn compute_cycles(&Case { spec, tiling, hardware, .. }: &Case<'_>) -> f32 {
    let Partition { rows, columns, is_pingpong, .. } = tiling.partition;
    let instructions = if is_microscaled(spec) { 1 } else { rows / ATOM_ROWS };
    let (atoms, tokens) = (instructions as f32, columns as f32);
    let own_atoms = atoms_per_consumer(rows, is_pingpong) as f32;
    let (waves, steps) = (tiling.waves() as f32, tiling.steps as f32);
    let promotes = Limits::of(spec).promotes;

    let atom = MULTIPLY.get() * tokens;
    let scales = if spec.is_blockwise() { WITH_BLOCK_SCALES.get() } else { 1.0 };
    let alone = if is_pingpong { PROMOTING_ALONE.get() } else { 1.0 };
    let promotion = alone * (PROMOTION.get() + PROMOTED_TOKEN.get() * tokens * scales);
    let step = overlapped([
        (atoms * atom).max(when(promotes, own_atoms * (atom + promotion))),
        ROW_INTO_AN_SM.get() * (rows + columns) as f32,
        LOAD_LATENCY.get() / (stages(spec, tiling) - 1) as f32,
        if spec.is_blockwise() { SCALED_STEP.get() } else { STEP.get() },
    ]);
    let throttled = if promotes { THROTTLED_PROMOTING.get() } else { THROTTLED.get() };
    let blocks_per_sm = tiling.blocks as f32 / hardware.sm_count as f32;
    let at_power_limit = blocks_per_sm * steps * atoms * tokens * throttled;
    let chunks = own_atoms * columns.div_ceil(CHUNK_TOKENS) as f32;
    let alternating_stores = when(is_pingpong, (waves - 1.0) * chunks * PINGPONG_CHUNK.get() / 2.0);
    overlapped([waves * steps * step, at_power_limit, alternating_stores])
}

/// Those of the fullest GPC.
fn l2_cycles(case: &Case<'_>) -> f32 {
    let tiling = case.tiling;
    let unused = 1.0 - (tiling.blocks as f32 / tiling.slots as f32).min(1.0);
    let displaced = when(unused < 0.5, DISPLACED.get() * unused);
    let one_cluster = tiling.partition.whole_cluster(case.spec).blocks() as f32 / GPC_SMS;
    let busy = (occupancy(case) + displaced).max(one_cluster);
    tiling.waves() as f32 * tiling.steps as f32 * ROW_FROM_L2.get() * distinct_rows(case) * busy
}

/// `memory_bound` is from 0 to 1.
fn exposed_cycles(case: &Case<'_>, memory_bound: f32) -> f32 {
    let partition @ Partition { rows, columns, splits, is_pingpong, .. } = case.tiling.partition;
    let own_atoms = atoms_per_consumer(rows, is_pingpong) as f32;
    let (atom_chunks, occupancy) = (columns.div_ceil(CHUNK_TOKENS) as f32, occupancy(case));

    let peers = (partition.whole_cluster(case.spec).blocks() - 1) as f32;
    let launch = LAUNCH.get() + CLUSTER_LAUNCH.get() * peers + FULL_GRID.get() * occupancy;
    let near_half = (occupancy / 0.6).min((1.0 - occupancy) / 0.4).powi(2);
    let handover = memory_bound * (HALF_GRID.get() * near_half - PREFETCHED.get() * LAUNCH.get());

    // If memory is the limit, the stages fill while the consumers store.
    let between_tiles = when(!is_pingpong, own_atoms * atom_chunks * COOPERATIVE_CHUNK.get());
    let earlier_tiles = (case.tiling.waves() - 1) as f32 * between_tiles * (1.0 - memory_bound);
    let last_tile = own_atoms * LAST_ATOM.get()
        + when(!is_pingpong, COOPERATIVE.get())
        + occupancy * STORED_ELEMENT.get() * (rows * columns / splits) as f32;
    let exchange = SPLIT.get()
        + FURTHER_SPLIT.get() * splits as f32
        + EXCHANGED_CHUNK.get() * (rows / ATOM_ROWS) as f32 * atom_chunks;
    launch + handover + earlier_tiles + last_tile + when(splits > 1, exchange)
}

/// The rows of a stage that cross from L2 for each SM. One request serves a cluster's peers, and
/// often the other clusters of the GPC that want the same row at the same time.
fn distinct_rows(&Case { spec, tiling, raster, swizzle, .. }: &Case<'_>) -> f32 {
    let Partition { rows, columns, cluster, splits, .. } = tiling.partition;
    let size = (cluster.blocks() * splits) as f32;
    let wave = tiling.blocks.min(tiling.slots) as f32 / size;
    // A wave's clusters along the tokens, and along the weights.
    let band = if raster == Raster::AlongN { swizzle as u64 } else { u64::MAX };
    let across = (tiling.clusters_n.min(band) as f32).min(wave);
    let down = (tiling.clusters_m as f32).min(wave / across);
    let chance = (GPC_SMS / size - 1.0).max(0.0) / (wave - 1.0).max(1.0);
    let neighbour = 1.0 + when(size == 1.0, NEIGHBOUR_SHARING.get() * (1.0 - 1.0 / across));
    let weight_readers =
        cluster.n as f32 * neighbour * (1.0 + WEIGHT_SHARING.get() * chance * (across - 1.0));
    let token_readers = cluster.m as f32 * (1.0 + TOKEN_SHARING.get() * chance * (down - 1.0));
    (row_bytes(spec, rows) / SPAN_BYTES) as f32 / weight_readers
        + (columns * slabs(spec)) as f32 / token_readers
}
