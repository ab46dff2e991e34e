//! The names by which errors refer to a call's buffers.

use std::fmt;

/// One of the buffers of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The addend.
    C,
    /// The result.
    D,
    /// The caller's scratch memory.
    Workspace,
    /// The scales of A.
    ScalesOfA,
    /// The scales of B.
    ScalesOfB,
    /// What is added to each column.
    Bias,
    /// An alpha in device memory.
    Alpha,
    /// The scale of an FP8 result.
    OutputScale,
    /// Where each expert's rows begin.
    Offsets,
    /// Where a kernel says whether the offsets were good.
    Report,
    /// What a quantizer, a norm or a router reads.
    Input,
    /// A matrix that a quantizer or a checkpoint fills.
    Quantized,
    /// The first of two weights to interleave.
    Gate,
    /// The second.
    Up,
    /// The argument at this index of a custom kernel or epilogue.
    Argument(usize),
    /// Attention's queries.
    Queries,
    /// Its keys, or their cache.
    Keys,
    /// Its values, or their cache.
    Values,
    /// Its result, the rotated queries, or the result of a norm or a router.
    Output,
    /// The keys to append to a cache.
    NewKeys,
    /// The values to append.
    NewValues,
    /// Where each sequence's queries begin.
    QueryOffsets,
    /// Where its keys begin.
    KeyOffsets,
    /// How many keys it has.
    KeyLengths,
    /// Which pages hold them.
    PageTable,
    /// Each head's sink.
    Sinks,
    /// The logarithm of each row's denominator.
    LogSumExp,
    /// Those of rotary embeddings.
    Cosines,
    /// Those of rotary embeddings.
    Sines,
    /// What an RMS norm multiplies each column by.
    NormWeight,
    /// What is added to a norm's input.
    Residual,
    /// The sum of those two.
    Sum,
    /// A router's scores, for each token and each expert.
    Logits,
    /// Which rows each token went to, and their weights.
    Routes,
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::A => "A",
            Self::B => "B",
            Self::C => "C",
            Self::D => "D",
            Self::Workspace => "the workspace",
            Self::ScalesOfA => "the buffer of A's scales",
            Self::ScalesOfB => "the buffer of B's scales",
            Self::Bias => "the bias",
            Self::Alpha => "alpha",
            Self::OutputScale => "the output's scale",
            Self::Offsets => "the offset buffer",
            Self::Report => "the report",
            Self::Input => "the input",
            Self::Quantized => "the quantized matrix",
            Self::Gate => "the gate weight",
            Self::Up => "the up weight",
            Self::Argument(index) => return write!(f, "argument {index}"),
            Self::Queries => "Q",
            Self::Keys => "K",
            Self::Values => "V",
            Self::Output => "the output",
            Self::NewKeys => "the new K",
            Self::NewValues => "the new V",
            Self::QueryOffsets => "the list of query offsets",
            Self::KeyOffsets => "the list of key offsets",
            Self::KeyLengths => "the list of lengths",
            Self::PageTable => "the page table",
            Self::Sinks => "the list of sinks",
            Self::LogSumExp => "the log-sum-exp",
            Self::Cosines => "the table of cosines",
            Self::Sines => "the table of sines",
            Self::NormWeight => "the norm's weight",
            Self::Residual => "the residual",
            Self::Sum => "the sum",
            Self::Logits => "the matrix of logits",
            Self::Routes => "the buffer of routes",
        })
    }
}
