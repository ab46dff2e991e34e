//! GPTQ, v1 and v2.

use super::groups::{packed_across_rows, packing};
use super::{CODES, SCALES, ZEROS};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Encoding, Field, Layout, Tensor, Weights};

/// A GPTQ layer: keys of its `quantization_config`, and its tensors. It has G groups, and P codes
/// fill a word. Shapes round up.
#[derive(Clone, Copy, Debug)]
pub struct Gptq<'header, 'a> {
    /// `"gptq"` for v1, which a configuration with no such key means, or `"gptq_v2"`.
    pub checkpoint_format: &'header str,
    /// 4 or 8.
    pub bits: u32,
    /// 32, 64 or 128. −1, or at least K, is a whole row.
    pub group_size: i64,
    /// `I32`, K/P by N.
    pub qweight: Tensor<'header, 'a>,
    /// `I32`, G by N/P. Symmetric layers have it too.
    pub qzeros: Tensor<'header, 'a>,
    /// `F16`, `BF16` or `F32`, G by N.
    pub scales: Tensor<'header, 'a>,
    /// `I32`, K. Give it whenever the file has it: act-order needs it, and so does a K that is no
    /// multiple of P.
    pub g_idx: Option<Tensor<'header, 'a>>,
}

impl<'a> Weights<'a> {
    /// Reads a GPTQ layer. A v1 zero point of 0 is read as GPTQModel writes it.
    ///
    /// # Errors
    /// If the layer is damaged or unsupported.
    pub fn gptq(layer: Gptq<'_, 'a>) -> Result<Self> {
        let Gptq { checkpoint_format, bits, group_size, qweight, qzeros, scales, g_idx } = layer;
        let zero_encoding = match checkpoint_format {
            "gptq" => Encoding::GptqV1Zero,
            "gptq_v2" => Encoding::Unsigned,
            other => {
                return Err(qweight.unsupported("checkpoint_format", other, "gptq or gptq_v2"));
            }
        };
        let (width, per_word) = packing(qweight, "bits", bits)?;
        let [words, n] = qweight.dims("[packed K, N]")?;
        let k = match g_idx.map(|g_idx| g_idx.shape) {
            Some(&[k]) if (k as u64).div_ceil(per_word) == words => k as u64,
            _ => words * per_word,
        };
        let mut weights = Self::over(qweight, 1, n, k)?;
        let groups = weights.set_group_size(qweight, group_size)?;
        let zero_words = n.div_ceil(per_word);

        let word = weights.add(CODES, qweight, &[Dtype::I32], &[words, n])?;
        weights.description.code =
            Field { width, ..word }.laid_out(Layout::strided(32), packed_across_rows(width, n));
        weights.description.scale =
            weights.add(SCALES, scales, &Dtype::FLOATS, &[groups, n])?.column_major(n);
        let word = weights.add(ZEROS, qzeros, &[Dtype::I32], &[groups, zero_words])?;
        weights.description.zero =
            Field { width, encoding: zero_encoding, ..word }.column_major(zero_words * per_word);
        weights.set_group_index(g_idx)?;
        Ok(weights)
    }
}
