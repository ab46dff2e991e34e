//! Composition.
//!
//! The outer layout reads its argument as a number whose digits have its extents as their bases.
//! Each axis of the inner layout is cut into pieces that each move one digit. The pieces add up to
//! the composition as long as no digit carries into the next.

use super::by_mode::Surplus;
use super::coalesce::{flat, merge};
use crate::arithmetic::{abs, ceil_div, exact_div, mul};
use crate::layout::Axis;
use crate::tiler::Tile;
use crate::tree::Tree;
use crate::{Error, Layout, Result, ToTiler, make_layout};

const STRIDE_CONDITION: &str = "composition's stride condition";
const SHAPE_CONDITION: &str = "composition's shape condition";

impl Layout {
    /// The layout `R` with `R(c) = self(tiler(c))` for each coordinate `c` of the tiler.
    ///
    /// A tuple composes mode by mode, and drops the modes beyond its end. As in CuTe, the tiler can
    /// reach outside this layout: the last extent has no bound, and `self(-i)` is `-self(i)`.
    ///
    /// ```
    /// use cutlass_rs_cute::make_layout;
    ///
    /// let outer = make_layout((6, 2), (8, 2))?;
    /// let inner = make_layout((4, 3), (3, 1))?;
    /// assert_eq!(outer.composition(&inner)?.to_string(), "((2,2),3):((24,2),8)");
    /// assert_eq!(outer.composition((3, ..))?.to_string(), "(3,2):(8,2)");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a divisibility condition fails, if the tiler's modes together carry from one mode of this
    /// layout into the next, or if a tuple is longer than the rank that it applies to.
    pub fn composition(&self, tiler: impl ToTiler) -> Result<Self> {
        self.by_mode(&tiler.to_tiler()?.0, Surplus::Drop, &|mode, tile| match tile {
            Tile::Layout(inner) => mode.compose(inner),
            Tile::Extent(extent) => mode.compose(&make_layout(extent, 1)?),
            Tile::All => Ok(mode.clone()),
        })
    }

    pub(super) fn compose(&self, inner: &Self) -> Result<Self> {
        let mut digits = Digits::of(self);
        let composed = inner.0.graft(&mut |&axis| digits.cut(axis))?;
        let axes = inner.filtered_axes();
        let goes_both_ways = axes.iter().any(|a| a.stride < 0) && axes.iter().any(|a| a.stride > 0);
        // A step back in one digit would borrow from a step forward in another.
        if digits.carries() || (goes_both_ways && digits.moved() > 1) {
            return Err(Error::Carry { outer: self.clone(), inner: inner.clone() });
        }
        Self::checked(composed)
    }
}

/// The outer layout's coalesced axes, and how far the pieces that were cut so far move each.
struct Digits {
    bounded: Vec<Digit>,
    unbounded_stride: i64,
    unbounded_moves: bool,
}

struct Digit {
    axis: Axis,
    reach: i64,
}

impl Digits {
    fn of(outer: &Layout) -> Self {
        let last = outer.axes().pop().unwrap_or(Axis::UNIT);
        let mut axes = merge(outer.axes());
        // A last extent of 1 coalesces away, but its stride still says how the layout goes on.
        let absorbs_last = |axis: &mut Axis| last.extent > 1 || axis.span() == Ok(last.stride);
        let unbounded = axes.pop_if(absorbs_last).unwrap_or(last);
        let bounded = axes.into_iter().map(|axis| Digit { axis, reach: 0 }).collect();
        Self { bounded, unbounded_stride: unbounded.stride, unbounded_moves: false }
    }

    /// The composition with one axis.
    fn cut(&mut self, inner: Axis) -> Result<Tree<Axis>> {
        if inner.stride == 0 {
            return Ok(Tree::Leaf(inner));
        }
        let sign = inner.stride.signum();
        let (mut remaining, mut step) = (inner.extent, abs(inner.stride)?);
        let mut pieces = Vec::new();
        for Digit { axis, reach } in &mut self.bounded {
            if step >= axis.extent {
                step = exact_div(step, axis.extent, STRIDE_CONDITION)?;
                continue;
            }
            if remaining > 1 {
                // Steps that go on into the next digit must leave this one at zero.
                let extent = if remaining <= ceil_div(axis.extent, step) {
                    remaining
                } else {
                    exact_div(axis.extent, step, STRIDE_CONDITION)?
                };
                remaining = exact_div(remaining, extent, SHAPE_CONDITION)?;
                *reach += (extent - 1) * step;
                pieces.push(Axis { extent, stride: mul(sign * step, axis.stride)? });
            }
            step = 1;
        }
        self.unbounded_moves |= remaining > 1;
        if remaining > 1 || pieces.is_empty() {
            let stride = mul(sign * step, self.unbounded_stride)?;
            pieces.push(Axis { extent: remaining, stride });
        }
        Ok(flat(pieces))
    }

    fn carries(&self) -> bool {
        self.bounded.iter().any(|digit| digit.reach >= digit.axis.extent)
    }

    fn moved(&self) -> usize {
        let bounded = self.bounded.iter().filter(|digit| digit.reach > 0).count();
        bounded + usize::from(self.unbounded_moves)
    }
}
