//! The partitions that the elastic kernel can run, and those that are worth an estimate.

use super::{
    ATOM_ROWS, CHUNK_BYTES, CHUNK_TOKENS, CONSUMERS, Limits, MICROSCALED_SIDE, is_microscaled,
    pipeline_bytes, ring_bytes, stage_limit, tile_bytes, token_step,
};
use crate::select::{Candidate, Partition, Problem, Tiling};
use crate::{ClusterShape, KernelSpec};

/// Blocks along the weights by blocks along the tokens.
const CLUSTERS: [(u32, u32); 10] =
    [(1, 1), (1, 2), (2, 1), (1, 3), (3, 1), (1, 4), (2, 2), (4, 1), (2, 4), (4, 2)];
const SPLITS: [u32; 7] = [1, 2, 3, 4, 6, 8, 16];
/// With this many stages, loading C early is worth more than another stage.
const AMPLE_STAGES: u32 = 6;

/// The atoms of the consumer that has the most.
pub(super) fn atoms_per_consumer(rows: u32, is_pingpong: bool) -> u32 {
    (rows / ATOM_ROWS).div_ceil(if is_pingpong { 1 } else { CONSUMERS })
}

/// The depth of the pipeline. If no block has a second tile, it can lie over the epilogue's buffers.
pub(super) fn stages(spec: &KernelSpec, tiling: &Tiling) -> u32 {
    let Partition { rows, columns, splits, .. } = tiling.partition;
    let fitting = |bytes: u32| (bytes / tile_bytes(spec, rows, columns)).min(stage_limit(spec));
    let room = pipeline_bytes(spec);
    let has_one_tile = tiling.waves() == 1 || splits > 1;
    let covers =
        has_one_tile && !(spec.signature().stores_with_source() && fitting(room) >= AMPLE_STAGES);
    fitting(room + if covers { ring_bytes(spec) } else { 0 })
}

/// Whether the kernel stays within its registers and shared memory, and ends. A tuning file can
/// name any partition.
pub(super) fn is_legal(candidate: &Candidate, problem: &Problem, partition: Partition) -> bool {
    let (spec, Partition { rows, columns, cluster, splits, is_pingpong }) =
        (&candidate.spec, partition);
    let atoms = atoms_per_consumer(rows, is_pingpong);
    let slots = || (rows / ATOM_ROWS * columns.div_ceil(CHUNK_TOKENS)).next_multiple_of(splits);
    let starts_with_its_scales = rows == MICROSCALED_SIDE
        && is_pingpong
        && (columns == MICROSCALED_SIDE || problem.shape.m <= columns as usize);
    rows.is_multiple_of(ATOM_ROWS)
        && (starts_with_its_scales || !is_microscaled(spec))
        && (1..=Limits::of(spec).atoms).contains(&atoms)
        && (is_pingpong || rows >= CONSUMERS * ATOM_ROWS)
        && columns.is_multiple_of(token_step(spec))
        && (1..=Limits::of(spec).most_tokens(atoms)).contains(&columns)
        && candidate.active_clusters(cluster.blocks().saturating_mul(splits)) > 0
        && splits <= problem.most_splits(spec)
        && (splits == 1 || slots() * CHUNK_BYTES <= pipeline_bytes(spec))
}

/// For each height of tile, cluster and split, it deals the tokens so as to fill whole waves.
pub(super) fn promising(
    candidate: &Candidate,
    problem: &Problem,
    mut visit: impl FnMut(Partition),
) {
    let (spec, shape) = (&candidate.spec, problem.shape);
    let [tokens, channels, batch] =
        [shape.m, shape.n, shape.batch].map(|extent| extent.max(1) as u64);
    let limits @ Limits { atoms: most_atoms, .. } = Limits::of(spec);
    // A promoting consumer needs the other to keep the tensor cores busy.
    let most_alone = if limits.promotes { 1 } else { most_atoms };
    let pingpong = (1..=most_alone).map(|atoms| (atoms * ATOM_ROWS, true));
    let cooperative = (CONSUMERS..=CONSUMERS * most_atoms).map(|atoms| (atoms * ATOM_ROWS, false));
    for (rows, is_pingpong) in pingpong.chain(cooperative) {
        let is_wanted = match is_microscaled(spec) {
            true => rows == MICROSCALED_SIDE && is_pingpong,
            false => u64::from(rows - ATOM_ROWS) < channels,
        };
        if !is_wanted {
            continue;
        }
        let row_tiles = channels.div_ceil(rows.into());
        let widest = limits.most_tokens(atoms_per_consumer(rows, is_pingpong));
        for (m, n) in CLUSTERS.into_iter().filter(|&(m, _)| u64::from(m) <= row_tiles) {
            // The clusters for each cluster of tokens, and the fewest of those.
            let column = row_tiles.div_ceil(m.into()).saturating_mul(batch);
            let fewest = tokens.div_ceil((widest * n).into());
            for splits in
                SPLITS.into_iter().take_while(|&splits| splits <= problem.most_splits(spec))
            {
                let active = u64::from(candidate.active_clusters(m * n * splits));
                if active == 0 || (splits > 1 && column.saturating_mul(fewest) > active) {
                    continue;
                }
                let waves = column.saturating_mul(fewest).div_ceil(active);
                let filling = |waves: u64| (waves.saturating_mul(active) / column).max(fewest);
                let counts = if is_microscaled(spec) {
                    [fewest; 3]
                } else if splits > 1 {
                    [filling(1); 3]
                } else if waves > 1 {
                    [fewest, filling(waves), filling(waves.saturating_add(1))]
                } else if is_pingpong && rows > ATOM_ROWS {
                    // With one tile a block, two consumers do better to share it.
                    [filling(2); 3]
                } else {
                    // A small problem can be quicker on fewer SMs.
                    [filling(1).div_ceil(2).max(fewest), filling(1), filling(2)]
                };
                let mut last = 0;
                for count in counts {
                    let share = tokens.div_ceil(count.saturating_mul(n.into())) as u32;
                    let is_whole = is_microscaled(spec) && u64::from(share) < tokens;
                    let columns =
                        if is_whole { widest } else { share.next_multiple_of(token_step(spec)) };
                    let partition = Partition {
                        rows,
                        columns,
                        cluster: ClusterShape { m, n },
                        splits,
                        is_pingpong,
                    };
                    let fills_cluster = tokens > u64::from(columns * (n - 1));
                    if columns != last && fills_cluster && is_legal(candidate, problem, partition) {
                        visit(partition);
                    }
                    last = columns;
                }
            }
        }
    }
}
