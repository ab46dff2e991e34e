//! What bounds the elastic kernel's tile.

use super::{ATOM_ROWS, CHUNK_TOKENS, CONSUMERS, MICROSCALED_SIDE};
use crate::family::common::wgmma;
use crate::packing::{Code, Offset, RECORD_DEPTH};
use crate::resources::min;
use crate::{Arch, KernelSpec, Scaling, Signature, TileShape};

pub(super) struct Limits {
    /// Those that one consumer takes.
    pub atoms: u32,
    pub tokens: u32,
    /// The room that a mainloop has for its sums and scales, in halves of a chunk.
    pub half_chunks: u32,
    pub promotes: bool,
    is_blockwise: bool,
    /// The elements of K in one step.
    depth: u32,
}

impl Limits {
    pub const fn of(spec: &KernelSpec) -> Self {
        Self::on(spec.arch(), spec.signature())
    }

    pub const fn on(arch: Arch, signature: Signature) -> Self {
        let (atoms, tokens, half_chunks) = match (arch, signature.packing) {
            // A consumer has 256 columns of tensor memory, of which scales or expanded weights take some.
            (Arch::Sm100, None) if signature.scaling.is_micro() => (2, MICROSCALED_SIDE, 16),
            (Arch::Sm100, None) => (2, 256, 32),
            (Arch::Sm100, Some(_)) => (2, 192, 24),
            (_, None) => (3, 256, 25),
            // Expanding takes registers for each atom's scales, and ptxas serializes wgmma if it is
            // short of them.
            (_, Some(packing)) => match (packing.offset, packing.code, packing.groups()) {
                (Offset::Minimum, ..) => (1, 160, 16),
                (_, Code::U4 | Code::U8, 2..) => (1, 192, 16),
                _ => (2, 192, 16),
            },
        };
        // A gate's source passes through registers while the other accumulators are still in theirs.
        let reserved = matches!(arch, Arch::Sm90) && signature.gated && signature.source;
        Self {
            atoms,
            tokens,
            half_chunks: half_chunks - if reserved { 4 } else { 0 },
            promotes: matches!(arch, Arch::Sm90) && wgmma::promotes(signature),
            is_blockwise: matches!(signature.scaling, Scaling::Blockwise),
            depth: if signature.packing.is_some() { RECORD_DEPTH } else { signature.a.per_span() },
        }
    }

    /// For a consumer of this many atoms. A promoting mainloop's partial sum takes the registers of one
    /// more, and the tokens' blockwise scales those of half of one.
    pub const fn most_tokens(&self, atoms: u32) -> u32 {
        let halves = 2 * (atoms + self.promotes as u32) + self.is_blockwise as u32;
        min(self.half_chunks / halves * CHUNK_TOKENS, self.tokens)
    }

    /// The tile of two atoms for each consumer, if it takes that many.
    pub const fn nominal_tile(&self) -> TileShape {
        let atoms = min(2, self.atoms);
        TileShape { m: CONSUMERS * atoms * ATOM_ROWS, n: self.most_tokens(atoms), k: self.depth }
    }
}
