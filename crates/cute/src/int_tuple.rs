//! Nested tuples of integers.

use crate::arithmetic::mul;
use crate::tree::Tree;
use crate::{Error, Result, ToIntTuple};

/// An integer, or a tuple of `IntTuple`s: a shape, a stride, a coordinate, an order or a profile.
///
/// ```
/// use cutlass_rs_cute::IntTuple;
///
/// let shape = IntTuple::new((3, [2, 4]))?;
/// assert_eq!(shape, "(3,(2,4))".parse()?);
/// assert_eq!((shape.rank(), shape.depth(), shape.size()?), (2, 2, 24));
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IntTuple(pub(crate) Tree<i64>);

impl IntTuple {
    /// Converts an integer, or Rust's tuples, arrays and slices of them.
    ///
    /// # Errors
    /// If an integer is beyond `i64`, or the tuple is beyond a limit.
    pub fn new(value: impl ToIntTuple) -> Result<Self> {
        value.to_int_tuple()
    }

    /// The integer, if this is not a tuple.
    pub fn as_int(&self) -> Option<i64> {
        match self.0 {
            Tree::Leaf(value) => Some(value),
            Tree::Tuple(_) => None,
        }
    }

    /// The number of modes. An integer has one.
    pub fn rank(&self) -> usize {
        self.0.modes().len()
    }

    /// How deep the tuples nest. An integer has depth 0.
    pub fn depth(&self) -> usize {
        self.0.depth()
    }

    /// The product of all the integers.
    ///
    /// # Errors
    /// If it overflows.
    pub fn size(&self) -> Result<i64> {
        self.leaves().try_fold(1, mul)
    }

    /// One of the modes.
    ///
    /// # Errors
    /// If `index` is not below the rank.
    #[doc(alias = "get")]
    pub fn mode(&self, index: usize) -> Result<Self> {
        self.modes().nth(index).ok_or_else(|| Error::NoSuchMode { shape: self.clone(), index })
    }

    /// The modes, in order.
    pub fn modes(&self) -> impl ExactSizeIterator<Item = Self> {
        self.0.modes().iter().cloned().map(Self)
    }

    /// All the integers, from left to right.
    pub fn leaves(&self) -> impl Iterator<Item = i64> + use<> {
        self.0.leaves().into_iter()
    }
}
