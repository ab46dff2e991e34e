//! Making a layout from a shape.

use crate::layout::Axis;
use crate::tree::Tree;
use crate::{Coord, Error, IntTuple, Layout, Result, ToIntTuple};

/// The layout with this shape and stride.
///
/// ```
/// let layout = cutlass_rs_cute::make_layout((2, (2, 2)), (4, (2, 1)))?;
/// assert_eq!(layout.to_string(), "(2,(2,2)):(4,(2,1))");
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
///
/// # Errors
/// If the two do not nest alike, an extent is not positive, or the size or cosize overflows.
pub fn make_layout(shape: impl ToIntTuple, stride: impl ToIntTuple) -> Result<Layout> {
    let (shape, stride) = (shape.to_int_tuple()?, stride.to_int_tuple()?);
    let axes = shape.0.align(&stride.0, &|part, &stride| match *part {
        Tree::Leaf(extent) => Some(Axis { extent, stride }),
        Tree::Tuple(_) => None,
    });
    Layout::checked(axes.ok_or_else(|| Error::Incongruent { shape, other: Coord::from(&stride) })?)
}

/// The compact layout whose first extent has stride 1: column-major, and CuTe's default.
///
/// # Errors
/// If an extent is not positive, or the size overflows.
#[doc(alias = "LayoutLeft")]
pub fn layout_left(shape: impl ToIntTuple) -> Result<Layout> {
    make_ordered_layout(shape, 0)
}

/// The compact layout whose last extent has stride 1: row-major.
///
/// # Errors
/// As for [`layout_left`].
#[doc(alias = "LayoutRight")]
pub fn layout_right(shape: impl ToIntTuple) -> Result<Layout> {
    let shape = shape.to_int_tuple()?;
    let mut place = 0;
    let descending = shape.0.map(&mut |_| {
        place -= 1;
        place
    });
    make_ordered_layout(shape, IntTuple(descending))
}

/// The compact layout whose strides increase as the numbers in `order` do.
///
/// One number can stand for a whole nested mode, which is then column-major.
///
/// ```
/// let layout = cutlass_rs_cute::make_ordered_layout((2, (3, 4), 5), (2, 0, 1))?;
/// assert_eq!(layout.to_string(), "(2,(3,4),5):(60,(1,3),12)");
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
///
/// # Errors
/// As for [`layout_left`], or if `order` does not nest as the shape does, or gives two modes of
/// more than one element the same number.
pub fn make_ordered_layout(shape: impl ToIntTuple, order: impl ToIntTuple) -> Result<Layout> {
    let (shape, order) = (shape.to_int_tuple()?, order.to_int_tuple()?);
    // No stride below exceeds the size, so this one check covers them all.
    Layout::checked(shape.0.map(&mut |&extent| Axis { extent, stride: 0 }))?;

    let Some(parts) = shape.0.align(&order.0, &|part, &place| Some((part, place))) else {
        return Err(Error::Incongruent { shape, other: Coord::from(&order) });
    };
    let sizes = parts.map(&mut |&(part, place)| (part.leaves().iter().product::<i64>(), place));
    let sizes: Vec<_> = sizes.leaves().into_iter().filter(|&(size, _)| size > 1).collect();

    let axes = parts.graft(&mut |&(part, place)| {
        if sizes.iter().filter(|&&(_, other)| other == place).count() > 1 {
            return Err(Error::RepeatedOrder { order: order.clone(), place });
        }
        let earlier = sizes.iter().filter(|&&(_, other)| other < place);
        let mut stride = earlier.map(|&(size, _)| size).product();
        Ok(part.map(&mut |&extent| {
            let axis = Axis::compact(extent, stride);
            stride *= extent;
            axis
        }))
    });
    axes.map(Layout)
}
