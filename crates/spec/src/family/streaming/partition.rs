//! How the streaming kernel's blocks share a problem.

use crate::Signature;
use crate::packing::RECORD_ROWS;
use crate::select::{Candidate, Partition, Problem, SCRATCH_BYTES, Shape};
use crate::shared_memory::stage_bytes;

/// A block's rows and columns start at a multiple of this, which keeps their alignment.
const GRANULE: u64 = 8;
/// The scratch memory's lock counts its holders in 12 bits.
const MOST_SPLIT_BLOCKS: u64 = (1 << 12) - 1;

/// The runs of four elements that are stored together.
fn runs_together(signature: Signature) -> u64 {
    if signature.stores_nvfp4() { 4 } else { 1 }
}

/// Whole tiles along the rows, and those of all the columns and matrices.
fn tiles(candidate: &Candidate, shape: Shape) -> (u64, u64) {
    let (tile, [m, n, _, batch]) =
        (candidate.spec.config().tile, shape.for_template(&candidate.spec));
    (m.div_ceil(tile.m.into()), n.div_ceil(tile.n.into()).saturating_mul(batch))
}

/// Equal shares of the columns, and the fewest rows that give no SM more blocks than whole tiles do.
pub(super) fn deal(candidate: &Candidate, splits: u32, shape: Shape) -> (u32, u32) {
    let spec = &candidate.spec;
    let cluster = if spec.config().clustered_splits { splits } else { 1 };
    let sms = u64::from(candidate.active_clusters(cluster).saturating_mul(cluster).max(1));
    let (tile, [m, n, ..]) = (spec.config().tile, shape.for_template(spec));
    if spec.signature().grouped {
        return (tile.m, tile.n);
    }
    let (row_tiles, passes) = tiles(candidate, shape);
    let passes = passes.saturating_mul(splits.max(1).into());
    let blocks = row_tiles.saturating_mul(passes).div_ceil(sms).saturating_mul(sms);
    let share = m.div_ceil((blocks / passes).max(row_tiles));
    let (signature, whole_records) = (spec.signature(), |_| RECORD_ROWS.into());
    let whole_runs =
        GRANULE.max(4 * runs_together(signature)) * u64::from(signature.columns_per_output());
    let rows = share.next_multiple_of(signature.packing.map_or(whole_runs, whole_records));
    let columns = n.div_ceil(n.div_ceil(tile.n.into())).next_multiple_of(GRANULE);
    (rows as u32, columns as u32)
}

/// Without a cluster, a split's blocks wait for one another, so all must run at once. Each has a slot of scratch memory.
pub(super) fn can_split(candidate: &Candidate, problem: &Problem, splits: u32) -> bool {
    if candidate.spec.config().clustered_splits {
        return candidate.splits(problem).any(|offered| offered == splits);
    }
    let (spec, (row_tiles, passes)) = (&candidate.spec, tiles(candidate, problem.shape));
    let (tile, sms) = (spec.config().tile, u64::from(candidate.clusters[0].max(1)));
    let blocks = row_tiles.saturating_mul(passes).saturating_mul(splits.into());
    // Dealing the rows can fill up the last round of SMs.
    let blocks = blocks.div_ceil(sms).saturating_mul(sms);
    let slots = SCRATCH_BYTES / u64::from(tile.m * tile.n * 4);
    let room = slots.min(MOST_SPLIT_BLOCKS).min(candidate.resident_blocks().into());
    // A block must have room for every split's part of those runs.
    let run_bytes =
        16 * runs_together(spec.signature()) as u32 * spec.signature().columns_per_output();
    let most = problem.most_splits(spec).min(spec.stages() * stage_bytes(spec) / run_bytes);
    splits == 1 || (spec.features().splits_k && (2..=most).contains(&splits) && blocks <= room)
}

/// A few splits, and those that give every SM one block, two, and so on.
pub(super) fn promising(
    candidate: &Candidate,
    problem: &Problem,
    mut visit: impl FnMut(Partition),
) {
    if candidate.spec.config().clustered_splits {
        let partition = |splits| candidate.partition(splits, problem.shape);
        return candidate.splits(problem).map(partition).for_each(visit);
    }
    let (row_tiles, passes) = tiles(candidate, problem.shape);
    let filling = candidate.clusters.map(|blocks| {
        let splits = u64::from(blocks) / row_tiles.saturating_mul(passes);
        (splits as u32).min(problem.most_splits(&candidate.spec))
    });
    let mut last = 0;
    for splits in [1, 2, 3, filling[0] / 2].into_iter().chain(filling) {
        if splits > last && can_split(candidate, problem, splits) {
            visit(candidate.partition(splits, problem.shape));
            last = splits;
        }
    }
}
