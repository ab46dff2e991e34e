//! Signed bytes, with a scale for the tensor or for each row.

use super::{CODES, SCALES};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Tensor, Weights};

impl<'a> Weights<'a> {
    /// Reads symmetric int8, as W8A8 checkpoints store it. `weight` is `I8`, N by K. `scale` is `F16`,
    /// `BF16` or `F32`, with one element or one for each row.
    ///
    /// # Errors
    /// If the layer is damaged.
    pub fn int8(weight: Tensor<'_, 'a>, scale: Tensor<'_, 'a>) -> Result<Self> {
        let [n, k] = weight.dims("[N, K]")?;
        let mut weights = Self::over(weight, 1, n, k)?;
        weights.description.code = weights.add(CODES, weight, &[Dtype::I8], &[n, k])?.row_major(k);

        let shapes: [&[u64]; 5] = [&[], &[1], &[1, 1], &[n], &[n, 1]];
        let shape = (shapes.into_iter().find(|shape| scale.has_shape(shape)))
            .ok_or_else(|| scale.wrong_shape(format!("[1] or [{n}, 1]")))?;
        let first = weights.add(SCALES, scale, &Dtype::FLOATS, shape)?;
        weights.description.scale = first.row_major((shape.first() == Some(&n)).into());
        Ok(weights)
    }
}
