//! Attention from candle's own operations, a sequence at a time, for devices other than CUDA.

use std::ops::Range;

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::ops::softmax_last_dim;

use super::sequences::{Keys, Lists};
use super::{PagedCache, Scores};

/// A sequence, as the lists describe it. Rows count through a tensor's batch and tokens together.
pub struct Sequence {
    pub queries: Range<usize>,
    pub length: usize,
    /// The rows of its last keys: all that its queries see.
    pub keys: Vec<u32>,
}

/// Reads `lists` back, and refuses any bad number that a query needs.
pub fn read(
    lists: Lists<&Tensor>,
    q: &Tensor,
    k: &Tensor,
    scores: &Scores,
) -> Result<Vec<Sequence>> {
    let count = lists.check(q, k)?;
    let lists = lists.try_map(|list| numbers(list))?;
    let ((_, tokens, ..), (pages, key_tokens, ..)) = (q.dims4()?, k.dims4()?);
    let sequence = |index: usize| {
        let number = |what: &str, value: i64, range: Range<usize>| match usize::try_from(value) {
            Ok(value) if range.contains(&value) => Ok(value),
            _ => bail!("sequence {index} has {what} of {value}, which is not in {range:?}"),
        };
        let between = |what: &str, offsets: &[i64], rows: usize| -> Result<_> {
            let first = number(what, offsets[index], 0..rows + 1)?;
            Ok(first..number(what, offsets[index + 1], first..rows + 1)?)
        };
        let queries = match &lists.query_offsets {
            Some(offsets) => between("a query offset", offsets, tokens)?,
            None => index * tokens..(index + 1) * tokens,
        };
        let (Range { start, end }, table) = match &lists.keys {
            Keys::Dense => (index * key_tokens..(index + 1) * key_tokens, None),
            Keys::Ragged { offsets } => (between("a key offset", offsets, key_tokens)?, None),
            Keys::Paged { table, lengths } => {
                let width = table.len() / count;
                let length = number("a length", lengths[index], 0..width * key_tokens + 1)?;
                (0..length, Some(&table[index * width..]))
            }
        };
        let row = |token: usize| match table {
            Some(table) => number("a page", table[token / key_tokens], 0..pages)
                .map(|page| (page * key_tokens + token % key_tokens) as u32),
            None => Ok(token as u32),
        };
        let seen =
            if queries.is_empty() { 0 } else { queries.len().saturating_add(scores.window[0]) };
        let keys = (end.saturating_sub(seen).max(start)..end).map(row).collect::<Result<_>>()?;
        Ok(Sequence { queries, length: end - start, keys })
    };
    (0..count).map(sequence).collect()
}

pub fn numbers(list: &Tensor) -> Result<Vec<i64>> {
    list.to_device(&Device::Cpu)?.flatten_all()?.to_dtype(DType::I64)?.to_vec1()
}

