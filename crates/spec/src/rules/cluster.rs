//! The cluster against the hardware and the tile.

use super::Verdict;
use crate::resources::min;
use crate::staging::StagedTile;
use crate::{ClusterShape, KernelSpec};

/// Multicast masks have 16 bits.
const MAX_BLOCKS: u32 = 16;
/// TMA writes to shared memory only at multiples of this many bytes.
const DESTINATION_ALIGNMENT: u32 = 128;

pub(crate) const fn shape(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    let ClusterShape { m, n } = config.cluster;
    require!(
        (m == 1 && n == 1) || spec.arch().abilities().has_clusters,
        ClusterSize about spec.arch().name(),
        "@ has no clusters, so #x# is too many blocks; use 1x1",
        m,
        n,
    );
    let fitting_m = power_of_two_up_to(m, MAX_BLOCKS);
    let fitting_n = power_of_two_up_to(n, MAX_BLOCKS / fitting_m);
    require!(
        m == fitting_m && n == fitting_n,
        ClusterSize,
        "a cluster's sides are powers of two that make at most # blocks, not #x#; use #x#",
        MAX_BLOCKS,
        m,
        n,
        fitting_m,
        fitting_n,
    );
    require!(
        m.is_multiple_of(config.schedule.blocks_per_tile()),
        ClusterPairing,
        "blocks pair up along the cluster's M, which must be even, and this cluster is #x#; use 2x#",
        m,
        n,
        min(n, MAX_BLOCKS / 2),
    );
    Ok(())
}

/// The blocks that share a tile each load a slice of it for all of them.
pub(crate) const fn multicast(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    let pair = config.schedule.blocks_per_tile();
    let most_n = most_slices(StagedTile::a(spec));
    require!(
        config.cluster.n <= most_n,
        Multicast,
        "A's tile does not split into # slices of whole rows and 128 bytes; use a cluster N of #",
        config.cluster.n,
        most_n,
    );
    let most_m = most_slices(StagedTile::b(spec));
    require!(
        config.cluster.m / pair <= most_m,
        Multicast,
        "B's tile does not split into # slices of whole rows and 128 bytes; use a cluster M of #",
        config.cluster.m / pair,
        most_m * pair,
    );
    Ok(())
}

/// How finely a tile's TMA box can be sliced.
const fn most_slices(tile: StagedTile) -> u32 {
    1 << (tile.lines * tile.span / DESTINATION_ALIGNMENT).trailing_zeros()
}

const fn power_of_two_up_to(value: u32, limit: u32) -> u32 {
    if value == 0 { 1 } else { 1 << min(value, limit).ilog2() }
}
