//! candle-flash-attn's calls, with its arguments and conventions.

#![expect(clippy::too_many_arguments, reason = "they are candle-flash-attn's")]

use std::mem;

use candle_core::{DType, Device, Result, Tensor, bail};

use super::sequences::Keys;
use super::{Lists, Scores, check_heads, launch, mismatch, portable, recipe};
use crate::memory;

/// Has [`prepare`](crate::prepare) compile the kernels that [`flash_attn`] and its kin need for such heads.
/// Otherwise their first call does.
///
/// # Errors
/// If `device` is CUDA, and has no kernels for this type.
pub fn register_flash_attn(head_size: usize, dtype: DType, device: &Device) -> Result<()> {
    // These calls have no layer to hold it.
    recipe::need(head_size, [dtype; 2], device).map(mem::forget)
}

/// `softmax(softmax_scale · q·kᵀ) · v`, where each tensor is `[batch, tokens, heads, head size]`.
///
/// `q` may have a multiple of the keys' heads. A `causal` mask lines the last query up with the last key,
/// and a query that sees no key gets zeros. Narrowed and transposed tensors are read where they are.
///
/// # Errors
/// If the tensors do not agree. On CUDA they must be bf16 or f16, with heads of a multiple of 8 elements
/// up to 256, and with addresses and strides that are multiples of 16 bytes.
pub fn flash_attn(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    softmax_scale: f32,
    causal: bool,
) -> Result<Tensor> {
    flash_attn_windowed(q, k, v, softmax_scale, None, causal.then_some(0))
}

/// [`flash_attn`] where a query sees its own position, and so many keys on each side. `None` is all of them.
///
/// # Errors
/// As for [`flash_attn`].
pub fn flash_attn_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    flash_attn_alibi_windowed_softcap(
        q,
        k,
        v,
        None,
        softmax_scale,
        window_size_left,
        window_size_right,
        0.0,
    )
}

/// [`flash_attn_windowed`] with each score `s` replaced by `softcap · tanh(s / softcap)`, unless that is 0.
///
/// # Errors
/// As for [`flash_attn`]. Also if there are `alibi_slopes`, which are not supported.
pub fn flash_attn_alibi_windowed_softcap(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: Option<&Tensor>,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
    softcap: f32,
) -> Result<Tensor> {
    refuse("alibi_slopes", alibi_slopes)?;
    let lists = Lists { query_offsets: None, keys: Keys::Dense };
    attend([q, k, v], lists, softmax_scale, [window_size_left, window_size_right], softcap)
}

/// [`flash_attn`] for sequences that lie one after another, in tensors of `[tokens, heads, head size]`.
///
/// `seqlens_q` and `seqlens_k` are the running sums of their lengths, from 0, in `u32` or `i32`.
/// The kernels find the longest sequences themselves, so any `max_seqlen_q` and `max_seqlen_k` will do.
///
/// # Errors
/// As for [`flash_attn`]. On CUDA the sums are not read back: a sequence with a bad one is skipped, and
/// its rows of the result are unspecified.
pub fn flash_attn_varlen(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    max_seqlen_q: usize,
    max_seqlen_k: usize,
    softmax_scale: f32,
    causal: bool,
) -> Result<Tensor> {
    let right = causal.then_some(0);
    flash_attn_varlen_windowed(
        q,
        k,
        v,
        seqlens_q,
        seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        None,
        right,
    )
}

/// [`flash_attn_varlen`] with the window of [`flash_attn_windowed`].
///
/// # Errors
/// As for [`flash_attn_varlen`].
pub fn flash_attn_varlen_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    max_seqlen_q: usize,
    max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
) -> Result<Tensor> {
    flash_attn_varlen_alibi_windowed_softcap(
        q,
        k,
        v,
        None,
        seqlens_q,
        seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        softmax_scale,
        window_size_left,
        window_size_right,
        0.0,
    )
}