/// The type of the accumulators.
pub fn wide(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// Writes the step's keys and values into `cache`, and returns its queries as they then attend.
pub fn append(
    cache: &PagedCache,
    new @ [q, ..]: [&Tensor; 3],
    sequences: &[Sequence],
) -> Result<Tensor> {
    let positions = cache.rotary.as_ref().map_or(usize::MAX, |rotary| rotary.tables[0].dims()[0]);
    if let Some(long) = sequences.iter().find(|sequence| sequence.length > positions) {
        bail!("a sequence has {} tokens, and the rotary tables have {positions}", long.length);
    }
    let [queries, keys, values] = new.map(|heads| heads.flatten_to(1));
    let (queries, keys, values) = (queries?, keys?, values?);
    let placed_queries = queries.zeros_like()?;
    for sequence in sequences {
        let count = sequence.queries.len().min(sequence.length);
        if count == 0 {
            continue;
        }
        let first = sequence.queries.end - count;
        let placed = |heads: &Tensor, which: usize| {
            let mut heads = heads.narrow(0, first, count)?.contiguous()?;
            if let Some(norms) = &cache.norms {
                heads = norms[which].forward(&heads)?;
            }
            let position = sequence.length - count;
            cache.rotary.as_ref().map_or(Ok(heads.clone()), |rotary| rotary.apply(&heads, position))
        };
        placed_queries.slice_set(&placed(&queries, 0)?, 0, first)?;
        let rows = &sequence.keys[sequence.keys.len() - count..];
        for (which, new) in
            [placed(&keys, 1)?, values.narrow(0, first, count)?].into_iter().enumerate()
        {
            let new = if cache.is_fp8 {
                round_to_fp8(&new, cache.scores.cache_scales[which])?
            } else {
                new
            };
            store(&cache.pages[which].flatten_to(1)?, rows, &new)?;
        }
    }
    placed_queries.reshape(q.shape())
}

/// On the CPU, since Metal has no FP8. Every type of float holds the result exactly.
fn round_to_fp8(heads: &Tensor, scale: f32) -> Result<Tensor> {
    const LARGEST: f32 = 448.0;
    let scaled = (heads.to_device(&Device::Cpu)?.to_dtype(DType::F32)? / f64::from(scale))?;
    let rounded = scaled.clamp(-LARGEST, LARGEST)?.to_dtype(DType::F8E4M3)?;
    rounded.to_dtype(heads.dtype())?.to_device(heads.device())
}

fn store(all: &Tensor, rows: &[u32], new: &Tensor) -> Result<()> {
    let mut first = 0;
    for run in rows.chunk_by(|row, next| row + 1 == *next) {
        all.slice_set(&new.narrow(0, first, run.len())?.contiguous()?, 0, run[0] as usize)?;
        first += run.len();
    }
    Ok(())
}

pub fn attend([q, k, v]: [&Tensor; 3], sequences: &[Sequence], scores: &Scores) -> Result<Tensor> {
    let [queries, keys, values] = [q, k, v].map(|heads| heads.flatten_to(1)?.contiguous());
    let (queries, keys, values) = (queries?, keys?, values?);
    let output = queries.zeros_like()?;
    for sequence in sequences {
        // The first queries may be too early to see any key, and keep their zeros.
        let seeing = sequence.queries.len().min(sequence.length.saturating_add(scores.window[1]));
        if seeing == 0 || sequence.length == 0 {
            continue;
        }
        let first = sequence.queries.end - seeing;
        let rows = Tensor::new(sequence.keys.as_slice(), q.device())?;
        let own = [
            queries.narrow(0, first, seeing)?,
            keys.index_select(&rows, 0)?,
            values.index_select(&rows, 0)?,
        ];
        output.slice_set(&attend_one(own, scores)?, 0, first)?;
    }
    output.reshape(q.shape())
}

/// Each is `[tokens, heads, size]`, and every query sees a key.
fn attend_one([q, k, v]: [Tensor; 3], scores: &Scores) -> Result<Tensor> {
    let ((queries, heads, size), (keys, key_heads, _)) = (q.dims3()?, k.dims3()?);
    let Scores { scale, window: [before, after], soft_cap, cache_scales } = *scores;
    let by_head = |x: &Tensor| x.to_dtype(wide(q.dtype()))?.transpose(0, 1)?.contiguous();
    // A group's heads become rows of one product, so its keys and values are never repeated.
    let grouped = by_head(&q)?.reshape((key_heads, (), size))?;
    let mut logits = (grouped.matmul(&by_head(&k)?.t()?)? * f64::from(scale * cache_scales[0]))?;
    if let Some(cap) = soft_cap.map(f64::from) {
        logits = ((logits / cap)?.tanh()? * cap)?;
    }
    let mask = (0..queries * keys).map(|index| {
        // The last query has the last key's position.
        let (query, key) = (index / keys + keys, index % keys + queries);
        let sees = query.saturating_sub(key) <= before && key.saturating_sub(query) <= after;
        if sees { 0.0 } else { f32::NEG_INFINITY }
    });
    let mask = Tensor::from_iter(mask, q.device())?.to_dtype(logits.dtype())?;
    let weights = softmax_last_dim(
        &logits.reshape((heads, ()))?.broadcast_add(&mask)?.reshape(logits.shape())?,
    )?;
    let mixed = (weights.matmul(&by_head(&v)?)? * f64::from(cache_scales[1]))?;
    mixed.reshape((heads, queries, size))?.transpose(0, 1)?.contiguous()?.to_dtype(q.dtype())
}
