//! MXFP4 and NVFP4.

use super::{CODES, SCALES, TENSOR_SCALE};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Cause, Encoding, Field, Tensor, Weights};

const MX_GROUP: u64 = 32;
const NV_GROUP: u64 = 16;

impl<'a> Weights<'a> {
    /// Reads MXFP4 as gpt-oss stores it. `blocks` is `U8`, experts by N by K/32 by 16. `scales` is
    /// `U8` or `F8_E8M0`, experts by N by K/32. For one matrix, both may lack the first dimension.
    ///
    /// # Errors
    /// If the layer is damaged.
    pub fn mxfp4(blocks: Tensor<'_, 'a>, scales: Tensor<'_, 'a>) -> Result<Self> {
        const SHAPE: &str = "[experts, N, K / 32, 16] or [N, K / 32, 16]";
        let is_stack = blocks.shape.len() == 4;
        let [experts, n, groups, _] = if is_stack {
            blocks.dims(SHAPE)?
        } else {
            blocks.dims(SHAPE).map(|[n, groups, bytes]| [1, n, groups, bytes])?
        };
        let mut weights = Self::over(blocks, experts, n, groups * MX_GROUP)?;
        let shape = &[experts, n, groups, MX_GROUP / 2][usize::from(!is_stack)..];
        weights.set_fp4_codes(blocks, shape, MX_GROUP)?;
        let scale = weights.add(SCALES, scales, &Dtype::E8M0, &shape[..shape.len() - 1])?;
        weights.description.scale = scale.row_major(groups);
        Ok(weights)
    }

    /// Reads MXFP4 as compressed-tensors stores it. `weight_packed` is `U8`, N by K/2, and
    /// `weight_scale` is `U8` or `F8_E8M0`, N by K/32.
    ///
    /// # Errors
    /// If the layer is damaged.
    pub fn mxfp4_compressed_tensors(
        weight_packed: Tensor<'_, 'a>,
        weight_scale: Tensor<'_, 'a>,
    ) -> Result<Self> {
        let [n, bytes] = weight_packed.dims("[N, K / 2]")?;
        let mut weights = Self::over(weight_packed, 1, n, 2 * bytes)?;
        weights.set_fp4_codes(weight_packed, &[n, bytes], MX_GROUP)?;
        let groups = (2 * bytes).div_ceil(MX_GROUP);
        weights.description.scale =
            weights.add(SCALES, weight_scale, &Dtype::E8M0, &[n, groups])?.row_major(groups);
        Ok(weights)
    }

    /// Reads NVFP4 as ModelOpt stores it. `weight` is `U8`, N by K/2, and `weight_scale` is
    /// `F8_E4M3`, N by K/16. `weight_scale_2` is one `F32`, which **multiplies**.
    ///
    /// # Errors
    /// If the layer is damaged.
    pub fn nvfp4_modelopt(
        weight: Tensor<'_, 'a>,
        weight_scale: Tensor<'_, 'a>,
        weight_scale_2: Tensor<'_, 'a>,
    ) -> Result<Self> {
        let [n, bytes] = weight.dims("[N, K / 2]")?;
        let mut weights = Self::over(weight, 1, n, 2 * bytes)?;
        weights.set_fp4_codes(weight, &[n, bytes], NV_GROUP)?;
        let groups = (2 * bytes).div_ceil(NV_GROUP);
        weights.description.scale =
            weights.add(SCALES, weight_scale, &[Dtype::E4M3], &[n, groups])?.row_major(groups);
        let scalar: &[u64] = if weight_scale_2.shape.is_empty() { &[] } else { &[1] };
        weights.description.second_scale =
            weights.add(TENSOR_SCALE, weight_scale_2, &[Dtype::F32], scalar)?;
        Ok(weights)
    }

    /// Reads NVFP4 as compressed-tensors stores it. The tensors are like
    /// [ModelOpt's](Self::nvfp4_modelopt), but `weight_global_scale` **divides**.
    ///
    /// # Errors
    /// If the layer is damaged.
    pub fn nvfp4_compressed_tensors(
        weight_packed: Tensor<'_, 'a>,
        weight_scale: Tensor<'_, 'a>,
        weight_global_scale: Tensor<'_, 'a>,
    ) -> Result<Self> {
        let mut weights = Self::nvfp4_modelopt(weight_packed, weight_scale, weight_global_scale)?;
        let divisor = weights.description.second_scale.bits(&weights.tensors, 0, 0);
        if f32::from_bits(divisor) == 0.0 {
            return Err(weight_global_scale.error(Cause::ZeroDivisor));
        }
        weights.description.second_scale_divides = true;
        Ok(weights)
    }

    fn set_fp4_codes(&mut self, codes: Tensor<'_, 'a>, shape: &[u64], group: u64) -> Result<()> {
        let byte = self.add(CODES, codes, &[Dtype::U8], shape)?;
        let nibble = Field { width: 4, encoding: Encoding::E2m1, ..byte };
        self.description.code = nibble.row_major(self.description.columns.into());
        self.description.group_size = group as u32;
        Ok(())
    }
}
