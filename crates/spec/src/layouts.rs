//! A kernel's pipeline in shared memory, as CuTe layouts.

use cutlass_rs_cute::{Result, Swizzle, SwizzledLayout, layout_left, layout_right};

use crate::staging::StagedTile;
use crate::{Arch, KernelSpec};

/// Where one block keeps its stages of the operands. Offsets count elements from each one's start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedLayouts {
    /// From a row of A's tile, an index along K and a stage.
    pub a: SwizzledLayout,
    /// From a column of B's tile, an index along K and a stage.
    pub b: SwizzledLayout,
}

impl KernelSpec {
    /// The layouts that TMA fills. Kernels without TMA have none, and nor do those of narrow weights.
    pub fn shared_layouts(&self) -> Option<SharedLayouts> {
        if !self.features().uses_tma || self.signature().packing.is_some() {
            return None;
        }
        let (config, [a, b]) = (self.config(), self.template_signature().inputs());
        let [first, second] = [
            (StagedTile::a(self), config.block_rows(), a),
            (StagedTile::b(self), config.staged_columns(), b),
        ]
        .map(|(tile, extent, input)| {
            self.stages_of(tile.span, extent, self.signature().staged_bits(), input.is_k_major)
                .expect("the rules make the atom divide the tile")
        });
        let (a, b) = if config.swapped { (second, first) } else { (first, second) };
        Some(SharedLayouts { a, b })
    }

    fn stages_of(
        &self,
        span: u32,
        extent: u32,
        bits: u32,
        is_k_major: bool,
    ) -> Result<SwizzledLayout> {
        // sm100 transposes 32-bit elements through a swizzle of 32-byte pieces.
        let (swizzle, lines) = match (self.arch(), is_k_major, bits) {
            (Arch::Sm100, false, 32) => (Swizzle::new(2, 5, 2)?, 4),
            _ => (Swizzle::new((span / 16).ilog2(), 4, 3)?, 8),
        };
        let width = span * 8 / bits;
        let (atom, order) = match is_k_major {
            true => (layout_right((lines, width))?, (0, 1, 2)),
            false => (layout_left((width, lines))?, (1, 0, 2)),
        };
        SwizzledLayout::new(swizzle.recast(8, bits)?, atom)
            .tile_to_shape_ordered((extent, self.config().tile.k, self.stages()), order)?
            .map_layout(|layout| layout.coalesce_by((1, 1, 1)))
    }
}
