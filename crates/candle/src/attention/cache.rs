//! One layer's keys and values, in pages.

use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use cutlass_rs::OffsetReport;

use super::{Rotary, Scores, Sequences, check_heads, launch, mismatch, portable, recipe};
use crate::cuda::{self, InCandle};
use crate::kernels::Need;
use crate::product::check_device;
use crate::{RmsNorm, memory};

/// The kernels load this many tokens at a time.
const PAGE_STEP: usize = 16;

/// One layer's keys and values in pages, and its causal attention over them. Its clones share the pages.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use cutlass_rs_candle::{PagedCache, Sequences};
///
/// let device = Device::Cpu;
/// // 8 pages of 16 tokens, each with 2 heads of 64 elements.
/// let cache = PagedCache::new((8, 16, 2, 64), DType::BF16, &device)?;
///
/// // A prompt of 20 tokens goes into pages 5 and 3.
/// let (table, lengths) = (Tensor::new(&[[5u32, 3]], &device)?, Tensor::new(&[20u32], &device)?);
/// let qkv = Tensor::ones((1, 20, 8 + 2 + 2, 64), DType::BF16, &device)?;
/// let (q, k, v) = (qkv.narrow(2, 0, 8)?, qkv.narrow(2, 8, 2)?, qkv.narrow(2, 10, 2)?);
/// let mixed = cache.attend(&q, &k, &v, &Sequences::new(&table, &lengths))?;
/// assert_eq!(mixed.dims(), [1, 20, 8, 64]);
/// # candle_core::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct PagedCache {
    pub(super) pages: [Tensor; 2],
    pub(super) scores: Scores,
    pub(super) rotary: Option<Rotary>,
    /// The queries' and the keys'.
    pub(super) norms: Option<[RmsNorm; 2]>,
    dtype: DType,
    pub(super) is_fp8: bool,
    /// What the last append and the last attention found.
    reports: Option<Arc<Mutex<[OffsetReport; 2]>>>,
    _need: Option<Need>,
}

impl PagedCache {
    /// An empty cache whose `shape` is `(pages, tokens in a page, key heads, head size)`.
    ///
    /// # Errors
    /// If a page's tokens are not a multiple of 16, or the device is out of memory. On CUDA, `dtype` must
    /// be bf16 or f16.
    pub fn new(shape: impl Into<Shape>, dtype: DType, device: &Device) -> Result<Self> {
        Self::holding(dtype, shape.into(), dtype, device)
    }

    /// The same for tensors of `dtype`, which it keeps in E4M3. The keys are first divided by `scales[0]`,
    /// and the values by `scales[1]`. Devices other than CUDA round alike, but save no memory.
    ///
    /// # Errors
    /// As for [`new`](Self::new), or if a scale is not positive and finite.
    pub fn new_fp8(
        shape: impl Into<Shape>,
        scales: [f32; 2],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        if !scales.iter().all(|scale| scale.is_normal() && *scale > 0.0) {
            bail!("the cache's scales are {scales:?}, and must be positive and finite");
        }
        let stored = if device.is_cuda() { DType::F8E4M3 } else { dtype };
        let mut cache = Self::holding(stored, shape.into(), dtype, device)?;
        (cache.is_fp8, cache.scores.cache_scales) = (true, scales);
        Ok(cache)
    }

    fn holding(stored: DType, shape: Shape, dtype: DType, device: &Device) -> Result<Self> {
        let (_, tokens, _, size) = shape.dims4()?;
        if tokens == 0 || !tokens.is_multiple_of(PAGE_STEP) {
            bail!("a page has {tokens} tokens, and must have a multiple of {PAGE_STEP}");
        }
        // candle would wrap around, and allocate less than the shape says.
        if shape
            .dims()
            .iter()
            .try_fold(dtype.size_in_bytes(), |bytes, &dim| bytes.checked_mul(dim))
            .is_none()
        {
            bail!("a cache of shape {shape:?} is too large");
        }
        let need = recipe::need(size, [dtype, stored], device)?;
        let zeros = || Tensor::zeros(&shape, stored, device);
        let scores = Scores::new((size as f32).sqrt().recip(), [None, Some(0)]);
        Ok(Self {
            pages: [zeros()?, zeros()?],
            scores,
            rotary: None,
            norms: None,
            dtype,
            is_fp8: false,
            reports: None,
            _need: need,
        })
    }

    /// Rotates each step's queries and keys by their positions in their sequences.
    ///
    /// # Errors
    /// If the tables are on another device, or have more pairs than a head.
    pub fn with_rotary(self, rotary: &Rotary) -> Result<Self> {
        check_device(self.keys().device(), rotary.tables[0].device(), "rotary")?;
        let (pairs, size) = (rotary.tables[0].dim(1)?, self.keys().dim(3)?);
        if pairs > size / 2 {
            bail!("the rotary tables have {pairs} pairs, and a head has {size} elements");
        }
        Ok(Self { rotary: Some(rotary.clone()), ..self })
    }

