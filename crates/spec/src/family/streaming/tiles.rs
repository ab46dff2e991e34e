//! The streaming kernel's tiles, how its warps divide each, and which of them a GPU is offered.

use super::{depth_bytes, narrow, shifts, uses_wgmma};
use crate::Schedule::{Streaming, StreamingBlockScaled, StreamingWgmma};
use crate::family::common::wgmma::{self, promotes};
use crate::packing::RECORD_DEPTH;
use crate::rules::Verdict;
use crate::{Abilities, Config, DataType, KernelSpec, Scaling, Signature};

/// How many warps share a tile's rows, its columns, and each of its steps along K.
#[derive(Clone, Copy)]
pub(super) struct Warps {
    pub rows: u32,
    pub columns: u32,
    pub slices: u32,
}

impl Warps {
    /// Those of a legal tile. Any other gets one warp.
    pub const fn of(spec: &KernelSpec) -> Self {
        let [rows, columns, slices] = match layout(spec) {
            Some(layout) => layout,
            None => [1; 3],
        };
        Self { rows, columns, slices }
    }

    pub const fn threads(self) -> u32 {
        32 * self.rows * self.columns * self.slices
    }
}

const fn layout(spec: &KernelSpec) -> Option<[u32; 3]> {
    let (tile, signature) = (spec.config().tile, spec.signature());
    if signature.packing.is_some() {
        return narrow::layout(spec);
    }
    let tile = (tile.m, tile.n, depth_bytes(spec));
    if signature.a.bits() == 4 && spec.config().tile.k % 2 == 1 {
        return None;
    }
    // Partial sums, scales, and lines that are being shifted leave no registers for 64×64 sums in a warp.
    let is_lean = !promotes(signature) && !shifts(spec) && !signature.scaling.is_micro();
    Some(match (uses_wgmma(spec), tile) {
        // 16 gated rows make only half of an NVFP4 group.
        (false, (16, 16, 512)) if !signature.scaling.is_micro() => [1, 1, 8],
        (false, (32, 16, 512)) => [1, 1, 8],
        (false, (32, 16, 256)) => [1, 1, 4],
        (false, (64, 32, 256)) => [2, 1, 4],
        (false, (32, 64, 256)) => [1, 2, 4],
        (false, (64, 64, 256)) => [2, 2, 2],
        (false, (128, 64, 128)) if is_lean => [2, 1, 2],
        (false, (128, 128, 64 | 128)) if is_lean => [2, 2, 1],
        (false, (64, 64, 128)) => [2, 2, 1],
        (false, (128, 64 | 128, 128)) => [4, 2, 1],
        (true, (64, 64, 128)) => [4, 1, 1],
        (true, (128, 64 | 128, 128)) => [8, 1, 1],
        (true, (128, 256, 128)) if !promotes(signature) => [8, 1, 1],
        _ => return None,
    })
}

pub(super) const fn check(spec: &KernelSpec) -> Verdict {
    let (tile, signature) = (spec.config().tile, spec.signature());
    require!(
        layout(spec).is_some(),
        TileM,
        "#x#x# is not among the streaming kernel's few tiles for these operands; use 128x#x#",
        tile.m,
        tile.n,
        tile.k,
        if signature.packing.is_some() { 64 } else { 128 },
        if signature.packing.is_some() { RECORD_DEPTH } else { signature.a.per_span() },
    );
    Ok(())
}

/// The last of them takes any operands, and rounds alike whatever M is.
pub(super) fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
    let (input, has_wgmma) = (signature.a, wgmma::serves(abilities, signature));
    let tile = |m, n, bytes| Config::new(Streaming, m, n, bytes / input.bytes());
    let large = |m, n| {
        Config::new(if has_wgmma { StreamingWgmma } else { Streaming }, m, n, input.per_span())
    };
    let is_only_family = abilities.arch.has_only_mma_sync()
        || !abilities.multiplies(abilities.arch, input)
        || (signature.grouped && input == DataType::I8);
    // A square tile's sums, partial sums and scales leave no registers for finding a group's tiles.
    let is_crowded = signature.grouped && signature.scaling == Scaling::Blockwise && !has_wgmma;
    let largest = large(128, if is_crowded { 64 } else { 128 });

    let mut aligned = match (signature.grouped, is_only_family) {
        (true, true) => vec![tile(32, 16, 256), tile(64, 32, 256), large(128, 64), largest],
        (true, false) => Vec::new(),
        (false, true) => vec![
            tile(16, 16, 512).with_stages(if input.bits() == 16 { 6 } else { 5 }),
            tile(32, 16, 512),
            tile(32, 16, 256),
            tile(64, 32, 256),
            tile(32, 64, 256),
            tile(64, 64, 128),
            tile(128, 64, 128),
            largest,
        ],
        // Hopper's other kernels split K only within a cluster, which leaves a tiny D to a few SMs.
        (false, false) if has_wgmma && signature.is_linear() => vec![large(64, 64).with_stages(6)],
        (false, false) => vec![tile(32, 16, 512), tile(32, 16, 256), tile(64, 32, 256)],
    };
    let mut shifting = vec![tile(32, 16, 512)];
    if !signature.grouped {
        shifting.extend([tile(32, 64, 256), large(128, 64)]);
        shifting.extend((has_wgmma && !input.is_fp8()).then(|| large(128, 256)));
        // Two blocks of this fit in the 100 KiB of a consumer card's SM.
        let shallow = tile(128, 128, 64).with_stages(3);
        aligned.extend((is_only_family && !input.is_fp8()).then_some(shallow));
    }
    shifting.push(largest);
    let any_alignment = |config: Config| config.with_load_bytes(input.bytes());
    aligned.into_iter().chain(shifting.into_iter().map(any_alignment)).collect()
}

/// For few tokens. CUTLASS's kernel takes the rest, and lines that are not whole chunks.
pub(super) fn block_scaled_catalogue(signature: Signature) -> Vec<Config> {
    let tiles: &[_] = match signature.grouped {
        true => &[(32, 16, 256), (64, 32, 256), (128, 64, 128)],
        false => &[(32, 16, 512), (32, 16, 256), (64, 32, 256), (64, 64, 128), (128, 64, 128)],
    };
    let depth = |bytes: u32| 8 * bytes / signature.a.bits();
    tiles
        .iter()
        .map(|&(m, n, bytes)| Config::new(StreamingBlockScaled, m, n, depth(bytes)))
        .collect()
}
