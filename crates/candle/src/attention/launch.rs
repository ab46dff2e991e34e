//! Attention on a CUDA device. The tensors' shapes have been checked against each other.

use candle_core::{DType, Result, Tensor};
use cutlass_rs::attention::{self, HeadsMut, HeadsRef, Mask, Rotary};
use cutlass_rs::cudarc::driver::{CudaSlice, CudaView, DevicePtr};
use cutlass_rs::{MatRef, Number, OffsetReport, RawBuffer, SixteenBit};

use super::recipe::{self, Cached, dispatch};
use super::sequences::{Keys, Lists};
use super::{PagedCache, Scores};
use crate::cuda::{self, InCandle, Scalar};
use crate::memory::{self, Input};
use crate::product::by_rows;

pub fn attend(
    heads @ [q, k, _]: [&Tensor; 3],
    lists: Lists<&Tensor>,
    scores: &Scores,
    report: Option<&mut OffsetReport>,
) -> Result<Tensor> {
    dispatch!([q.dtype(), k.dtype()], attend_as(heads, lists, scores, report))
}

/// Writes the step's keys and values into `cache`, and returns its queries as they then attend.
pub fn append(
    cache: &PagedCache,
    new: [&Tensor; 3],
    lists: Lists<&Tensor>,
    report: Option<&mut OffsetReport>,
) -> Result<Tensor> {
    dispatch!([new[0].dtype(), cache.keys().dtype()], append_as(cache, new, lists, report))
}

fn attend_as<T: Scalar + SixteenBit, C: Cached<T>>(
    [q, k, v]: [&Tensor; 3],
    lists: Lists<&Tensor>,
    scores: &Scores,
    report: Option<&mut OffsetReport>,
) -> Result<Tensor> {
    let (count, stream) = (lists.check(q, k)?, cuda::stream(q.device())?);
    let shape @ [_, tokens, query_heads, size] = q.dims4()?.into();
    let attention = recipe::get::<T, C>(size, &stream)?;
    let bytes = attention.workspace_bytes(count, tokens, query_heads, k.dim(2)?).in_candle()?;
    let (device, tensors) = (q.device(), [by_rows(q)?, by_rows(k)?, by_rows(v)?]);
    let [q, k, v] = tensors.each_ref().map(memory::input);
    let views = (q.view::<T>()?, k.view::<C>()?, v.view::<C>()?);
    let (q, k, v) = (heads(&views.0, &q)?, heads(&views.1, &k)?, heads(&views.2, &v)?);
    let lists = lists.try_map(|list| Ok(memory::input(list)))?;
    let lists = lists.try_map(List::new)?;
    let mask = match scores.window {
        [usize::MAX, usize::MAX] => Mask::None,
        [before, after] => Mask::Band { before, after },
    };
    memory::output(&shape, device, |output| {
        let output = HeadsMut::token_major(output, shape).in_candle()?;
        let call = attention.attend(q, k, v, output).sequences(sequences(&lists)?);
        let mut call = C::scale_attend(call.mask(mask).scale(scores.scale), scores.cache_scales);
        if let Some(cap) = scores.soft_cap {
            call = call.soft_cap(cap);
        }
        if let Some(report) = report {
            call = call.report(report);
        }
        memory::workspace(&stream, bytes, |workspace| call.launch(workspace, &stream).in_candle())
    })
}

fn append_as<T: Scalar + SixteenBit, C: Cached<T>>(
    cache: &PagedCache,
    new @ [q, ..]: [&Tensor; 3],
    lists: Lists<&Tensor>,
    report: Option<&mut OffsetReport>,
) -> Result<Tensor> {
    lists.check(q, cache.keys())?;
    if cache.rotary.is_none() {
        return store::<T, C>(cache, new, lists, report, None).map(|()| q.clone());
    }
    memory::output(q.shape(), q.device(), |rotated| {
        store::<T, C>(cache, new, lists, report, Some(rotated))
    })
}

