//! The stand-in for `candle_nn::Linear`.

use candle_core::{Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use cutlass_rs::{Activation, Plain, WithSource};

use crate::Fp8Linear;
use crate::product::{Fused, multiply};

/// `activation(x·weightᵀ + bias)` in one launch. It stands in for [`candle_nn::Linear`] in inference.
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Tensor,
    pub(crate) fused: Fused,
}

impl Linear {
    /// `weight` is `[out, in]` and `bias` is `[out]`. Both are shared, and not copied.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, fused: Fused::new(bias, Activation::Identity) }
    }

    /// Applies `activation` after the bias.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.fused.activation = activation;
        self
    }

    /// The weight, `[out, in]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The bias, if there is one.
    pub fn bias(&self) -> Option<&Tensor> {
        self.fused.bias.as_ref()
    }

    /// `self.forward(x) + residual`, in the same launch.
    ///
    /// # Errors
    /// As for [`matmul`](crate::matmul), or if `residual` is not of the result's shape, type and device.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        multiply::<WithSource>(x, &self.weight.t()?, &self.fused, Some(residual))
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        multiply::<Plain>(x, &self.weight.t()?, &self.fused, None)
    }
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

/// Loads `weight` and `bias`, as [`candle_nn::linear()`] does.
///
/// # Errors
/// If a tensor is missing or has another shape, or the layer is quantized.
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// Loads `weight`, as [`candle_nn::linear_no_bias`] does.
///
/// # Errors
/// If it is missing or has another shape, or the layer is quantized.
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// Loads `weight`, and `bias` if asked, as [`candle_nn::linear_b`] does.
///
/// # Errors
/// If a tensor is missing or has another shape, or the layer is quantized.
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    if Fp8Linear::is_quantized(&vb) {
        bail!("{} is quantized, and its scales would be ignored; use Fp8Linear::load", vb.prefix());
    }
    candle_nn::linear_b(in_dim, out_dim, bias, vb).map(Linear::from)
}
