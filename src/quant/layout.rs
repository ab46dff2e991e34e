//! Where a quantized matrix's scales lie on the device.

use cutlass_rs_spec::Scaling;

use crate::gemm::{GATE_RUN, checks};
use crate::matrix::BlockStrides;
use crate::{Operand, Result};

/// The side of a blockwise block, and the rows of a tile of the padded layout.
pub(super) const BLOCK: usize = 128;
/// Kernels index scales in an `int`.
const MAX_SCALES: u64 = (1 << 31) - 1;

/// Which elements of one matrix share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Rows,
    Groups,
    Blocks,
    Nvfp4,
    Mx,
}

impl Scheme {
    /// Those of A and of B.
    pub(crate) fn of(scaling: Scaling) -> Option<[Self; 2]> {
        match scaling {
            Scaling::Rows => Some([Self::Rows; 2]),
            Scaling::Blockwise => Some([Self::Groups, Self::Blocks]),
            Scaling::Nvfp4 => Some([Self::Nvfp4; 2]),
            Scaling::Mx => Some([Self::Mx; 2]),
            _ => None,
        }
    }

    pub(super) fn rows_per_scale(self) -> usize {
        if self == Self::Blocks { BLOCK } else { 1 }
    }

    pub(super) fn columns_per_scale(self) -> usize {
        match self {
            Self::Rows => usize::MAX,
            Self::Groups | Self::Blocks => BLOCK,
            Self::Nvfp4 => 16,
            Self::Mx => 32,
        }
    }

    /// How many scales a row has.
    pub(super) fn groups(self, cols: usize) -> usize {
        if self == Self::Rows { 1 } else { cols.div_ceil(self.columns_per_scale()) }
    }

    pub(crate) fn scale_bytes(self) -> u8 {
        if matches!(self, Self::Nvfp4 | Self::Mx) { 1 } else { 4 }
    }
}

/// The layout of any matrix of up to `rows` rows. Its padding holds zeros.
///
/// - Groups and blocks lie a column of scales after another. A block's scale is repeated for every 8
///   of its rows, so that interleaving can part them.
/// - The 8-bit scales lie in tiles of 128 rows by 4 groups, as the tensor cores read them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScaleLayout {
    scheme: Scheme,
    /// Both padded, and at least one.
    rows: usize,
    groups: usize,
}

impl ScaleLayout {
    pub fn new(scheme: Scheme, rows: usize, cols: usize) -> Result<Self> {
        checks::at_most(Operand::Quantized, "rows", rows as u128, checks::MAX_EXTENT)?;
        checks::at_most(Operand::Quantized, "columns", cols as u128, checks::MAX_EXTENT)?;
        let (row_step, group_step) = match scheme {
            Scheme::Rows => (1, 1),
            Scheme::Groups => (4, 1),
            Scheme::Blocks => (BLOCK, 1),
            Scheme::Nvfp4 | Scheme::Mx => (BLOCK, 4),
        };
        let layout = Self {
            scheme,
            rows: rows.max(1).next_multiple_of(row_step),
            groups: scheme.groups(cols).max(1).next_multiple_of(group_step),
        };
        checks::at_most(Operand::Quantized, "scales", layout.len() as u128, MAX_SCALES)?;
        Ok(layout)
    }

    /// The distance between the rows that have an entry of their own.
    pub fn row_step(&self) -> usize {
        if self.scheme == Scheme::Blocks { GATE_RUN } else { 1 }
    }

    pub fn len(&self) -> usize {
        self.rows / self.row_step() * self.groups
    }

    pub fn index(&self, row: usize, group: usize) -> usize {
        match self.scheme {
            Scheme::Nvfp4 | Scheme::Mx => {
                let tile = row / BLOCK * self.groups / 4 + group / 4;
                tile * 512 + row % 32 * 16 + row % BLOCK / 32 * 4 + group % 4
            }
            _ => (group * self.rows + row) / self.row_step(),
        }
    }

    /// Interleaved blocks have a scale for every 8 rows, which only a gated kernel reads.
    pub fn strides(&self, is_interleaved: bool) -> BlockStrides {
        let step = |row| Some(self.index(row, 0) as i32);
        let rows = match self.scheme {
            Scheme::Blocks => [step(BLOCK).filter(|_| !is_interleaved), step(GATE_RUN)],
            Scheme::Nvfp4 | Scheme::Mx => [step(BLOCK); 2],
            Scheme::Rows | Scheme::Groups => [step(1); 2],
        };
        BlockStrides { rows, groups: self.index(0, 1) as i32 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_scale_has_a_place_of_its_own() {
        for scheme in [Scheme::Rows, Scheme::Groups, Scheme::Blocks, Scheme::Nvfp4, Scheme::Mx] {
            let (rows, cols) = (261, 330);
            let layout = ScaleLayout::new(scheme, rows, cols).unwrap();
            let mut seen = HashSet::new();
            for row in (0..rows).step_by(layout.row_step()) {
                for index in (0..scheme.groups(cols)).map(|group| layout.index(row, group)) {
                    assert!(index < layout.len() && seen.insert(index), "{scheme:?}, row {row}");
                }
            }
        }
    }

    #[test]
    fn the_padded_layout_is_the_tensor_cores() {
        // 21 groups pad to 6 tiles. Row 165 is in the second row of tiles, at 1·32 + 5.
        let layout = ScaleLayout::new(Scheme::Nvfp4, 261, 330).unwrap();
        assert_eq!(layout.index(165, 6), (6 + 1) * 512 + 5 * 16 + 4 + 2);
        assert_eq!(layout.len(), 384 * 24);
    }
}
