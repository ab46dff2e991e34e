//! The stand-in for `candle_nn::RmsNorm`.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;

use crate::product::check_alike;

/// `x / √(mean(x²) + eps) · weight` along the last dimension. It stands in for [`candle_nn::RmsNorm`] in inference.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    weight: Tensor,
    eps: f64,
}

impl RmsNorm {
    /// `weight` has an element for each of a row's. It is shared, and not copied.
    pub fn new(weight: Tensor, eps: f64) -> Self {
        Self { weight, eps }
    }

    /// The weight.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// What is added to the mean of the squares.
    pub fn eps(&self) -> f64 {
        self.eps
    }

    /// The norm of `x + residual`, and that sum, in one launch.
    ///
    /// # Errors
    /// If the tensors differ in shape, or differ from the weight in type, device or width.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<(Tensor, Tensor)> {
        let sum = (x + residual)?;
        Ok((self.forward(&sum)?, sum))
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        check_alike(x, &self.weight, "rms-norm")?;
        candle_nn::ops::rms_norm(&x.contiguous()?, &self.weight.contiguous()?, self.eps as f32)
    }
}

impl From<candle_nn::RmsNorm> for RmsNorm {
    fn from(norm: candle_nn::RmsNorm) -> Self {
        Self::new(norm.weight().clone(), norm.eps())
    }
}

/// Loads `weight`, as [`candle_nn::rms_norm`] does.
///
/// # Errors
/// If it is missing or has another shape.
pub fn rms_norm(size: usize, eps: f64, vb: VarBuilder) -> Result<RmsNorm> {
    candle_nn::rms_norm(size, eps, vb).map(RmsNorm::from)
}