    /// Normalizes each head of the queries and of the keys before it is rotated, as Qwen3 does.
    ///
    /// # Errors
    /// If [`with_rotary`](Self::with_rotary) did not come first, if a weight does not suit a head, or if
    /// the epsilons differ.
    pub fn with_norms(self, queries: &RmsNorm, keys: &RmsNorm) -> Result<Self> {
        if self.rotary.is_none() {
            bail!(
                "heads are normalized as they are rotated, so call with_rotary before with_norms"
            );
        }
        if queries.eps() != keys.eps() {
            bail!("the norms' epsilons differ: {} and {}", queries.eps(), keys.eps());
        }
        for weight in [queries.weight(), keys.weight()] {
            self.check_input(weight)?;
            if weight.dims1()? != self.keys().dim(3)? {
                return Err(mismatch(weight, self.keys()));
            }
        }
        Ok(Self { norms: Some([queries.clone(), keys.clone()]), ..self })
    }

    /// Multiplies each product of a query and a key by `scale`, and not by 1/√(head size).
    #[must_use]
    pub fn with_scale(mut self, scale: f32) -> Self {
        self.scores.scale = scale;
        self
    }

    /// Replaces each scaled score `s` by `cap · tanh(s / cap)`, as Gemma 2 does.
    #[must_use]
    pub fn with_soft_cap(mut self, cap: f32) -> Self {
        self.scores.soft_cap = Some(cap);
        self
    }

    /// Lets a query see `keys` keys, its own among them. This is a model's `sliding_window`.
    ///
    /// # Errors
    /// If it is 0.
    pub fn with_sliding_window(mut self, keys: usize) -> Result<Self> {
        let Some(before) = keys.checked_sub(1) else {
            bail!("a sliding window has at least 1 key")
        };
        self.scores.window[0] = before;
        Ok(self)
    }

    /// Has each call, or replay of it, record for [`check`](Self::check) whether its sequences were good.
    /// That takes two more small kernels. All layers have the same sequences, so one is enough.
    ///
    /// # Errors
    /// If the device is out of memory.
    pub fn with_report(mut self) -> Result<Self> {
        if self.keys().device().is_cuda() {
            let stream = cuda::stream(self.keys().device())?;
            let report = || OffsetReport::new(&stream).in_candle();
            self.reports = Some(Arc::new(Mutex::new([report()?, report()?])));
        }
        Ok(self)
    }

    /// Waits for the device, and reads what [`with_report`](Self::with_report) recorded.
    ///
    /// # Errors
    /// For the last call's first bad offset, length or page, or if there is no report. On devices other than
    /// CUDA it does nothing, since [`attend`](Self::attend) itself refuses those.
    pub fn check(&self) -> Result<()> {
        let device = self.keys().device();
        match &self.reports {
            Some(reports) => {
                let (reports, stream) =
                    (reports.lock().unwrap_or_else(PoisonError::into_inner), cuda::stream(device)?);
                reports.iter().try_for_each(|report| report.check(&stream)).in_candle()
            }
            None if device.is_cuda() => bail!("this cache has no report; make it with with_report"),
            None => Ok(()),
        }
    }

    /// The pages of keys, which `Tensor::slice_set` can copy or restore. They are normalized and rotated.
    pub fn keys(&self) -> &Tensor {
        &self.pages[0]
    }

    /// The pages of values.
    pub fn values(&self) -> &Tensor {
        &self.pages[1]
    }

    /// Stores a step's keys and values as the last of their sequences, and returns what its queries attend to.
    ///
    /// Each tensor is `[sequences, tokens of each, heads, head size]`, and the result has `q`'s shape. With
    /// [query offsets](Sequences::with_query_offsets) they are `[1, all tokens, heads, head size]`. They are
    /// read where they are, so they can be narrowed from one product.
    ///
    /// # Errors
    /// If the tensors do not suit each other or the cache. On CUDA the sequences are not read back: one with
    /// a bad offset, length or page gets an unspecified result, which [`check`](Self::check) can report.
    pub fn attend(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        sequences: &Sequences,
    ) -> Result<Tensor> {
        let ([keys, values], lists, scores) = (&self.pages, sequences.lists(), &self.scores);
        scores.check()?;
        check_heads([q, k, v])?;
        self.check_input(q)?;
        if q.dims()[..2] != k.dims()[..2] {
            return Err(mismatch(q, k));
        }
        if k.dims()[2..] != keys.dims()[2..] {
            return Err(mismatch(k, keys));
        }
        if !q.device().is_cuda() {
            let sequences = portable::read(lists, q, keys, scores)?;
            let q = portable::append(self, [q, k, v], &sequences)?;
            return portable::attend([&q, keys, values], &sequences, scores);
        }
        memory::keep(&self.reports);
        let mut reports =
            self.reports.as_ref().map(|both| both.lock().unwrap_or_else(PoisonError::into_inner));
        let [first, second] =
            reports.as_deref_mut().map_or([None, None], |both| both.each_mut().map(Some));
        let q = launch::append(self, [q, k, v], lists, first)?;
        launch::attend([&q, keys, values], lists, scores, second)
    }

    fn check_input(&self, tensor: &Tensor) -> Result<()> {
        check_device(tensor.device(), self.keys().device(), "attention")?;
        if tensor.dtype() != self.dtype {
            bail!("the cache is for {:?}, and was given {:?}", self.dtype, tensor.dtype());
        }
        Ok(())
    }
}
