//! Matrices whose bytes each hold several integers.

use super::{Geometry, MatRef};

/// An integer from -8 to 7, in two's complement. The first of a byte's two is its low half.
///
/// [`MatRef::as_i4`] makes a matrix of them.
#[derive(Debug)]
pub enum I4 {}

/// 0 or 1. The first of a byte's eight is its lowest.
///
/// [`MatRef::as_bits`] makes a matrix of them.
#[derive(Debug)]
pub enum Bit {}

impl<'a> MatRef<'a, u8> {
    /// The same bytes as a matrix with twice the columns. Nothing is copied.
    pub fn as_i4(self) -> MatRef<'a, I4> {
        self.packed(2)
    }

    /// The same bytes as a matrix with eight times the columns. Nothing is copied.
    pub fn as_bits(self) -> MatRef<'a, Bit> {
        self.packed(8)
    }

    pub(crate) fn packed<T>(self, per_byte: usize) -> MatRef<'a, T> {
        let Geometry { offset, cols, ld, batch_stride, .. } = self.geometry;
        // A number that overflows is one that no element depends on, such as a single row's stride.
        let [offset, cols, ld, batch_stride] =
            [offset, cols, ld, batch_stride].map(|bytes| bytes.saturating_mul(per_byte));
        let geometry = Geometry { offset, cols, ld, batch_stride, ..self.geometry };
        MatRef::from_parts(self.buffer, geometry, self.scales)
    }
}
