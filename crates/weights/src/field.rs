//! Where a quantity's bits lie.

use crate::Encoding;

const INNER_MODES: usize = 3;

/// A map from a coordinate to an offset in bits, like a CuTe layout whose last mode has no end.
///
/// The coordinate is split into digits, the fastest first, with `extents` as their radices. Each
/// digit is multiplied by its stride, and the quotient that is left by `outer_stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Powers of two. An unused mode has an extent of 1.
    pub extents: [u16; INNER_MODES],
    /// The inner modes' strides.
    pub strides: [u16; INNER_MODES],
    /// The last mode's stride.
    pub outer_stride: u64,
}

impl Layout {
    /// Every coordinate has the same offset.
    pub(crate) const BROADCAST: Self = Self::strided(0);

    pub(crate) const fn strided(outer_stride: u64) -> Self {
        Self { extents: [1; INNER_MODES], strides: [0; INNER_MODES], outer_stride }
    }

    /// Each of `inner` is an extent and its stride.
    pub(crate) fn new(inner: &[(u16, u16)], outer_stride: u64) -> Self {
        let mut layout = Self::strided(outer_stride);
        for (mode, &(extent, stride)) in inner.iter().enumerate() {
            (layout.extents[mode], layout.strides[mode]) = (extent, stride);
        }
        layout
    }

    fn offset(&self, coordinate: u32) -> u64 {
        let (mut rest, mut offset) = (u64::from(coordinate), 0);
        for (extent, stride) in self.extents.into_iter().zip(self.strides) {
            offset += rest % u64::from(extent) * u64::from(stride);
            rest /= u64::from(extent);
        }
        offset + rest * self.outer_stride
    }
}

/// A bit field for each row and column, at bit `offset + rows(row) + columns(column)` of a tensor.
///
/// Bits count from the lowest of the first byte, and wider fields are little-endian. A field lies
/// within one byte or fills whole bytes, apart from the K-quants' scales and minimums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The offset of a row.
    pub rows: Layout,
    /// The offset of a column or, for a quantity that a group shares, of a group.
    pub columns: Layout,
    /// The first field's offset, in bits.
    pub offset: u32,
    /// An index into [`Weights::tensors`](crate::Weights::tensors).
    pub tensor: u8,
    /// The width in bits.
    pub width: u8,
    /// What the bits mean.
    pub encoding: Encoding,
}

impl Field {
    pub(crate) const ABSENT: Self = Self::new(0, 0, Encoding::Absent);

    /// One value, at the start of the tensor, for all rows and columns.
    pub(crate) const fn new(tensor: u8, width: u8, encoding: Encoding) -> Self {
        let (rows, columns) = (Layout::BROADCAST, Layout::BROADCAST);
        Self { rows, columns, offset: 0, tensor, width, encoding }
    }

    pub(crate) fn laid_out(self, rows: Layout, columns: Layout) -> Self {
        Self { rows, columns, ..self }
    }

    /// Rows of `pitch` fields, with no gaps.
    pub(crate) fn row_major(self, pitch: u64) -> Self {
        let width = u64::from(self.width);
        self.laid_out(Layout::strided(pitch * width), Layout::strided(width))
    }

    /// Columns of `pitch` fields, with no gaps.
    pub(crate) fn column_major(self, pitch: u64) -> Self {
        let Self { rows, columns, .. } = self.row_major(pitch);
        self.laid_out(columns, rows)
    }

    /// The bit at which the field starts.
    pub(crate) fn position(&self, row: u32, column: u32) -> u64 {
        u64::from(self.offset) + self.rows.offset(row) + self.columns.offset(column)
    }

    /// The field's bits. An absent field's are 0.
    pub(crate) fn bits(&self, tensors: &[&[u8]], row: u32, column: u32) -> u32 {
        let bit = self.position(row, column);
        let (bytes, byte) = (tensors[usize::from(self.tensor)], (bit / 8) as usize);
        let mask = ((1u64 << self.width) - 1) as u32;
        mask & match self.encoding {
            Encoding::GptqV1Zero => {
                let ones = u32::MAX / mask;
                little_endian(&bytes[byte & !3..][..4]).wrapping_add(ones) >> (bit % 32)
            }
            Encoding::KQuantScale => k_quant(&bytes[byte..], column as usize % 8, 0),
            Encoding::KQuantMinimum => k_quant(&bytes[byte..], column as usize % 8, 4),
            _ => little_endian(&bytes[byte..][..self.width.div_ceil(8).into()]) >> (bit % 8),
        }
    }
}

/// Reads up to four bytes.
pub(crate) fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))
}

/// Bytes 0 to 3 start with the first four scales, and 4 to 7 with their minimums. Their spare bits
/// complete the other four, whose nibbles are in bytes 8 to 11. `shift` is 4 for a minimum.
fn k_quant(packed: &[u8], group: usize, shift: usize) -> u32 {
    let first = packed[group % 4 + shift];
    u32::from(if group < 4 { first } else { packed[group + 4] >> shift & 15 | first >> 6 << 4 })
}
