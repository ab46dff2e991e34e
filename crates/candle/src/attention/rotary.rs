//! Rotary embeddings.

use candle_core::{DType, Result, Tensor};
use candle_nn::rotary_emb::{rope, rope_i};

use super::mismatch;
use super::portable::wide;
use crate::product::check_device;

/// The tables of rotary embeddings, which every layer's [`PagedCache`](crate::PagedCache) can share.
///
/// Each is `[positions, pairs]`. If the pairs leave some of a head's last elements, those stay as they
/// are. The tables are kept in f32, so compute them in that.
#[derive(Clone, Debug)]
pub struct Rotary {
    pub(super) tables: [Tensor; 2],
    pub(super) is_interleaved: bool,
}

impl Rotary {
    /// Pairs element `i` with element `i + pairs`, as `candle_nn::rotary_emb::rope` and Hugging Face's
    /// Llama and Qwen do.
    ///
    /// # Errors
    /// If the tables are not matrices of one shape, on one device.
    pub fn halves(cos: &Tensor, sin: &Tensor) -> Result<Self> {
        check_device(cos.device(), sin.device(), "rotary")?;
        if cos.dims2()? != sin.dims2()? {
            return Err(mismatch(cos, sin));
        }
        let [cos, sin] = [cos, sin].map(|table| table.to_dtype(DType::F32)?.contiguous());
        Ok(Self { tables: [cos?, sin?], is_interleaved: false })
    }

    /// Pairs element `2i` with element `2i + 1`, as `candle_nn::rotary_emb::rope_i` and GGUF's Llama do.
    ///
    /// # Errors
    /// As for [`halves`](Self::halves).
    pub fn interleaved(cos: &Tensor, sin: &Tensor) -> Result<Self> {
        Ok(Self { is_interleaved: true, ..Self::halves(cos, sin)? })
    }

    /// By candle's operations. `x` is `[tokens, heads, size]`, and its first token has position `first`.
    pub(super) fn apply(&self, x: &Tensor, first: usize) -> Result<Tensor> {
        let ((tokens, _, size), dtype) = (x.dims3()?, wide(x.dtype()));
        let [cos, sin] =
            self.tables.each_ref().map(|table| table.narrow(0, first, tokens)?.to_dtype(dtype));
        let turned = 2 * self.tables[0].dim(1)?;
        let by_head = x.narrow(2, 0, turned)?.to_dtype(dtype)?.transpose(0, 1)?.unsqueeze(0)?;
        let rotate = if self.is_interleaved { rope_i } else { rope };
        let rotated = rotate(&by_head.contiguous()?, &cos?, &sin?)?.squeeze(0)?.transpose(0, 1)?;
        let rotated = rotated.to_dtype(x.dtype())?;
        match size - turned {
            0 => rotated.contiguous(),
            rest => Tensor::cat(&[rotated, x.narrow(2, turned, rest)?], 2)?.contiguous(),
        }
    }
}