/// [`flash_attn_varlen_windowed`] with the soft cap of [`flash_attn_alibi_windowed_softcap`].
///
/// # Errors
/// As for [`flash_attn_varlen`]. Also if there are `alibi_slopes`, which are not supported.
pub fn flash_attn_varlen_alibi_windowed_softcap(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    alibi_slopes: Option<&Tensor>,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    _max_seqlen_q: usize,
    _max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
    softcap: f32,
) -> Result<Tensor> {
    refuse("alibi_slopes", alibi_slopes)?;
    let lists = Lists { query_offsets: Some(seqlens_q), keys: Keys::Ragged { offsets: seqlens_k } };
    let heads = [&batch_of_one(q)?, &batch_of_one(k)?, &batch_of_one(v)?];
    attend(heads, lists, softmax_scale, [window_size_left, window_size_right], softcap)?.squeeze(0)
}

/// [`flash_attn_varlen_windowed`] where `k` and `v` are `[pages, page_block_size, heads, head size]`, and
/// row `i` of `block_table` lists the pages of sequence `i`.
///
/// One of candle's kernels first turns `seqlens_k` into lengths. [`PagedCache`](crate::PagedCache) needs none.
///
/// # Errors
/// As for [`flash_attn_varlen`]. Also if there are `mm_prefix_ranges`, which are not supported, or if
/// `page_block_size` is not that of `k`. On CUDA it must be a multiple of 16, and `seqlens_k` must be `u32`.
pub fn flash_attn_varlen_paged_windowed(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    seqlens_q: &Tensor,
    seqlens_k: &Tensor,
    block_table: &Tensor,
    mm_prefix_ranges: Option<&Tensor>,
    _max_seqlen_q: usize,
    _max_seqlen_k: usize,
    softmax_scale: f32,
    window_size_left: Option<usize>,
    window_size_right: Option<usize>,
    page_block_size: usize,
    softcap: Option<f32>,
) -> Result<Tensor> {
    refuse("mm_prefix_ranges", mm_prefix_ranges)?;
    if k.dims4()?.1 != page_block_size {
        bail!("page_block_size is {page_block_size}, and the keys have shape {:?}", k.shape());
    }
    if seqlens_q.dims1()? != seqlens_k.dims1()? {
        return Err(mismatch(seqlens_q, seqlens_k));
    }
    let keys = Keys::Paged { table: block_table, lengths: &differences(seqlens_k)? };
    let (lists, window) =
        (Lists { query_offsets: Some(seqlens_q), keys }, [window_size_left, window_size_right]);
    attend([&batch_of_one(q)?, k, v], lists, softmax_scale, window, softcap.unwrap_or(0.0))?
        .squeeze(0)
}

fn attend(
    heads @ [q, k, _]: [&Tensor; 3],
    lists: Lists<&Tensor>,
    scale: f32,
    window: [Option<usize>; 2],
    soft_cap: f32,
) -> Result<Tensor> {
    let scores =
        Scores { soft_cap: (soft_cap != 0.0).then_some(soft_cap), ..Scores::new(scale, window) };
    scores.check()?;
    check_heads(heads)?;
    match q.device() {
        Device::Cuda(_) => launch::attend(heads, lists, &scores, None),
        _ => portable::attend(heads, &portable::read(lists, q, k, &scores)?, &scores),
    }
}

fn refuse(name: &str, option: Option<&Tensor>) -> Result<()> {
    option.map_or(Ok(()), |_| bail!("cutlass-rs's attention does not support {name}"))
}

fn batch_of_one(heads: &Tensor) -> Result<Tensor> {
    heads.dims3()?;
    heads.unsqueeze(0)
}

fn differences(sums: &Tensor) -> Result<Tensor> {
    let count = sums.dims1()?.saturating_sub(1);
    if sums.device().is_cuda() {
        memory::keep(sums);
        return sums.narrow(0, 1, count)? - sums.narrow(0, 0, count)?;
    }
    // On the CPU, candle's subtraction could overflow and panic.
    let numbers = portable::numbers(sums)?;
    Tensor::from_iter(
        numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as u32),
        sums.device(),
    )
}
