//! From offsets back to coordinates.

use super::coalesce::{coalesced, flat, merge};
use crate::arithmetic::exact_div;
use crate::layout::Axis;
use crate::{Layout, Result};

impl Layout {
    /// A layout `R` with `self(R(i)) = i`, over a run of offsets that starts at 0.
    ///
    /// ```
    /// let layout = cutlass_rs_cute::make_layout((4, 8), (8, 1))?;
    /// assert_eq!(layout.right_inverse().to_string(), "(8,4):(4,1)");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    #[must_use]
    pub fn right_inverse(&self) -> Self {
        let (mut inverse, mut run) = (Vec::new(), 1);
        for (axis, index_step) in self.by_stride() {
            if axis.stride == run {
                inverse.push(Axis { extent: axis.extent, stride: index_step });
                run *= axis.extent;
            }
        }
        Self(flat(merge(inverse)))
    }

    /// A layout `L` with `L(self(i)) = i`.
    ///
    /// Modes of stride 0 get the coordinate 0, so with those only `self(L(self(i))) = self(i)`.
    ///
    /// ```
    /// let layout = cutlass_rs_cute::make_layout((4, 2), (2, 16))?;
    /// assert_eq!(layout.left_inverse()?.crd2idx(layout.crd2idx(7)?)?, 7);
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a stride is negative, if modes of nonzero stride overlap or interleave, or if a stride
    /// does not divide the next larger one.
    pub fn left_inverse(&self) -> Result<Self> {
        let mut inverse = Vec::new();
        // Offsets below the smallest stride never occur, so they can all go to 0.
        let (mut below, mut below_step) = (Axis { extent: 1, stride: 1 }, 0);
        for (axis, index_step) in self.by_stride().into_iter().filter(|(axis, _)| axis.stride != 0)
        {
            self.require_clearance(axis.stride, below.span()?)?;
            let extent = exact_div(axis.stride, below.stride, "left_inverse's stride condition")?;
            inverse.push(Axis { extent, stride: below_step });
            (below, below_step) = (axis, index_step);
        }
        if inverse.is_empty() {
            return Ok(self.coalesce());
        }
        inverse.push(Axis { extent: below.extent, stride: below_step });
        coalesced(inverse)
    }

    /// The coalesced axes by increasing stride, each with its step in the 1-D coordinate.
    fn by_stride(&self) -> Vec<(Axis, i64)> {
        let (mut axes, mut index_step) = (Vec::new(), 1);
        for axis in merge(self.axes()) {
            axes.push((axis, index_step));
            index_step *= axis.extent;
        }
        // An exchange sort, so that of two equal strides a right inverse takes the one CuTe does.
        for first in 0..axes.len() {
            for other in first + 1..axes.len() {
                if axes[other].0.stride < axes[first].0.stride {
                    axes.swap(first, other);
                }
            }
        }
        axes
    }
}
