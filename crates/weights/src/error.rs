//! Why a checkpoint, or a slice of one, is refused.

use std::ops::Range;

use crate::tensor::MAX_EXTENT;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A damaged or unsupported checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("tensor `{tensor}`: {cause}")]
#[non_exhaustive]
pub struct Error {
    /// The tensor's name. If the fault is in the configuration, this names the tensor of codes.
    pub tensor: String,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a tensor.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Cause {
    /// The source does not store this tensor in that element type.
    #[error("its type is {has}, and must be {needs}")]
    Dtype { has: String, needs: String },
    /// The shape does not suit the source, or the layer's other tensors.
    #[error("its shape is {has:?}, and must be {needs}")]
    Shape { has: Vec<usize>, needs: String },
    /// There are too few or too many bytes.
    #[error("it has {has} bytes, and its shape and type need {needs}")]
    Length { has: usize, needs: u64 },
    /// A size is zero, negative or over the limit.
    #[error("it has {has} {what}, and must have 1 to {MAX_EXTENT}")]
    Size { what: &'static str, has: i128 },
    /// A key of the configuration has a value that this crate does not read.
    #[error("`{key}` is {has}, and must be {needs}")]
    Unsupported { key: &'static str, has: String, needs: &'static str },
    /// The configuration calls for a tensor that was not given.
    #[error("it is not symmetric, and has no `weight_zero_point`")]
    MissingZeros,
    /// `g_idx` names a group that has no scales.
    #[error("column {column} is in group {group}, and there are {groups} groups")]
    GroupOutOfRange { column: usize, group: i64, groups: usize },
    /// `g_idx` gives a group too many columns or too few.
    #[error("group {group} has {has} columns, and must have {needs}")]
    UnequalGroups { group: usize, has: u64, needs: u64 },
    /// A scale is infinite or NaN.
    #[error("the scale at byte {offset} is not finite")]
    ScaleNotFinite { offset: usize },
    /// A scale that divides is zero.
    #[error("it divides the other scales, and is zero")]
    ZeroDivisor,
}

/// A slice that cannot be taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum SliceError {
    /// The range is reversed, or passes the end.
    #[error("{what} {range:?} are not within 0..{has}")]
    OutOfRange { what: &'static str, range: Range<usize>, has: usize },
    /// The first column is inside a group.
    #[error("column {start} does not start a group of {group_size}")]
    InsideGroup { start: usize, group_size: usize },
    /// Act-order scatters each group over the whole row.
    #[error("with act-order, a range of columns does not hold whole groups: slice the rows")]
    ActOrder,
}
