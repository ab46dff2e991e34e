//! Writing tuples, coordinates and tilers with Rust's own integers, tuples and arrays.
//!
//! These are not `From`, because a conversion can pass a limit.

use std::ops::RangeFull;

use crate::arithmetic::to_i64;
use crate::coord::Index;
use crate::tiler::Tile;
use crate::tree::Tree;
use crate::{Coord, IntTuple, Layout, Result, Tiler};

/// What can stand for an [`IntTuple`]: integers, in tuples, arrays, slices and vectors. Your own
/// types can implement it, and the two traits like it.
pub trait ToIntTuple {
    /// Converts it.
    ///
    /// # Errors
    /// If an integer is beyond `i64`, or the tuple is beyond a limit.
    fn to_int_tuple(&self) -> Result<IntTuple>;
}

/// What can stand for a [`Coord`]: as for [`ToIntTuple`], with `..` for CuTe's `_`.
pub trait ToCoord {
    /// Converts it.
    ///
    /// # Errors
    /// As for [`ToIntTuple`].
    fn to_coord(&self) -> Result<Coord>;
}

/// What can stand for a [`Tiler`]: as for [`ToIntTuple`], with layouts, and `..` for CuTe's `_`.
pub trait ToTiler {
    /// Converts it.
    ///
    /// # Errors
    /// As for [`ToIntTuple`], or if an integer is not positive.
    fn to_tiler(&self) -> Result<Tiler>;
}

impl ToCoord for IntTuple {
    fn to_coord(&self) -> Result<Coord> {
        Ok(Coord::from(self))
    }
}

impl ToCoord for RangeFull {
    fn to_coord(&self) -> Result<Coord> {
        Ok(Coord(Tree::Leaf(Index::All)))
    }
}

impl ToTiler for IntTuple {
    fn to_tiler(&self) -> Result<Tiler> {
        self.0.graft(&mut |&extent| Tile::extent(extent).map(Tree::Leaf)).map(Tiler)
    }
}

impl ToTiler for Layout {
    fn to_tiler(&self) -> Result<Tiler> {
        Ok(Tiler(Tree::Leaf(Tile::Layout(self.clone()))))
    }
}

impl ToTiler for RangeFull {
    fn to_tiler(&self) -> Result<Tiler> {
        Ok(Tiler(Tree::Leaf(Tile::All)))
    }
}

macro_rules! convert_integers {
    ($Trait:ident::$convert:ident -> $Target:ident: $($Integer:ty)*) => {$(
        impl $Trait for $Integer {
            fn $convert(&self) -> Result<$Target> {
                IntTuple(Tree::Leaf(to_i64(*self)?)).$convert()
            }
        }
    )*};
}

/// Implements a trait for a tuple of these fields, and for each shorter one.
macro_rules! convert_tuples {
    ($Trait:ident::$convert:ident -> $Target:ident:) => {};
    ($Trait:ident::$convert:ident -> $Target:ident: $first:ident $First:ident $($rest:ident $Rest:ident)*) => {
        impl<$First: $Trait, $($Rest: $Trait),*> $Trait for ($First, $($Rest),*) {
            fn $convert(&self) -> Result<$Target> {
                let ($first, $($rest),*) = self;
                [$first as &dyn $Trait, $($rest),*].$convert()
            }
        }
        convert_tuples!($Trait::$convert -> $Target: $($rest $Rest)*);
    };
}

macro_rules! convert {
    ($Trait:ident::$convert:ident -> $Target:ident) => {
        impl $Trait for $Target {
            fn $convert(&self) -> Result<$Target> {
                Ok(self.clone())
            }
        }

        impl<T: $Trait + ?Sized> $Trait for &T {
            fn $convert(&self) -> Result<$Target> {
                T::$convert(self)
            }
        }

        impl<T: $Trait> $Trait for [T] {
            fn $convert(&self) -> Result<$Target> {
                Tree::try_tuple(self.iter().map(|mode| Ok(mode.$convert()?.0))).map($Target)
            }
        }

        impl<T: $Trait, const N: usize> $Trait for [T; N] {
            fn $convert(&self) -> Result<$Target> {
                self.as_slice().$convert()
            }
        }

        impl<T: $Trait> $Trait for Vec<T> {
            fn $convert(&self) -> Result<$Target> {
                self.as_slice().$convert()
            }
        }

        convert_integers!($Trait::$convert -> $Target: i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
        convert_tuples!($Trait::$convert -> $Target: a A b B c C d D e E f F g G h H);
    };
}

convert!(ToIntTuple::to_int_tuple -> IntTuple);
convert!(ToCoord::to_coord -> Coord);
convert!(ToTiler::to_tiler -> Tiler);
