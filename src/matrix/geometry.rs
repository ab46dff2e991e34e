//! Where a matrix's elements lie in its buffer.

use std::fmt;
use std::ops::Range;

use cutlass_rs_spec::Order;

use crate::{Error, Result};

/// A batch of matrices within a buffer. Everything counts elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub order: Order,
    pub offset: usize,
    pub rows: usize,
    pub cols: usize,
    pub ld: usize,
    pub batch: usize,
    pub batch_stride: usize,
}

impl Geometry {
    pub fn new(order: Order, rows: usize, cols: usize, ld: usize) -> Self {
        Self { order, offset: 0, rows, cols, ld, batch: 1, batch_stride: 0 }
    }

    pub fn transposed(self) -> Self {
        Self { order: self.order.transposed(), rows: self.cols, cols: self.rows, ..self }
    }

    /// The number of contiguous lines in one matrix, and the length of each.
    pub fn lines(&self) -> (usize, usize) {
        match self.order {
            Order::RowMajor => (self.rows, self.cols),
            Order::ColMajor => (self.cols, self.rows),
        }
    }

    /// The leading dimension and the batch stride. One that is never stepped by is zero, since a
    /// dimension of size one may carry any stride.
    pub fn strides(&self) -> (usize, usize) {
        let used = |count: usize, stride: usize| if count > 1 { stride } else { 0 };
        (used(self.lines().0, self.ld), used(self.batch, self.batch_stride))
    }

    /// The distance from the first element to just past the last.
    pub fn span(&self) -> u128 {
        let (lines, length) = self.lines();
        span(length, [(self.ld, lines), (self.batch_stride, self.batch)])
    }

    pub fn within(self, buffer_len: usize) -> Result<Self> {
        let needs = self.span().saturating_add(self.offset as u128);
        if needs > buffer_len as u128 {
            return Err(Error::BufferTooShort { matrix: self.to_string(), has: buffer_len, needs });
        }
        Ok(self)
    }

    /// Matrices may follow one another or, like attention heads, interleave line by line.
    pub fn without_overlap(self) -> Result<Self> {
        let (lines, length) = self.lines();
        if may_overlap(length, [(self.ld, lines), (self.batch_stride, self.batch)]) {
            return Err(Error::SelfOverlap { matrix: self.to_string() });
        }
        Ok(self)
    }

    pub fn submatrix(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        for (dimension, range, extent) in
            [("rows", &rows, self.rows), ("columns", &cols, self.cols)]
        {
            if range.start > range.end || range.end > extent {
                return Err(Error::OutOfBounds {
                    dimension,
                    start: range.start,
                    end: range.end,
                    extent,
                });
            }
        }
        let mut part = Self { rows: rows.len(), cols: cols.len(), ..self };
        // An empty part may start past the buffer's end, so it keeps the old offset.
        if part.span() > 0 {
            part.offset += match self.order {
                Order::RowMajor => rows.start * self.ld + cols.start,
                Order::ColMajor => cols.start * self.ld + rows.start,
            };
        }
        Ok(part)
    }
}

/// From the first element to just past the last, of lines of `length`. A dimension is a stride and a count.
pub(crate) fn span<const N: usize>(length: usize, dimensions: [(usize, usize); N]) -> u128 {
    if length == 0 || dimensions.iter().any(|&(_, count)| count == 0) {
        return 0;
    }
    let steps = dimensions.map(|(stride, count)| (count as u128 - 1) * stride as u128);
    steps.into_iter().fold(length as u128, u128::saturating_add)
}

/// It is false only if each stride steps over all that the smaller ones cover.
pub(crate) fn may_overlap<const N: usize>(
    length: usize,
    mut dimensions: [(usize, usize); N],
) -> bool {
    if span(length, dimensions) == 0 {
        return false;
    }
    dimensions.sort_unstable();
    let mut covered = length as u128;
    dimensions.into_iter().filter(|&(_, count)| count > 1).any(|(stride, count)| {
        let is_short = (stride as u128) < covered;
        covered = covered.saturating_add((count as u128 - 1) * stride as u128);
        is_short
    })
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.order == Order::RowMajor { "row" } else { "column" };
        write!(
            f,
            "a {}x{} {order}-major matrix with leading dimension {}",
            self.rows, self.cols, self.ld
        )?;
        if self.batch != 1 {
            write!(f, ", repeated {} times at a stride of {},", self.batch, self.batch_stride)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    fn offsets(geometry: &Geometry) -> Vec<usize> {
        let (lines, length) = geometry.lines();
        let starts = (0..geometry.batch).flat_map(|matrix| {
            (0..lines).map(move |line| matrix * geometry.batch_stride + line * geometry.ld)
        });
        starts
            .flat_map(|start| (0..length).map(move |index| geometry.offset + start + index))
            .collect()
    }

    fn geometries(
        extent: impl Strategy<Value = usize> + Clone,
        stride: impl Strategy<Value = usize> + Clone,
    ) -> impl Strategy<Value = Geometry> {
        (any::<bool>(), [extent.clone(), extent.clone(), extent], [stride.clone(), stride])
            .prop_map(|(transposed, [rows, cols, batch], [ld, batch_stride])| {
                let geometry = Geometry {
                    batch,
                    batch_stride,
                    ..Geometry::new(Order::RowMajor, rows, cols, ld)
                };
                if transposed { geometry.transposed() } else { geometry }
            })
    }

    proptest! {
        #[test]
        fn the_shortest_accepted_buffer_ends_at_the_last_element(geometry in geometries(0..5usize, 0..24usize)) {
            let shortest = offsets(&geometry).into_iter().max().map_or(0, |last| last + 1);
            prop_assert!(geometry.within(shortest).is_ok());
            prop_assert!(shortest == 0 || geometry.within(shortest - 1).is_err());
        }

        #[test]
        fn an_accepted_output_has_distinct_elements(geometry in geometries(0..5usize, 0..24usize)) {
            let all = offsets(&geometry);
            let distinct = HashSet::<&usize>::from_iter(&all).len() == all.len();
            prop_assert!(distinct || geometry.without_overlap().is_err());
        }

        #[test]
        fn a_submatrix_stays_inside(geometry in geometries(0..5usize, 0..24usize), [a, b, c, d] in [0..5usize, 0..5, 0..5, 0..5]) {
            match geometry.submatrix(a..b, c..d) {
                Ok(part) => prop_assert!(offsets(&part).iter().all(|offset| offsets(&geometry).contains(offset))),
                Err(_) => prop_assert!(a > b || c > d || b > geometry.rows || d > geometry.cols),
            }
        }

        #[test]
        fn huge_sizes_do_not_wrap_around(geometry in geometries(usize::MAX - 2..=usize::MAX, usize::MAX - 2..=usize::MAX)) {
            prop_assert!(geometry.within(usize::MAX).is_err());
            prop_assert!(geometry.without_overlap().is_err());
        }
    }

    #[test]
    fn attention_heads_may_interleave() {
        let heads =
            Geometry { batch: 8, batch_stride: 64, ..Geometry::new(Order::RowMajor, 100, 64, 512) };
        assert!(heads.without_overlap().is_ok());
        assert!(Geometry { batch: 9, ..heads }.without_overlap().is_err());
    }
}
