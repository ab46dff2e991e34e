//! The right-hand side of a composition, a divide or a product.

use crate::arithmetic::positive;
use crate::tree::{Leaf, Tree};
use crate::{Layout, Result, ToTiler};

/// A layout that applies to a whole layout, or a tuple of tilers that apply to its modes in turn.
///
/// An integer `n` stands for `n:1`, so a shape is a tiler. `_`, which Rust code writes as `..`,
/// leaves a mode as it is.
///
/// ```
/// use cutlass_rs_cute::{Tiler, make_layout};
///
/// let tiler = Tiler::new((make_layout(3, 4)?, 8, ..))?;
/// assert_eq!(tiler.to_string(), "(3:4,8,_)");
/// assert_eq!(tiler, "<3:4, 8, _>".parse()?);
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "make_tile")]
pub struct Tiler(pub(crate) Tree<Tile>);

impl Tiler {
    /// Converts a layout, an integer or `..`, or Rust's tuples, arrays and slices of them.
    ///
    /// # Errors
    /// If an integer is not a positive `i64`, or the tuple is beyond a limit.
    pub fn new(value: impl ToTiler) -> Result<Self> {
        value.to_tiler()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Tile {
    Layout(Layout),
    /// Not yet a layout, because CuTe reads 1 as `1:1` in a composition and as `1:0` elsewhere.
    Extent(i64),
    All,
}

impl Leaf for Tile {
    fn leaf_count(&self) -> usize {
        match self {
            Self::Layout(layout) => layout.0.leaf_count(),
            Self::Extent(_) | Self::All => 1,
        }
    }
}

impl Tile {
    pub(crate) fn extent(extent: i64) -> Result<Self> {
        positive(extent).map(Self::Extent)
    }
}
