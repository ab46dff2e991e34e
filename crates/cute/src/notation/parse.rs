//! The grammar.

use std::str::FromStr;

use super::cursor::Cursor;
use crate::coord::Index;
use crate::tiler::Tile;
use crate::tree::{Leaf, Tree};
use crate::{Coord, Error, IntTuple, Layout, Result, Swizzle, SwizzledLayout, Tiler, make_layout};

const PARENTHESES: [&str; 2] = ["(", ")"];
/// CuTe's documentation writes a tiler in these.
const ANGLE_BRACKETS: [&str; 2] = ["<", ">"];

macro_rules! from_str {
    ($($Type:ty: $rule:expr,)*) => {$(
        /// Reads CuTe's notation. Every error is an [`Error::Parse`].
        impl FromStr for $Type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Cursor::parse(text, $rule)
            }
        }
    )*};
}

from_str! {
    IntTuple: int_tuple,
    Coord: |cursor| nested(cursor, 0, index).map(Coord),
    Layout: layout,
    Tiler: |cursor| tiler(cursor, 0).map(Tiler),
    Swizzle: swizzle,
    SwizzledLayout: swizzled_layout,
}

fn nested<T: Leaf>(
    cursor: &mut Cursor,
    depth: usize,
    leaf: fn(&mut Cursor) -> Result<T>,
) -> Result<Tree<T>> {
    match cursor.tuple(PARENTHESES, depth, |cursor| nested(cursor, depth + 1, leaf))? {
        Some(tuple) => Ok(tuple),
        None => leaf(cursor).map(Tree::Leaf),
    }
}

fn int_tuple(cursor: &mut Cursor) -> Result<IntTuple> {
    nested(cursor, 0, |cursor| cursor.integer()).map(IntTuple)
}

fn index(cursor: &mut Cursor) -> Result<Index> {
    if cursor.eat_underscore() { Ok(Index::All) } else { cursor.integer().map(Index::At) }
}

fn layout(cursor: &mut Cursor) -> Result<Layout> {
    let start = *cursor;
    let shape = int_tuple(cursor)?;
    cursor.expect(":")?;
    make_layout(shape, int_tuple(cursor)?).map_err(|cause| start.locate(cause))
}

/// Only the colon after it tells a layout's shape from a tuple of tilers.
fn is_at_layout(mut ahead: Cursor) -> bool {
    int_tuple(&mut ahead).is_ok() && ahead.eat(":")
}

fn tiler(cursor: &mut Cursor, depth: usize) -> Result<Tree<Tile>> {
    if is_at_layout(*cursor) {
        return layout(cursor).map(Tile::Layout).map(Tree::Leaf);
    }
    for brackets in [PARENTHESES, ANGLE_BRACKETS] {
        if let Some(tuple) = cursor.tuple(brackets, depth, |cursor| tiler(cursor, depth + 1))? {
            return Ok(tuple);
        }
    }
    let start = *cursor;
    Ok(Tree::Leaf(match index(cursor)? {
        Index::At(extent) => Tile::extent(extent).map_err(|cause| start.locate(cause))?,
        Index::All => Tile::All,
    }))
}

fn swizzle(cursor: &mut Cursor) -> Result<Swizzle> {
    let start = *cursor;
    cursor.expect("Sw")?;
    let mut after = |token| cursor.expect(token).and_then(|()| cursor.integer());
    let (bits, base, shift) = (after("<")?, after(",")?, after(",")?);
    cursor.expect(">")?;
    Swizzle::checked(bits, base, shift).map_err(|cause| start.locate(cause))
}

fn swizzled_layout(cursor: &mut Cursor) -> Result<SwizzledLayout> {
    if is_at_layout(*cursor) {
        return layout(cursor).map(SwizzledLayout::from);
    }
    let (mut swizzle, mut offset) = (swizzle(cursor)?, 0);
    cursor.expect("o")?;
    let middle = *cursor;
    let locate = |cause| middle.locate(cause);
    if cursor.eat("smem_ptr") {
        let bits = pointer_bits(cursor).map_err(locate)?;
        swizzle = swizzle.recast(u8::BITS, bits).map_err(locate)?;
        cursor.expect("o")?;
    } else if let Some(explicit) = offset_term(cursor) {
        offset = explicit;
    }
    SwizzledLayout::new(swizzle, layout(cursor)?).with_offset(offset).map_err(locate)
}

/// Reads the `[16b](unset)` of a pointer that has no address yet.
fn pointer_bits(cursor: &mut Cursor) -> Result<u32> {
    cursor.expect("[")?;
    let bits = cursor.integer()?;
    ["b", "]", "(", "unset", ")"].into_iter().try_for_each(|token| cursor.expect(token))?;
    bits.try_into().map_err(|_| Error::ElementWidth { bits })
}

/// Reads `_0 o`, if it is there.
fn offset_term(cursor: &mut Cursor) -> Option<i64> {
    let mut ahead = *cursor;
    let offset = ahead.integer().ok().filter(|_| ahead.eat("o"))?;
    *cursor = ahead;
    Some(offset)
}
