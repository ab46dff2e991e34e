//! The streaming kernel's tiles for narrow weights, and which of them a GPU is offered.

use super::{shifts, uses_wgmma};
use crate::Schedule::{Streaming, StreamingWgmma};
use crate::family::common::expansion::scales_sums;
use crate::packing::{Packing, RECORD_DEPTH};
use crate::{Abilities, Arch, Config, KernelSpec, Signature};

/// The warps along a tile's rows, its columns and K. Each slice of K is one record deep. With
/// `mma.sync` a warp takes two records of rows, so that each load of the tokens serves twice.
pub(super) const fn layout(spec: &KernelSpec) -> Option<[u32; 3]> {
    let tile = spec.config().tile;
    let is_aligned = !shifts(spec);
    Some(match (uses_wgmma(spec), (tile.m, tile.n, tile.k)) {
        (false, (32, 8 | 16, 512 | 1024) | (64, 8 | 16, 512)) if is_aligned => {
            [tile.m / 32, 1, tile.k / RECORD_DEPTH]
        }
        (false, (64, 8 | 32, 256) | (256, 64, 128)) if is_aligned => {
            [tile.m / 32, 1, tile.k / RECORD_DEPTH]
        }
        (false, (64, 16, 256) | (128, 64, 128)) => [tile.m / 32, 1, tile.k / RECORD_DEPTH],
        (true, (128, 64 | 128, 128)) => [8, 1, 1],
        _ => return None,
    })
}

/// A thread keeps to 128 registers, or to 168 or 255 if it would spill.
pub(super) fn least_threads_per_sm(spec: &KernelSpec, packing: Packing) -> u32 {
    let (columns, threads) = (spec.config().tile.n, spec.resources().threads);
    let has_many_scales = scales_sums(packing, columns) && packing.groups() > 1;
    let is_lean = !shifts(spec)
        && match (uses_wgmma(spec), columns) {
            (true, _) => columns == 64 && packing.bits() == 4,
            (false, 8) => packing.bits() == 4 || !has_many_scales,
            (false, 16) => packing.bits() == 4 && !has_many_scales,
            _ => false,
        };
    if is_lean {
        512
    } else if threads == 128 && columns <= 16 && !shifts(spec) {
        384
    } else {
        256
    }
}

/// The last of them takes any operands, and rounds alike whatever M is.
pub(super) fn catalogue(
    abilities: Abilities,
    signature: Signature,
    packing: Packing,
) -> Vec<Config> {
    let (has_wgmma, is_4_bit) = (abilities.arch == Arch::Sm90, packing.bits() == 4);
    let small = |m, n, k| {
        let config = Config::new(Streaming, m, n, k);
        let is_clustered = abilities.has_clusters && !signature.grouped;
        if is_clustered { config.with_clustered_splits() } else { config }
    };
    let large =
        |m, n| Config::new(if has_wgmma { StreamingWgmma } else { Streaming }, m, n, RECORD_DEPTH);

    // An SM then holds four blocks of these, or with 8-bit weights two.
    let mut aligned = vec![small(64, 8, 256), small(64, 16, 256).with_stages(3)];
    if is_4_bit && !signature.grouped {
        aligned.extend([small(32, 8, 1024), small(64, 8, 512), small(64, 16, 512)]);
    } else {
        aligned.extend([small(32, 8, 512), small(32, 16, 512)]);
    }
    aligned.push(large(128, 64));
    if !has_wgmma {
        aligned.push(small(64, 32, 256));
        aligned.extend(is_4_bit.then(|| large(256, 64)));
    } else if signature.grouped {
        aligned.push(large(128, 128));
    }
    let mut shifting = [small(64, 16, 256), large(128, 64)];
    if packing.bits() == 8 && !shifting[0].clustered_splits {
        // A fourth stage would leave an A100's SM room for only one block.
        shifting[0] = shifting[0].with_stages(3);
    }
    let any_alignment = |config: Config| config.with_load_bytes(signature.a.bytes());
    let within_the_sm = |config: Config| match KernelSpec::new(signature, config) {
        Ok(spec) if !abilities.has_all_for(&spec) => config.with_stages(spec.stages() - 1),
        _ => config,
    };
    aligned.into_iter().chain(shifting.map(any_alignment)).map(within_the_sm).collect()
}
