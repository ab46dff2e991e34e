//! Every way in which an operation can be refused.

use crate::{Coord, IntTuple, Layout, MAX_CELLS, MAX_DEPTH, MAX_LEAVES, MAX_TEXT_BYTES};

/// The result of an operation on layouts.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed precondition, an overflow, a limit that was passed, or text that does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Text is not in CuTe's notation, or describes something that cannot exist.
    #[error("at byte {position}: {cause}")]
    #[non_exhaustive]
    Parse {
        /// The bytes of text before the fault.
        position: usize,
        /// What is wrong there.
        cause: Box<Error>,
    },
    /// The cause of a [`Parse`](Self::Parse) error, when the notation itself is broken.
    #[error("expected {expected} but found {}", quoted(*.found))]
    #[non_exhaustive]
    Syntax {
        /// What could have come next.
        expected: String,
        /// What did, or `None` at the end of the text.
        found: Option<char>,
    },
    /// A tuple would nest deeper than [`MAX_DEPTH`].
    #[error("tuples nest deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    /// A tuple would hold more than [`MAX_LEAVES`].
    #[error("a tuple has more leaves than the limit of {MAX_LEAVES}")]
    TooManyLeaves,
    /// A drawing would have more than [`MAX_CELLS`].
    #[error("a drawing of {cells} cells is over the limit of {MAX_CELLS}")]
    #[non_exhaustive]
    TooManyCells {
        /// The layout's size.
        cells: i64,
    },
    /// An integer, a size or an offset is beyond `i64`.
    #[error("{expression} overflows a signed 64-bit integer")]
    #[non_exhaustive]
    Overflow {
        /// The number, or the arithmetic that leads to it.
        expression: String,
    },
    /// A shape has a zero or a negative number in it.
    #[error("an extent must be positive, not {extent}")]
    #[non_exhaustive]
    NonPositiveExtent {
        /// That number.
        extent: i64,
    },
    /// A stride, an order or a coordinate is not nested as its shape is.
    #[error("{other} is not nested like the shape {shape}")]
    #[non_exhaustive]
    Incongruent {
        /// The shape.
        shape: IntTuple,
        /// The stride, order or coordinate.
        other: Coord,
    },
    /// A coordinate is outside its shape.
    #[error("coordinate {index} is outside a mode of size {size}")]
    #[non_exhaustive]
    OutOfRange {
        /// The part of the coordinate that is outside.
        index: i64,
        /// The size of the mode that it indexes.
        size: i64,
    },
    /// An index, a tiler or a profile refers to a mode that is not there.
    #[error("{shape} has rank {}, so it has no mode {index}", .shape.rank())]
    #[non_exhaustive]
    NoSuchMode {
        /// The tuple, or the layout's shape.
        shape: IntTuple,
        /// The mode, counted from zero.
        index: usize,
    },
    /// A range of modes ends before it starts.
    #[error("the range of modes {start}..{end} is reversed")]
    #[non_exhaustive]
    ReversedRange {
        /// The first mode.
        start: usize,
        /// The mode after the last.
        end: usize,
    },
    /// An operation does not take a layout of this rank.
    #[error("{layout} has rank {}, but {requirement}", .layout.rank())]
    #[non_exhaustive]
    Rank {
        /// The layout.
        layout: Layout,
        /// What the operation needs.
        requirement: &'static str,
    },
    /// Two modes have the same place in an order, so they would overlap.
    #[error("the order {order} gives two modes the place {place}")]
    #[non_exhaustive]
    RepeatedOrder {
        /// The order.
        order: IntTuple,
        /// The number that it repeats.
        place: i64,
    },
    /// A divisibility condition fails.
    #[error("in {operation}, {divisor} must divide {dividend}")]
    #[non_exhaustive]
    Indivisible {
        /// The step that has the condition.
        operation: &'static str,
        /// The extent or stride that must be a multiple.
        dividend: i64,
        /// What it must be a multiple of.
        divisor: i64,
    },
    /// No layout with the inner one's modes equals a composition.
    #[error(
        "{outer} cannot be composed with {inner}, whose modes together carry from one mode of \
         the first into the next"
    )]
    #[non_exhaustive]
    Carry {
        /// The layout that is applied last.
        outer: Layout,
        /// The layout that is applied first.
        inner: Layout,
    },
    /// A complement or a left inverse needs each stride to clear the modes of smaller stride.
    #[error(
        "{layout} is not injective, or its modes interleave: the stride {stride} falls within a \
         mode that spans {span}"
    )]
    #[non_exhaustive]
    NotInjective {
        /// The layout.
        layout: Layout,
        /// The stride that is too small.
        stride: i64,
        /// The extent times the stride of the mode that it falls within.
        span: i64,
    },
    /// A complement or a left inverse needs strides that are not negative.
    #[error("{layout} has the negative stride {stride}, so it has no complement or left inverse")]
    #[non_exhaustive]
    NegativeStride {
        /// The layout.
        layout: Layout,
        /// The stride.
        stride: i64,
    },
    /// A layout's gaps are not whole multiples of the modes below them, and the rest is too little.
    #[error("copies of {layout} leave holes, so they cannot fill {size} offsets")]
    #[non_exhaustive]
    Holes {
        /// The layout.
        layout: Layout,
        /// The size of the cotarget.
        size: i64,
    },
    /// A swizzle's two fields overlap, or reach the sign bit.
    #[error("Sw<{bits},{base},{shift}> needs B >= 0, M >= 0, |S| >= B and B + M + |S| <= 63")]
    #[non_exhaustive]
    InvalidSwizzle {
        /// B.
        bits: i64,
        /// M.
        base: i64,
        /// S.
        shift: i64,
    },
    /// A swizzle cannot be recast from or to elements of this width.
    #[error("a swizzled element's width must be a power of two, not {bits} bits")]
    #[non_exhaustive]
    ElementWidth {
        /// The width.
        bits: i64,
    },
    /// The cause of a [`Parse`](Self::Parse) error, when the text is over [`MAX_TEXT_BYTES`].
    #[error("the text is longer than the limit of {MAX_TEXT_BYTES} bytes")]
    TooLong,
}

fn quoted(found: Option<char>) -> String {
    found.map_or_else(|| "the end of the text".to_owned(), |found| format!("{found:?}"))
}
