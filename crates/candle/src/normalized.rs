//! Linear layers whose input is a norm's output.

use candle_core::{Module, Result, Tensor};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Gated, Plain, WithSource};

use crate::cuda::with_scalar;
use crate::gated::Halves;
use crate::kernels::LayerEpilogue;
use crate::product::check_device;
use crate::projection::Projection;
use crate::{GatedLinear, Linear, RmsNorm};

impl Linear {
    /// The layer's result for `norm(x + residual)`, and that sum. With no residual the sum is `x`.
    ///
    /// If the layer quantizes its input, one kernel adds, normalizes and quantizes.
    ///
    /// # Errors
    /// As for [`RmsNorm::forward_add`] and `forward`.
    pub fn forward_norm(
        &self,
        norm: &RmsNorm,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        match self.has_residual {
            true => forward_norm::<WithSource>(self, Some(&self.projection), norm, x, residual),
            false => forward_norm::<Plain>(self, Some(&self.projection), norm, x, residual),
        }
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
        let projection = match &self.0 {
            Halves::Interleaved { projection, .. } => Some(projection),
            Halves::Apart(_) => None,
        };
        forward_norm::<Gated>(self, projection, norm, x, residual)
    }
}

/// `projection` is all of `layer`, if one is.
fn forward_norm<E: LayerEpilogue>(
    layer: &impl Module,
    projection: Option<&Projection>,
    norm: &RmsNorm,
    x: &Tensor,
    residual: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    let fusing = projection.and_then(|projection| Some((projection, projection.fusing_format()?)));
    if let Some((projection, format)) = fusing.filter(|_| norm.has_kernel() && x.elem_count() > 0) {
        norm.check(x, residual)?;
        check_device(x.device(), &projection.device, "matmul")?;
        return with_scalar!(x, "rms-norm", T in [BF16 bf16, F16 f16] => {
            projection.multiply_normalized::<T, E>(format, norm, x, residual)
        });
    }
    let (normalized, sum) = match residual {
        Some(residual) => norm.forward_add(x, residual)?,
        None => (norm.forward(x)?, x.clone()),
    };
    Ok((layer.forward(&normalized)?, sum))
}
