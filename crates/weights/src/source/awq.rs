//! AWQ, in its `gemm` layout.

use super::{CODES, SCALES, ZEROS};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Field, Layout, Tensor, Weights};

/// An AWQ layer: keys of its `quantization_config`, and its tensors. It has G groups.
#[derive(Clone, Copy, Debug)]
pub struct Awq<'header, 'a> {
    /// `"gemm"`, in either case.
    pub version: &'header str,
    /// 4.
    pub bits: u32,
    /// As [GPTQ's](crate::Gptq::group_size).
    pub group_size: i64,
    /// `I32`, K by N/8.
    pub qweight: Tensor<'header, 'a>,
    /// `I32`, G by N/8.
    pub qzeros: Tensor<'header, 'a>,
    /// `F16`, `BF16` or `F32`, G by N.
    pub scales: Tensor<'header, 'a>,
}

impl<'a> Weights<'a> {
    /// Reads an AWQ layer.
    ///
    /// # Errors
    /// If the layer is damaged or unsupported.
    pub fn awq(layer: Awq<'_, 'a>) -> Result<Self> {
        let Awq { version, bits, group_size, qweight, qzeros, scales } = layer;
        if !version.eq_ignore_ascii_case("gemm") {
            return Err(qweight.unsupported("version", version, "gemm"));
        }
        if bits != 4 {
            return Err(qweight.unsupported("bits", bits, "4"));
        }
        let [k, words] = qweight.dims("[K, N / 8]")?;
        let n = words * 8;
        let mut weights = Self::over(qweight, 1, n, k)?;
        let groups = weights.set_group_size(qweight, group_size)?;

        // A word has its four even rows in the low half, and its odd rows in the high half.
        let rows = Layout::new(&[(2, 16), (4, 4)], 32);
        let nibbles = |word| Field { width: 4, ..word }.laid_out(rows, Layout::strided(32 * words));
        weights.description.code =
            nibbles(weights.add(CODES, qweight, &[Dtype::I32], &[k, words])?);
        weights.description.zero =
            nibbles(weights.add(ZEROS, qzeros, &[Dtype::I32], &[groups, words])?);
        weights.description.scale =
            weights.add(SCALES, scales, &Dtype::FLOATS, &[groups, n])?.column_major(n);
        Ok(weights)
    }
}
