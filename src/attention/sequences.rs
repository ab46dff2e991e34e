//! How a batch divides into sequences.

use std::fmt;

use crate::matrix::Readable;
use crate::runtime::abi::attention as abi;
use crate::runtime::{Held, checks};
use crate::{Buffer, MatRef, Operand, Result};

/// The kernels add positions and windows in 32 bits.
pub(super) const MAX_TOKENS: usize = 1 << 29;
const MAX_SEQUENCES: u64 = 1 << 20;
const MAX_HEADS: u64 = 1 << 10;
/// Of all the queries' heads together.
const MAX_ROWS: u64 = 1 << 30;
/// A page is a whole number of the kernels' loads.
const PAGE_STEP: usize = 16;

/// Which queries and keys each sequence has. Kernels read the lists on the device, so a CUDA graph
/// follows what they hold at each replay.
///
/// A sequence's queries are always the last of its keys. The default is a dense batch, in which a
/// sequence is one whole entry of Q's batch and of K's.
///
/// A sequence with a bad offset or length is skipped, and a bad page reads as zeros. Neither touches
/// memory outside the call's buffers, and a [report](super::Attend::report) names the first.
#[derive(Clone, Copy, Default)]
pub struct Sequences<'a> {
    query_offsets: Option<&'a dyn Readable>,
    key_offsets: Option<&'a dyn Readable>,
    key_lengths: Option<&'a dyn Readable>,
    page_table: Option<MatRef<'a, i32>>,
}

impl<'a> Sequences<'a> {
    /// Sequence `i` has the tokens from `offsets[i]` up to `offsets[i + 1]`, in Q and in K. Each of
    /// those is a batch of one.
    pub fn ragged(query_offsets: &'a impl Buffer<i32>, key_offsets: &'a impl Buffer<i32>) -> Self {
        Self { key_offsets: Some(key_offsets), ..Self::default() }.query_offsets(query_offsets)
    }

    /// Sequence `i` has the first `lengths[i]` tokens of entry `i` of K's batch. The other tokens may
    /// hold anything.
    pub fn cached(lengths: &'a impl Buffer<i32>) -> Self {
        Self { key_lengths: Some(lengths), ..Self::default() }
    }

    /// Sequence `i` has `lengths[i]` keys, in the pages that row `i` of `table` lists. A page has a
    /// multiple of 16 tokens. Entries of the table that no query needs may hold anything.
    pub fn paged(table: MatRef<'a, i32>, lengths: &'a impl Buffer<i32>) -> Self {
        Self { page_table: Some(table), ..Self::cached(lengths) }
    }

    /// Makes the queries ragged, so that a batch can mix prompts with sequences that decode. Sequence
    /// `i` has those from `offsets[i]` up to `offsets[i + 1]`, and Q is a batch of one.
    pub fn query_offsets(self, offsets: &'a impl Buffer<i32>) -> Self {
        Self { query_offsets: Some(offsets), ..self }
    }

    pub(super) fn has_ragged_queries(&self) -> bool {
        self.query_offsets.is_some()
    }

    pub(super) fn has_lengths(&self) -> bool {
        self.key_lengths.or(self.key_offsets).is_some()
    }

    pub(super) fn is_dense(&self) -> bool {
        !self.has_ragged_queries() && !self.has_lengths()
    }

    /// Checks the lists against the shapes of the step's `tokens` and of the keys. The addresses are left out.
    pub(super) fn measure(
        &self,
        tokens @ (operand, [batch, query_tokens, ..]): (Operand, [usize; 4]),
        [pages, key_tokens, ..]: [usize; 4],
    ) -> Result<abi::Sequences> {
        check_limits(tokens)?;
        checks::at_most(Operand::Keys, "tokens", key_tokens as u128, MAX_TOKENS as u64)?;
        checks::at_most(Operand::Keys, "pages", pages as u128, i32::MAX as u64)?;
        let mut count = batch;
        if let Some(offsets) = self.query_offsets {
            checks::exactly(operand, "entries in its batch", batch, 1)?;
            count = offsets.elements().saturating_sub(1);
            checks::exactly(Operand::QueryOffsets, "elements", offsets.elements(), count + 1)?;
        }
        checks::at_most(operand, "sequences", count as u128, MAX_SEQUENCES)?;
        if let Some(lengths) = self.key_lengths {
            checks::exactly(Operand::KeyLengths, "elements", lengths.elements(), count)?;
        }
        let mut most_keys = key_tokens;
        if let Some(table) = self.page_table {
            checks::exactly(Operand::PageTable, "rows", table.rows(), count)?;
            checks::multiple(Operand::Keys, "tokens in a page", key_tokens, PAGE_STEP)?;
            most_keys = table.cols().saturating_mul(key_tokens).min(MAX_TOKENS);
        } else if let Some(offsets) = self.key_offsets {
            checks::exactly(Operand::KeyOffsets, "elements", offsets.elements(), count + 1)?;
            checks::exactly(Operand::Keys, "entries in its batch", pages, 1)?;
        } else {
            checks::exactly(Operand::Keys, "entries in its batch", pages, count)?;
        }
        Ok(abi::Sequences {
            count: count as i32,
            query_tokens: query_tokens as i32,
            key_tokens: key_tokens as i32,
            pages: pages as i32,
            most_keys: most_keys as i32,
            page_size: abi::Divisor::new(key_tokens),
            ..Default::default()
        })
    }

    /// Gives `measured` its addresses.
    pub(super) fn place(
        self,
        held: &mut Held<'a>,
        measured: abi::Sequences,
    ) -> Result<abi::Sequences> {
        let table = self.page_table.map(|table| held.read_table(Operand::PageTable, table));
        let (page_table, table_stride) = table.transpose()?.unwrap_or_default();
        Ok(abi::Sequences {
            query_offsets: held.read_list::<i32>(Operand::QueryOffsets, self.query_offsets)?,
            key_offsets: held.read_list::<i32>(Operand::KeyOffsets, self.key_offsets)?,
            key_lengths: held.read_list::<i32>(Operand::KeyLengths, self.key_lengths)?,
            page_table,
            table_stride,
            ..measured
        })
    }
}

/// Those of a step's queries, or of its new keys.
pub(super) fn check_limits(
    (operand, [batch, tokens, heads, _]): (Operand, [usize; 4]),
) -> Result<()> {
    checks::at_most(operand, "entries in its batch", batch as u128, MAX_SEQUENCES)?;
    checks::at_most(operand, "tokens", tokens as u128, MAX_TOKENS as u64)?;
    checks::at_most(operand, "heads", heads as u128, MAX_HEADS)?;
    checks::at_most(operand, "heads in all", (batch * tokens * heads) as u128, MAX_ROWS)
}

impl fmt::Debug for Sequences<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = |list: Option<&dyn Readable>| list.map(Readable::elements);
        f.debug_struct("Sequences")
            .field("query_offsets", &len(self.query_offsets))
            .field("key_offsets", &len(self.key_offsets))
            .field("key_lengths", &len(self.key_lengths))
            .field("page_table", &self.page_table)
            .finish()
    }
}
