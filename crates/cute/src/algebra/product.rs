//! Repeating a layout.

use super::by_mode::Grouping;
use crate::arithmetic::{exact_div, mul};
use crate::tree::Tree;
use crate::{Error, Layout, Result, ToIntTuple, ToTiler, layout_left, make_ordered_layout};

impl Layout {
    /// Two modes: this layout, and the starts of its copies, which the tiler arranges.
    ///
    /// Copies to which the tiler gives different offsets are disjoint. A tuple multiplies mode by
    /// mode, each with no regard to the others, so `(M,N,L)` becomes `((M,TileM),(N,TileN),L)`.
    ///
    /// ```
    /// let block = cutlass_rs_cute::make_layout((2, 2), (4, 1))?;
    /// assert_eq!(block.logical_product(6)?.to_string(), "((2,2),(2,3)):((4,1),(2,8))");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for this layout's [`complement_in`](Self::complement_in), though holes are refused only
    /// if copies would collide, and as for [`composition`](Self::composition).
    pub fn logical_product(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Logical, product)
    }

    /// A [`logical_product`](Self::logical_product) grouped as `((M,N),(TileM,TileN,L))`.
    ///
    /// # Errors
    /// As for that, or if a mode under `..` is not already a pair.
    pub fn zipped_product(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Zipped, product)
    }

    /// A [`logical_product`](Self::logical_product) grouped as `((M,N),TileM,TileN,L)`.
    ///
    /// # Errors
    /// As for [`zipped_product`](Self::zipped_product).
    pub fn tiled_product(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Tiled, product)
    }

    /// A [`logical_product`](Self::logical_product) grouped as `(M,N,TileM,TileN,L)`.
    ///
    /// # Errors
    /// As for [`zipped_product`](Self::zipped_product).
    pub fn flat_product(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Flat, product)
    }

    /// Copies of this whole layout, side by side: `((M,TileM),(N,TileN))`.
    ///
    /// # Errors
    /// As for [`logical_product`](Self::logical_product).
    pub fn blocked_product(&self, tiler: &Self) -> Result<Self> {
        let [block, starts] = product_at_equal_rank(self, tiler)?;
        zip(&block, &starts)
    }

    /// Copies of this whole layout, interleaved: `((TileM,M),(TileN,N))`.
    ///
    /// # Errors
    /// As for [`logical_product`](Self::logical_product).
    pub fn raked_product(&self, tiler: &Self) -> Result<Self> {
        let [block, starts] = product_at_equal_rank(self, tiler)?;
        zip(&starts, &block)
    }

    /// The [`blocked_product`](Self::blocked_product) whose modes have the sizes of `shape`'s.
    /// The copies are in column-major order.
    ///
    /// # Errors
    /// As for that, or if `shape` has a lower rank, or a mode's size is not a multiple of this
    /// layout's.
    pub fn tile_to_shape(&self, shape: impl ToIntTuple) -> Result<Self> {
        self.tile_to_shape_ordered(shape, 0)
    }

    /// A [`tile_to_shape`](Self::tile_to_shape) that repeats first along the mode with the lowest
    /// number in `order`.
    ///
    /// ```
    /// let block = cutlass_rs_cute::layout_right((2, 2))?;
    /// let tiled = block.tile_to_shape_ordered((4, 6), (2, 1))?;
    /// assert_eq!(tiled.to_string(), "((2,2),(2,3)):((2,12),(1,4))");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for that, and for [`make_ordered_layout`].
    pub fn tile_to_shape_ordered(
        &self,
        shape: impl ToIntTuple,
        order: impl ToIntTuple,
    ) -> Result<Self> {
        let target = layout_left(shape)?;
        let block = self.padded(target.rank())?;
        let counts = (block.modes().enumerate())
            .map(|(index, mode)| {
                exact_div(target.mode(index)?.size(), mode.size(), "tile_to_shape")
            })
            .collect::<Result<Vec<_>>>()?;
        block.blocked_product(&make_ordered_layout(counts, order)?)
    }
}

fn product(block: &Layout, tiler: &Layout) -> Result<[Layout; 2]> {
    let size = mul(block.size(), tiler.cosize())?;
    let copies = block.disjoint_copies(&layout_left(size)?)?;
    // Holes, as in a padded block, make the copies too few, and composition extends their last
    // mode. That is safe only if it already steps over the whole block.
    if copies.size() < tiler.cosize() && copies.cosize() <= block.cosize() {
        return Err(Error::Holes { layout: block.clone(), size });
    }
    Ok([block.clone(), copies.compose(tiler)?])
}

fn product_at_equal_rank(block: &Layout, tiler: &Layout) -> Result<[Layout; 2]> {
    product(&block.padded(tiler.rank())?, &tiler.padded(block.rank())?)
}

/// Pairs the modes of two layouts. Where either came from an integer shape, each is one mode.
fn zip(first: &Layout, second: &Layout) -> Result<Layout> {
    match (&first.0, &second.0) {
        (Tree::Tuple(a), Tree::Tuple(b)) if a.len() == b.len() => {
            let pairs = first.modes().zip(second.modes());
            Layout::try_concat(pairs.map(|(a, b)| Layout::concat([a, b])))
        }
        _ => Layout::concat([Layout::concat([first, second])?]),
    }
}
