//! Splitting a layout into tiles.

use super::by_mode::Grouping;
use crate::{Error, Layout, Result, ToTiler};

impl Layout {
    /// Splits this layout into two modes: the elements that the tiler picks, and the tiles.
    ///
    /// A tuple divides mode by mode, so `(M,N,L)` becomes `((TileM,RestM),(TileN,RestN),L)`. The
    /// result has every offset of this layout. A last tile that does not fit runs past the end.
    ///
    /// ```
    /// let layout = cutlass_rs_cute::layout_left((8, 6, 5))?;
    /// let shape = |divided: cutlass_rs_cute::Layout| divided.shape().to_string();
    /// assert_eq!(shape(layout.logical_divide((4, 2))?), "((4,2),(2,3),5)");
    /// assert_eq!(shape(layout.zipped_divide((4, 2))?), "((4,2),(2,3,5))");
    /// assert_eq!(shape(layout.tiled_divide((4, 2))?), "((4,2),2,3,5)");
    /// assert_eq!(shape(layout.flat_divide((4, 2))?), "(4,2,2,3,5)");
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for the tiler's [`complement_in`](Self::complement_in) and for
    /// [`composition`](Self::composition), or if the tiles leave any hole between them.
    pub fn logical_divide(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Logical, divide)
    }

    /// A [`logical_divide`](Self::logical_divide) grouped as `((TileM,TileN),(RestM,RestN,L))`.
    ///
    /// # Errors
    /// As for that, or if a mode under `..` is not already a pair.
    pub fn zipped_divide(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Zipped, divide)
    }

    /// A [`logical_divide`](Self::logical_divide) grouped as `((TileM,TileN),RestM,RestN,L)`.
    ///
    /// # Errors
    /// As for [`zipped_divide`](Self::zipped_divide).
    pub fn tiled_divide(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Tiled, divide)
    }

    /// A [`logical_divide`](Self::logical_divide) grouped as `(TileM,TileN,RestM,RestN,L)`.
    ///
    /// # Errors
    /// As for [`zipped_divide`](Self::zipped_divide).
    pub fn flat_divide(&self, tiler: impl ToTiler) -> Result<Self> {
        self.pair_by_mode(&tiler.to_tiler()?, Grouping::Flat, divide)
    }
}

fn divide(layout: &Layout, tile: &Layout) -> Result<[Layout; 2]> {
    let rest = tile.disjoint_copies(&layout.coalesce())?;
    let tiling = Layout::concat([tile, &rest])?;
    if tiling.filter().size() != tiling.cosize() {
        return Err(Error::Holes { layout: tile.clone(), size: layout.size() });
    }
    // Composed as one, since a tile and its start can carry together when neither does alone.
    let divided = layout.compose(&tiling)?;
    Ok([divided.mode(0)?, divided.mode(1)?])
}