fn store<T: Scalar + SixteenBit, C: Cached<T>>(
    cache: &PagedCache,
    [q, k, v]: [&Tensor; 3],
    lists: Lists<&Tensor>,
    report: Option<&mut OffsetReport>,
    rotated: Option<&mut CudaSlice<T>>,
) -> Result<()> {
    let stream = cuda::stream(q.device())?;
    let attention = recipe::get::<T, C>(q.dim(3)?, &stream)?;
    let tensors = [by_rows(q)?, by_rows(k)?, by_rows(v)?];
    let [q, k, v] = tensors.each_ref().map(memory::input);
    let views = [q.view::<T>()?, k.view()?, v.view()?];
    let (q, new) = (heads(&views[0], &q)?, [heads(&views[1], &k)?, heads(&views[2], &v)?]);
    let lists = lists.try_map(|list| Ok(memory::input(list)))?;
    let lists = lists.try_map(List::new)?;
    let tables =
        Vec::from_iter(cache.rotary.iter().flat_map(|rotary| &rotary.tables).map(memory::input));
    let tables = tables.iter().map(Input::view::<f32>).collect::<Result<Vec<_>>>()?;
    let weights =
        Vec::from_iter(cache.norms.iter().flatten().map(|norm| memory::input(norm.weight())));
    let weights = weights.iter().map(Input::view::<T>).collect::<Result<Vec<_>>>()?;

    let (shape, pages) = (cache.keys().dims4()?.into(), cache.pages.each_ref().map(memory::input));
    let pages = [pages[0].view::<C>()?, pages[1].view()?];
    let mut pages = pages.each_ref().map(|pages| {
        let (address, guard) = pages.device_ptr(&stream);
        // SAFETY: the memory is a tensor's, which candle does not lend for writing. All that uses or frees
        // it does so in this stream's order.
        (unsafe { RawBuffer::<C>::new(stream.context(), address, pages.len()) }, guard)
    });
    let [keys, values] =
        pages.each_mut().map(|(pages, _)| HeadsMut::token_major(pages, shape).in_candle());

    let call = attention.append(new, [keys?, values?], sequences(&lists)?);
    let mut call = C::scale_append(call, cache.scores.cache_scales);
    if let (Some(rotary), Some(rotated)) = (&cache.rotary, rotated) {
        let (positions, pairs) = rotary.tables[0].dims2()?;
        let table = |index: usize| MatRef::row_major(&tables[index], positions, pairs).in_candle();
        let pair = if rotary.is_interleaved { Rotary::interleaved } else { Rotary::halves };
        let rotated = HeadsMut::token_major(rotated, q.shape()).in_candle()?;
        call = call.rotary(pair(table(0)?, table(1)?), q, rotated);
    }
    if let Some([norm, _]) = &cache.norms {
        call = call.normalize(&weights[0], &weights[1], norm.eps() as f32);
    }
    if let Some(report) = report {
        call = call.report(report);
    }
    call.launch(&stream).in_candle()
}

/// `view` is `input`'s, whose last dimension is contiguous.
fn heads<'a, T: Number>(view: &'a CudaView<'_, T>, input: &Input) -> Result<HeadsRef<'a, T>> {
    let (shape, strides) = (input.layout.shape().dims4()?, input.layout.stride());
    HeadsRef::strided(view, shape.into(), [strides[0], strides[1], strides[2]]).in_candle()
}

struct List<'a> {
    view: CudaView<'a, i32>,
    layout: &'a candle_core::Layout,
}

impl<'a> List<'a> {
    fn new(input: &'a Input) -> Result<Self> {
        let view = match input.storage.dtype() {
            DType::U32 => cutlass_rs::as_i32(input.view()?),
            _ => input.view()?,
        };
        Ok(Self { view, layout: input.layout })
    }
}

fn sequences<'a>(lists: &'a Lists<List>) -> Result<attention::Sequences<'a>> {
    let queries = lists.query_offsets.as_ref().map(|offsets| &offsets.view);
    let sequences = match &lists.keys {
        Keys::Dense => attention::Sequences::default(),
        Keys::Ragged { offsets } => attention::Sequences::ragged(&offsets.view, &offsets.view),
        Keys::Paged { table, lengths } => {
            let (rows, cols) = table.layout.shape().dims2()?;
            let table =
                MatRef::row_major_strided(&table.view, rows, cols, table.layout.stride()[0]);
            attention::Sequences::paged(table.in_candle()?, &lengths.view)
        }
    };
    Ok(queries.map_or(sequences, |offsets| sequences.query_offsets(offsets)))
}
