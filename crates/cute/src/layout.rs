//! What a layout is, and the operations that only rearrange its modes.

use std::borrow::Borrow;
use std::iter;
use std::ops::Range;

use crate::arithmetic::{abs, add, mul, positive};
use crate::tree::{Leaf, Tree};
use crate::{Error, IntTuple, Result};

/// A mode that is not nested.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub(crate) extent: i64,
    pub(crate) stride: i64,
}

impl Leaf for Axis {}

impl Axis {
    /// `1:0`, which adds nothing to a layout.
    pub(crate) const UNIT: Self = Self { extent: 1, stride: 0 };

    /// CuTe gives an extent of 1 the stride 0 when it chooses the strides.
    pub(crate) fn compact(extent: i64, stride: i64) -> Self {
        if extent == 1 { Self::UNIT } else { Self { extent, stride } }
    }

    /// The stride of an axis that would continue this one.
    pub(crate) fn span(self) -> Result<i64> {
        mul(self.extent, self.stride)
    }
}

/// A function from coordinates to offsets, given by a shape and a stride that nest alike.
///
/// Extents are positive, and strides have any sign. The size, the cosize and every offset fit in an
/// `i64`. Two layouts are equal when their shapes and strides are, so `8:1` is not `(2,4):(1,2)`.
///
/// Make one with [`make_layout`](crate::make_layout) and its relatives, or parse CuTe's notation.
/// Besides the errors that it lists, an operation fails if its argument does not convert, if it
/// overflows, or if its result is beyond a limit.
///
/// ```
/// use cutlass_rs_cute::Layout;
///
/// let layout: Layout = "(2,(2,2)):(4,(2,1))".parse()?;
/// assert_eq!((layout.rank(), layout.size(), layout.cosize()), (2, 8, 8));
/// assert!(layout.offsets().eq([0, 4, 2, 6, 1, 5, 3, 7]));
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout(pub(crate) Tree<Axis>);

impl Layout {
    /// Checks what every layout promises, so that measuring or evaluating one cannot overflow.
    pub(crate) fn checked(tree: Tree<Axis>) -> Result<Self> {
        let (mut size, mut cosize) = (1, 1);
        for Axis { extent, stride } in tree.leaves() {
            size = mul(size, positive(extent)?)?;
            cosize = add(cosize, abs(mul(extent - 1, stride)?)?)?;
        }
        Ok(Self(tree))
    }

    pub(crate) fn try_concat(modes: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        Self::checked(Tree::try_tuple(modes.into_iter().map(|mode| Ok(mode?.0)))?)
    }

    pub(crate) fn axes(&self) -> Vec<Axis> {
        self.0.leaves()
    }

    /// The layout that has these as its modes: CuTe's `make_layout(a, b, ...)`.
    ///
    /// # Errors
    /// If the result overflows or is beyond a limit.
    #[doc(alias = "make_layout")]
    pub fn concat(modes: impl IntoIterator<Item: Borrow<Self>>) -> Result<Self> {
        Self::try_concat(modes.into_iter().map(|mode| Ok(mode.borrow().clone())))
    }

    /// The extents.
    pub fn shape(&self) -> IntTuple {
        IntTuple(self.0.map(&mut |axis| axis.extent))
    }

    /// The strides, nested as the shape is.
    pub fn stride(&self) -> IntTuple {
        IntTuple(self.0.map(&mut |axis| axis.stride))
    }

    /// The number of coordinates.
    pub fn size(&self) -> i64 {
        self.axes().iter().map(|axis| axis.extent).product()
    }

    /// The length of the range from the lowest offset to the highest, both included.
    pub fn cosize(&self) -> i64 {
        1 + self.axes().iter().map(|axis| ((axis.extent - 1) * axis.stride).abs()).sum::<i64>()
    }

    /// The number of modes. A layout whose shape is an integer has one.
    pub fn rank(&self) -> usize {
        self.0.modes().len()
    }

    /// How deep the shape nests.
    pub fn depth(&self) -> usize {
        self.0.depth()
    }

    /// One of the modes.
    ///
    /// # Errors
    /// If `index` is not below the rank.
    #[doc(alias = "get")]
    pub fn mode(&self, index: usize) -> Result<Self> {
        self.modes().nth(index).ok_or_else(|| Error::NoSuchMode { shape: self.shape(), index })
    }

    /// The modes, in order.
    pub fn modes(&self) -> impl ExactSizeIterator<Item = Self> {
        self.0.modes().iter().cloned().map(Self)
    }

    /// The same layout with no tuple inside another.
    #[must_use]
    pub fn flatten(&self) -> Self {
        match self.0 {
            Tree::Leaf(_) => self.clone(),
            Tree::Tuple(_) => Self(Tree::Tuple(self.axes().into_iter().map(Tree::Leaf).collect())),
        }
    }

    /// Nests a range of modes into one. An empty range adds no mode.
    ///
    /// # Errors
    /// If the range is reversed, or ends beyond the rank.
    pub fn group(&self, modes: Range<usize>) -> Result<Self> {
        let Range { start, end } = modes;
        if start > end {
            return Err(Error::ReversedRange { start, end });
        }
        if end > self.rank() {
            return Err(Error::NoSuchMode { shape: self.shape(), index: end - 1 });
        }
        let mut modes: Vec<_> = self.modes().collect();
        if start < end {
            let group = Self::concat(modes.drain(start..end))?;
            modes.insert(start, group);
        }
        Self::concat(modes)
    }

    /// Adds a last mode.
    ///
    /// # Errors
    /// As for [`concat`](Self::concat).
    pub fn append(&self, mode: &Self) -> Result<Self> {
        Self::concat(self.modes().chain([mode.clone()]))
    }

    /// Adds a first mode.
    ///
    /// # Errors
    /// As for [`concat`](Self::concat).
    pub fn prepend(&self, mode: &Self) -> Result<Self> {
        Self::concat(iter::once(mode.clone()).chain(self.modes()))
    }

    /// Appends `1:0` until the layout has at least this rank.
    pub(crate) fn padded(&self, rank: usize) -> Result<Self> {
        if self.rank() >= rank {
            return Ok(self.clone());
        }
        Self::concat(self.modes().chain(iter::repeat(Self(Tree::Leaf(Axis::UNIT)))).take(rank))
    }
}
