//! Linear layers whose input is a norm's output.

use candle_core::{Module, Result, Tensor};

use crate::{GatedLinear, Linear, RmsNorm};

impl Linear {
    /// The layer's result for `norm(x + residual)`, and that sum. With no residual the sum is `x`.
    ///
    /// # Errors
    /// As for [`RmsNorm::forward_add`] and `forward`.
    pub fn forward_norm(
        &self,
        norm: &RmsNorm,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        forward_norm(self, norm, x, residual)
    }
}

impl GatedLinear {
    /// As [`Linear::forward_norm`].
    ///
    /// # Errors
    /// The same.
    pub fn forward_norm(
        &self,
        norm: &RmsNorm,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        forward_norm(self, norm, x, residual)
    }
}

fn forward_norm(
    layer: &impl Module,
    norm: &RmsNorm,
    x: &Tensor,
    residual: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    let (normalized, sum) = match residual {
        Some(residual) => norm.forward_add(x, residual)?,
        None => (norm.forward(x)?, x.clone()),
    };
    Ok((layer.forward(&normalized)?, sum))
}
