//! Why a checkpoint, or a slice of one, is refused.

use std::ops::Range;

use cutlass_rs_spec::WeightFormat;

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
    /// The layer's quantization has such a tensor, and the checkpoint does not.
    #[error("it is missing, and a layer of {of} has one")]
    Missing { of: &'static str },
    /// The tensors are not those that the configuration describes.
    #[error("it is {has}, and the configuration says {needs}")]
    NotAsConfigured { has: WeightFormat, needs: WeightFormat },
    /// The tensors alone do not say what they stand for.
    #[error("it needs the model's quantization_config, because {why}")]
    NeedsConfig { why: &'static str },
    /// The activations' calibrated scale is not a positive number.
    #[error("it scales the activations, and is not a positive, finite number")]
    BadInputScale,
}

/// A configuration that is damaged, or asks for what this crate cannot do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum ConfigError {
    /// The text is not JSON.
    #[error("the configuration is not JSON: {cause}")]
    #[non_exhaustive]
    Json { cause: String },
    /// The text is over the limit.
    #[error("the configuration has {has} bytes, and can have at most {limit}")]
    #[non_exhaustive]
    TooLong { has: usize, limit: usize },
    /// A key is missing, or has a value that cannot be honoured.
    #[error("`{key}` is {has}, and must be {needs}")]
    #[non_exhaustive]
    Unsupported { key: String, has: String, needs: String },
    /// A pattern for layers' names cannot be read.
    #[error("`{key}` has the pattern {pattern:?}, which cannot be used: {cause}")]
    #[non_exhaustive]
    Pattern { key: String, pattern: String, cause: String },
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
