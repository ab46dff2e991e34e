//! The scales of one operand.

use crate::Scaling;

/// The side of a blockwise block.
const BLOCK: usize = 128;

/// Which elements of one matrix share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A row, or the whole matrix.
    Rows,
    /// 128 elements of a row.
    Groups,
    /// 128×128 elements.
    Blocks,
    /// 16 elements of a row, under a scale for the matrix.
    Nvfp4,
    /// 32 elements of a row.
    Mx,
}

impl Scheme {
    /// Those of A and of B.
    pub const fn of(scaling: Scaling) -> [Option<Self>; 2] {
        match scaling {
            Scaling::Unscaled => [None; 2],
            Scaling::Rows => [Some(Self::Rows); 2],
            Scaling::Blockwise => [Some(Self::Groups), Some(Self::Blocks)],
            Scaling::Nvfp4 => [Some(Self::Nvfp4); 2],
            Scaling::Mx => [Some(Self::Mx); 2],
        }
    }

    /// How many rows share a scale.
    pub const fn rows_per_scale(self) -> usize {
        if matches!(self, Self::Blocks) { BLOCK } else { 1 }
    }

    /// How many elements of a row share a scale.
    pub const fn columns_per_scale(self) -> usize {
        match self {
            Self::Rows => usize::MAX,
            Self::Groups | Self::Blocks => BLOCK,
            Self::Nvfp4 => 16,
            Self::Mx => 32,
        }
    }

    /// A row's numbers are padded with zeros to a multiple of this many.
    pub const fn row_step(self) -> usize {
        match self {
            Self::Mx => 128,
            // Whole sectors of 32 bytes, which are also whole chunks of a quantizer.
            Self::Nvfp4 => 64,
            Self::Rows | Self::Groups | Self::Blocks => 32,
        }
    }

    /// How many scales a row has.
    pub fn groups(self, cols: usize) -> usize {
        if self == Self::Rows { 1 } else { cols.div_ceil(self.columns_per_scale()) }
    }

    /// The size of one scale.
    pub const fn scale_bytes(self) -> u8 {
        if matches!(self, Self::Nvfp4 | Self::Mx) { 1 } else { 4 }
    }
}
