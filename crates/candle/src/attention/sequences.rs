//! Which queries and keys each sequence has.

use candle_core::{DType, Result, Tensor, bail};

use crate::product::check_device;

/// One step's sequences, which every layer's [`PagedCache`](crate::PagedCache) shares.
///
/// It holds the caller's tensors, of `u32` or `i32`, and does not copy them. So update those in place,
/// with `Tensor::slice_set`, and a [`Graph`](crate::Graph) follows them at its next replay.
#[derive(Clone, Debug)]
pub struct Sequences {
    page_table: Tensor,
    lengths: Tensor,
    query_offsets: Option<Tensor>,
}

impl Sequences {
    /// Sequence `i` has `lengths[i]` tokens, counting the step's own, in the pages that row `i` of
    /// `page_table` lists. A length of 0 only pads the batch. Entries that no query needs may hold anything.
    pub fn new(page_table: &Tensor, lengths: &Tensor) -> Self {
        Self { page_table: page_table.clone(), lengths: lengths.clone(), query_offsets: None }
    }

    /// Gives sequence `i` the step's tokens from `offsets[i]` up to `offsets[i + 1]`, so that a step can
    /// mix prompts with sequences that decode. Otherwise all have the same number.
    #[must_use]
    pub fn with_query_offsets(self, offsets: &Tensor) -> Self {
        Self { query_offsets: Some(offsets.clone()), ..self }
    }

    pub(super) fn lists(&self) -> Lists<&Tensor> {
        Lists {
            query_offsets: self.query_offsets.as_ref(),
            keys: Keys::Paged { table: &self.page_table, lengths: &self.lengths },
        }
    }
}

/// A call's lists, each as an `L`. With no offsets, a sequence's queries are one entry of the batch.
#[derive(Clone, Copy)]
pub struct Lists<L> {
    pub query_offsets: Option<L>,
    pub keys: Keys<L>,
}

#[derive(Clone, Copy)]
pub enum Keys<L> {
    Dense,
    Ragged { offsets: L },
    Paged { table: L, lengths: L },
}

impl<L> Lists<L> {
    pub fn try_map<'a, M>(&'a self, map: impl Fn(&'a L) -> Result<M>) -> Result<Lists<M>> {
        let keys = match &self.keys {
            Keys::Dense => Keys::Dense,
            Keys::Ragged { offsets } => Keys::Ragged { offsets: map(offsets)? },
            Keys::Paged { table, lengths } => {
                Keys::Paged { table: map(table)?, lengths: map(lengths)? }
            }
        };
        Ok(Lists { query_offsets: self.query_offsets.as_ref().map(map).transpose()?, keys })
    }
}

impl Lists<&Tensor> {
    /// Checks all that the host can see, and returns the number of sequences.
    pub fn check(&self, q: &Tensor, k: &Tensor) -> Result<usize> {
        self.try_map(|list| {
            check_device(q.device(), list.device(), "attention")?;
            if !matches!(list.dtype(), DType::U32 | DType::I32) {
                bail!(
                    "offsets, lengths and page tables are U32 or I32, and one is {:?}",
                    list.dtype()
                );
            }
            // A copy would not follow the caller's updates.
            if list.stride().last() != Some(&1) && list.dims().last() > Some(&1) {
                bail!(
                    "a list's last dimension must be contiguous, and its strides are {:?}",
                    list.stride()
                );
            }
            Ok(())
        })?;
        let exactly = |what: &str, has: usize, needs: usize| match has == needs {
            true => Ok(()),
            false => bail!("{what} is {has}, and must be {needs}"),
        };
        let mut count = q.dim(0)?;
        if let Some(offsets) = self.query_offsets {
            exactly("with query offsets, the queries' batch", count, 1)?;
            count = offsets.dims1()?.saturating_sub(1);
            exactly("the number of query offsets", offsets.dims1()?, count + 1)?;
        }
        match self.keys {
            Keys::Dense => exactly("the keys' batch", k.dim(0)?, count)?,
            Keys::Ragged { offsets } => {
                exactly("the number of key offsets", offsets.dims1()?, count + 1)?;
            }
            Keys::Paged { table, lengths } => {
                exactly("the number of the page table's rows", table.dims2()?.0, count)?;
                exactly("the number of lengths", lengths.dims1()?, count)?;
            }
        }
        Ok(count)
    }
}
