//! CuTe's layouts, their algebra and swizzles, as plain data and pure functions.
//!
//! A [`Layout`] maps coordinates to offsets. Its operations have CuTe's names, and give what CuTe
//! gives for static integers. Each one either keeps its law or returns an [`Error`]. Use this crate
//! through `cutlass_rs::cute`.
//!
//! ```
//! use cutlass_rs_cute::{Layout, make_layout};
//!
//! let matrix = make_layout((8, 24), (24, 1))?;
//! assert_eq!(matrix.crd2idx((2, 5))?, 53);
//!
//! let tiles = matrix.zipped_divide((4, 8))?;
//! assert_eq!(tiles, "((_4,_8),(_2,_3)):((_24,_1),(_96,_8))".parse::<Layout>()?);
//!
//! let (tile, offset) = tiles.slice_and_offset((.., (1, 2)))?;
//! assert_eq!((tile.to_string().as_str(), offset), ("((4,8)):((24,1))", 112));
//! # Ok::<(), cutlass_rs_cute::Error>(())
//! ```

#![forbid(unsafe_code)]

mod algebra;
mod arithmetic;
mod construct;
mod convert;
mod coord;
mod draw;
mod error;
mod int_tuple;
mod layout;
mod notation;
mod swizzle;
mod swizzled;
mod tiler;
mod tree;

pub use construct::{layout_left, layout_right, make_layout, make_ordered_layout};
pub use convert::{ToCoord, ToIntTuple, ToTiler};
pub use coord::Coord;
pub use draw::{Drawing, MAX_CELLS};
pub use error::{Error, Result};
pub use int_tuple::IntTuple;
pub use layout::Layout;
pub use notation::MAX_TEXT_BYTES;
pub use swizzle::Swizzle;
pub use swizzled::SwizzledLayout;
pub use tiler::Tiler;
pub use tree::{MAX_DEPTH, MAX_LEAVES};
