//! The offsets that a layout leaves out.

use super::coalesce::coalesced;
use crate::arithmetic::{add, ceil_div, mul};
use crate::layout::Axis;
use crate::{Error, Layout, Result, ToIntTuple, layout_left};

impl Layout {
    /// The complement within this layout's own cosize, which fills only its gaps.
    ///
    /// # Errors
    /// As for [`complement_in`](Self::complement_in).
    pub fn complement(&self) -> Result<Self> {
        self.complement_in(self.cosize())
    }

    /// The increasing offsets at which disjoint copies of this layout fill a size or a shape.
    ///
    /// The copies reach the end of `cotarget`, or beyond. There are at least
    /// `size(cotarget) / size(filter(self))` of them, rounded down.
    ///
    /// ```
    /// let layout = cutlass_rs_cute::make_layout(4, 2)?;
    /// assert_eq!(layout.complement_in(24)?.to_string(), "(2,3):(1,8)");
    /// assert_eq!(layout.complement()?.to_string(), "2:1");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a stride is negative, if modes of nonzero stride overlap or interleave, or if the copies
    /// leave so many holes that they fall short.
    pub fn complement_in(&self, cotarget: impl ToIntTuple) -> Result<Self> {
        let cotarget = layout_left(cotarget)?;
        let size = cotarget.size();
        let copies = self.disjoint_copies(&cotarget)?;
        let end = add(self.cosize(), copies.cosize() - 1)?;
        if end < size || copies.size() < size / self.filter().size() {
            return Err(Error::Holes { layout: self.clone(), size });
        }
        Ok(copies)
    }

    /// CuTe's complement in the shape of `cotarget`. Each caller has its own view of holes.
    pub(super) fn disjoint_copies(&self, cotarget: &Self) -> Result<Self> {
        let mut axes = self.filtered_axes();
        axes.sort_by_key(|axis| axis.stride);

        let (mut gaps, mut span) = (Vec::new(), 1);
        for axis in axes {
            self.require_clearance(axis.stride, span)?;
            gaps.push(Axis { extent: axis.stride / span, stride: span });
            span = axis.span()?;
        }
        gaps.push(Axis { extent: count_spans(cotarget, span)?, stride: span });
        coalesced(gaps)
    }

    /// Checks that a nonzero stride steps over the `span` of the axes with smaller strides.
    pub(super) fn require_clearance(&self, stride: i64, span: i64) -> Result<()> {
        if stride < 0 {
            Err(Error::NegativeStride { layout: self.clone(), stride })
        } else if stride < span {
            Err(Error::NotInjective { layout: self.clone(), stride, span })
        } else {
            Ok(())
        }
    }
}

/// How many spans cover a shape. CuTe rounds up in each extent, not once in their product.
fn count_spans(cotarget: &Layout, mut span: i64) -> Result<i64> {
    let mut count = 1;
    for Axis { extent, .. } in cotarget.axes() {
        count = mul(count, ceil_div(extent, span))?;
        span = ceil_div(span, extent);
    }
    Ok(count)
}
