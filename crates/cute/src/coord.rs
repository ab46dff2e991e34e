//! From coordinates to offsets, and slices.

use crate::layout::Axis;
use crate::tree::{Leaf, Tree};
use crate::{Error, IntTuple, Layout, Result, ToCoord, ToIntTuple, layout_left};

/// A coordinate in which `_` can stand for a whole mode. Rust code writes that as `..`.
///
/// ```
/// use cutlass_rs_cute::Coord;
///
/// assert_eq!(Coord::new((.., (1, ..)))?, "(_,(1,_))".parse()?);
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Coord(pub(crate) Tree<Index>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Index {
    At(i64),
    All,
}

impl Leaf for Index {}

impl Coord {
    /// Converts an integer or `..`, or Rust's tuples, arrays and slices of them.
    ///
    /// # Errors
    /// As for [`IntTuple::new`].
    pub fn new(value: impl ToCoord) -> Result<Self> {
        value.to_coord()
    }
}

impl From<&IntTuple> for Coord {
    fn from(tuple: &IntTuple) -> Self {
        Self(tuple.0.map(&mut |&index| Index::At(index)))
    }
}

impl IntTuple {
    /// The natural coordinate, which nests as this shape does, for any coordinate within it.
    ///
    /// ```
    /// let shape = cutlass_rs_cute::IntTuple::new((3, (2, 3)))?;
    /// assert_eq!(shape.idx2crd(16)?.to_string(), "(1,(1,2))");
    /// assert_eq!(shape.idx2crd((1, 5))?.to_string(), "(1,(1,2))");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`layout_left`] and [`Layout::crd2idx`].
    pub fn idx2crd(&self, coord: impl ToIntTuple) -> Result<Self> {
        let layout = layout_left(self)?;
        let mut index = layout.crd2idx(coord)?;
        Ok(Self(layout.0.map(&mut |axis| take_digit(&mut index, axis))))
    }
}

impl Layout {
    /// The offset of a coordinate.
    ///
    /// An integer can stand for any nested mode, or for the whole layout. It counts through that
    /// mode with the leftmost extent fastest.
    ///
    /// ```
    /// let layout = cutlass_rs_cute::make_layout((3, (2, 3)), (3, (12, 1)))?;
    /// assert_eq!(layout.crd2idx(16)?, 17);
    /// assert_eq!(layout.crd2idx((1, 5))?, 17);
    /// assert_eq!(layout.crd2idx((1, (1, 2)))?, 17);
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the coordinate does not nest as the shape does, or is outside it.
    pub fn crd2idx(&self, coord: impl ToIntTuple) -> Result<i64> {
        Ok(self.slice_and_offset(coord.to_int_tuple()?)?.1)
    }

    /// The offsets of the coordinates `0..size`.
    pub fn offsets(&self) -> impl Iterator<Item = i64> + use<> {
        let axes = self.axes();
        (0..self.size()).map(move |index| offset(&axes, index))
    }

    /// The modes for which `coord` has `..`, as the modes of a new layout.
    ///
    /// # Errors
    /// As for [`crd2idx`](Self::crd2idx).
    pub fn slice(&self, coord: impl ToCoord) -> Result<Self> {
        Ok(self.slice_and_offset(coord)?.0)
    }

    /// A [`slice`](Self::slice), and the offset at which it starts.
    ///
    /// ```
    /// let layout = cutlass_rs_cute::make_layout((3, (2, 3)), (3, (12, 1)))?;
    /// let (slice, offset) = layout.slice_and_offset((.., (1, ..)))?;
    /// assert_eq!((slice.to_string().as_str(), offset), ("(3,3):(3,1)", 12));
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`crd2idx`](Self::crd2idx).
    pub fn slice_and_offset(&self, coord: impl ToCoord) -> Result<(Self, i64)> {
        let coord = coord.to_coord()?;
        if coord.0 == Tree::Leaf(Index::All) {
            return Ok((self.clone(), 0));
        }
        let Some(parts) = self.0.align(&coord.0, &|part, &index| Some((part, index))) else {
            return Err(Error::Incongruent { shape: self.shape(), other: coord });
        };
        let (mut kept, mut start) = (Vec::new(), 0);
        for (part, index) in parts.leaves() {
            let part = Self(part.clone());
            match index {
                Index::All => kept.push(part),
                Index::At(index) if (0..part.size()).contains(&index) => {
                    start += offset(&part.axes(), index);
                }
                Index::At(index) => return Err(Error::OutOfRange { index, size: part.size() }),
            }
        }
        Ok((Self::concat(kept)?, start))
    }
}

fn offset(axes: &[Axis], mut index: i64) -> i64 {
    axes.iter().map(|axis| take_digit(&mut index, axis) * axis.stride).sum()
}

/// Splits off the coordinate along `axis`, and leaves the index into the axes after it.
fn take_digit(index: &mut i64, axis: &Axis) -> i64 {
    let digit = *index % axis.extent;
    *index /= axis.extent;
    digit
}
