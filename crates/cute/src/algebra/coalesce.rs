//! Writing a layout with as few modes as it can have.

use super::by_mode::Surplus;
use crate::layout::Axis;
use crate::tree::Tree;
use crate::{Layout, Result, ToIntTuple};

impl Layout {
    /// The layout of fewest modes that has the same [`offsets`](Self::offsets).
    ///
    /// ```
    /// let layout = cutlass_rs_cute::make_layout((2, (1, 6)), (1, (6, 2)))?;
    /// assert_eq!(layout.coalesce().to_string(), "12:1");
    /// assert_eq!(layout.coalesce_by((1, 1))?.to_string(), "(2,6):(1,2)");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    #[must_use]
    pub fn coalesce(&self) -> Self {
        Self(flat(merge(self.axes())))
    }

    /// Coalesces apart each part that an integer of `profile` stands over. Its value is ignored.
    ///
    /// # Errors
    /// If a tuple of `profile` is longer than the rank of the part that it stands over.
    pub fn coalesce_by(&self, profile: impl ToIntTuple) -> Result<Self> {
        self.by_mode(&profile.to_int_tuple()?.0, Surplus::Keep, &|mode, _| Ok(mode.coalesce()))
    }

    /// Removes the modes of stride 0, and coalesces the others.
    #[must_use]
    pub fn filter(&self) -> Self {
        Self(flat(self.filtered_axes()))
    }

    pub(super) fn filtered_axes(&self) -> Vec<Axis> {
        merge(self.axes().into_iter().filter(|axis| axis.stride != 0))
    }
}

/// Drops each extent of 1, and joins each axis to one that it continues. The axes must be a layout's.
pub(super) fn merge(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged = Vec::<Axis>::new();
    for axis in axes.into_iter().filter(|axis| axis.extent > 1) {
        match merged.last_mut() {
            Some(last) if last.span() == Ok(axis.stride) => last.extent *= axis.extent,
            _ => merged.push(axis),
        }
    }
    merged
}

/// A tuple only for two axes or more. Extents above 1 whose product fits are too few to pass a limit.
pub(super) fn flat(axes: Vec<Axis>) -> Tree<Axis> {
    match axes[..] {
        [] => Tree::Leaf(Axis::UNIT),
        [axis] => Tree::Leaf(axis),
        _ => Tree::Tuple(axes.into_iter().map(Tree::Leaf).collect()),
    }
}

/// The coalesced layout of axes that have not been checked.
pub(super) fn coalesced(axes: Vec<Axis>) -> Result<Layout> {
    Ok(Layout::checked(flat(axes))?.coalesce())
}
