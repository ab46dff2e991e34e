//! A layout followed by a swizzle.

use crate::arithmetic::add;
use crate::{Layout, Result, Swizzle, ToCoord, ToIntTuple, ToTiler};

/// The function `swizzle(offset + layout(c))`, which CuTe prints as `Sw<3,3,3> o _0 o (8,64):(64,1)`.
///
/// The swizzle acts on offsets in elements. Text can also have `smem_ptr[16b](unset)` as its middle
/// term. That swizzle acts on bytes, and parsing [recasts](Swizzle::recast) it. CuTe leaves out
/// a swizzle that has no bits, so a plain layout parses too, with [`Swizzle::IDENTITY`].
///
/// ```
/// use cutlass_rs_cute::SwizzledLayout;
///
/// let atom: SwizzledLayout = "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)".parse()?;
/// assert_eq!(atom.to_string(), "Sw<3,3,3> o _0 o (8,64):(64,1)");
/// assert_eq!(atom.tile_to_shape((128, 64))?.crd2idx((9, 0))?, 9 * 64 + 8);
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "ComposedLayout")]
pub struct SwizzledLayout {
    swizzle: Swizzle,
    offset: i64,
    layout: Layout,
}

impl From<Layout> for SwizzledLayout {
    fn from(layout: Layout) -> Self {
        Self::new(Swizzle::IDENTITY, layout)
    }
}

impl SwizzledLayout {
    /// CuTe's `composition(swizzle, layout)`, whose offset is 0.
    pub fn new(swizzle: Swizzle, layout: Layout) -> Self {
        Self { swizzle, offset: 0, layout }
    }

    /// The same swizzle and layout, with another offset between them.
    ///
    /// # Errors
    /// If adding it to an offset of the layout overflows.
    pub fn with_offset(self, offset: i64) -> Result<Self> {
        let (mut lowest, mut highest) = (offset, offset);
        for axis in self.layout.axes() {
            let end = if axis.stride < 0 { &mut lowest } else { &mut highest };
            *end = add(*end, (axis.extent - 1) * axis.stride)?;
        }
        Ok(Self { offset, ..self })
    }

    /// The swizzle, on offsets in elements.
    pub fn swizzle(&self) -> Swizzle {
        self.swizzle
    }

    /// What is added before the swizzle.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The layout before the swizzle, which has the shape, the size and the rank.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The swizzled offset of a coordinate.
    ///
    /// # Errors
    /// As for [`Layout::crd2idx`].
    pub fn crd2idx(&self, coord: impl ToIntTuple) -> Result<i64> {
        Ok(self.swizzle.apply(self.offset + self.layout.crd2idx(coord)?))
    }

    /// The swizzled offsets of the coordinates `0..size`.
    pub fn offsets(&self) -> impl Iterator<Item = i64> + use<> {
        let Self { swizzle, offset, .. } = *self;
        self.layout.offsets().map(move |unswizzled| swizzle.apply(offset + unswizzled))
    }

    /// A [`Layout::slice`]. Its start joins the offset, since it too must pass through the swizzle.
    ///
    /// # Errors
    /// As for that.
    pub fn slice(&self, coord: impl ToCoord) -> Result<Self> {
        let (layout, start) = self.layout.slice_and_offset(coord)?;
        Ok(Self { layout, offset: self.offset + start, ..*self })
    }

    /// Applies an operation beneath the swizzle, as CuTe does for its divides and products.
    ///
    /// ```
    /// let atom: cutlass_rs_cute::SwizzledLayout = "Sw<2,0,2> o _0 o (4,4):(4,1)".parse()?;
    /// let tiles = atom.map_layout(|layout| layout.zipped_divide((2, 2)))?;
    /// assert_eq!(tiles.crd2idx(((1, 0), (1, 1)))?, atom.crd2idx((3, 2))?);
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the operation fails, or as for [`with_offset`](Self::with_offset).
    pub fn map_layout(&self, operation: impl FnOnce(&Layout) -> Result<Layout>) -> Result<Self> {
        Self::new(self.swizzle, operation(&self.layout)?).with_offset(self.offset)
    }

    /// A [`Layout::composition`] beneath the swizzle.
    ///
    /// # Errors
    /// As for that.
    pub fn composition(&self, tiler: impl ToTiler) -> Result<Self> {
        self.map_layout(|layout| layout.composition(tiler))
    }

    /// A [`Layout::tile_to_shape`] beneath the swizzle.
    ///
    /// # Errors
    /// As for that.
    pub fn tile_to_shape(&self, shape: impl ToIntTuple) -> Result<Self> {
        self.map_layout(|layout| layout.tile_to_shape(shape))
    }

    /// A [`Layout::tile_to_shape_ordered`] beneath the swizzle.
    ///
    /// # Errors
    /// As for that.
    pub fn tile_to_shape_ordered(
        &self,
        shape: impl ToIntTuple,
        order: impl ToIntTuple,
    ) -> Result<Self> {
        self.map_layout(|layout| layout.tile_to_shape_ordered(shape, order))
    }
}
