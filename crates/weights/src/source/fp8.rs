//! FP8, with a scale for the tensor, for each row or for each block.

use super::{CODES, SCALES};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Layout, Tensor, Weights};

pub(crate) const BLOCK: u16 = 128;

impl<'a> Weights<'a> {
    /// Reads FP8. `weight` is `F8_E4M3` or `F8_E5M2`, N by K. Its codes are not checked for NaNs.
    ///
    /// `scale` multiplies, even where its name is `weight_scale_inv`. It is `F16`, `BF16`, `F32`, or
    /// E8M0 as `F8_E8M0` or `U8`. Its shape says what each element scales:
    ///
    /// | Shape | Scales |
    /// |---|---|
    /// | `[]`, `[1]` or `[1, 1]` | The tensor |
    /// | `[N]` or `[N, 1]` | A row |
    /// | `[N / 128, K / 128]`, rounded up | A block of 128×128 |
    ///
    /// # Errors
    /// If the layer is damaged, or has blocks of another size.
    pub fn fp8(weight: Tensor<'_, 'a>, scale: Tensor<'_, 'a>) -> Result<Self> {
        let [n, k] = weight.dims("[N, K]")?;
        let mut weights = Self::over(weight, 1, n, k)?;
        weights.description.code =
            weights.add(CODES, weight, &[Dtype::E4M3, Dtype::E5M2], &[n, k])?.row_major(k);

        let blocks = [n, k].map(|extent| extent.div_ceil(BLOCK.into()));
        let shapes: [&[u64]; 6] = [&[], &[1], &[1, 1], &[n], &[n, 1], &blocks];
        let shape = shapes.into_iter().find(|shape| scale.has_shape(shape)).ok_or_else(|| {
            scale.wrong_shape(format!("[1], [{n}, 1] or, for blocks of 128 by 128, {blocks:?}"))
        })?;
        let dtypes = [&Dtype::FLOATS[..], &Dtype::E8M0].concat();
        let first = weights.add(SCALES, scale, &dtypes, shape)?;
        weights.description.scale = match shape {
            [] | [1] | [1, 1] => first,
            [rows] | [rows, 1] if *rows == n => first.row_major(1),
            _ => {
                weights.description.group_size = BLOCK.into();
                let grid = first.row_major(blocks[1]);
                grid.laid_out(Layout::new(&[(BLOCK, 0)], grid.rows.outer_stride), grid.columns)
            }
        };
        Ok(weights)
    }
}
