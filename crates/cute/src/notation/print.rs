//! Printing. `Debug` is the same notation, which is easier to read than the tree behind it.

use std::fmt::{self, Debug, Display, Formatter};

use crate::coord::Index;
use crate::tiler::Tile;
use crate::{Coord, IntTuple, Layout, Swizzle, SwizzledLayout, Tiler};

impl Display for IntTuple {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Display for Coord {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Display for Index {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(index) => write!(f, "{index}"),
            Self::All => f.write_str("_"),
        }
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.shape(), self.stride())
    }
}

impl Display for Tiler {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Display for Tile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Layout(layout) => write!(f, "{layout}"),
            Self::Extent(extent) => write!(f, "{extent}"),
            Self::All => f.write_str("_"),
        }
    }
}

impl Display for Swizzle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Sw<{},{},{}>", self.bits(), self.base(), self.shift())
    }
}

impl Display for SwizzledLayout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} o _{} o {}", self.swizzle(), self.offset(), self.layout())
    }
}

macro_rules! debug_as_display {
    ($($Type:ty),*) => {$(
        impl Debug for $Type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                Display::fmt(self, f)
            }
        }
    )*};
}

debug_as_display!(IntTuple, Coord, Layout, Tiler, Swizzle, SwizzledLayout);
