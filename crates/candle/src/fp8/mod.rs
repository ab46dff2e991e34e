//! Layers whose weights are FP8, and whose inputs are quantized at each call.

mod checkpoint;
mod scales;
mod scratch;
mod weight;

use std::sync::Arc;

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use checkpoint::Stored;
use cutlass_rs::{Activation, Gated, Plain, WithSource};
use weight::Weight;

use crate::gated::swiglu;
use crate::product::Fused;
use crate::{GatedLinear, Linear};

/// A [`Linear`] in E4M3. Its inputs and results are bf16 or f16.
#[derive(Clone, Debug)]
pub struct Fp8Linear {
    weight: Arc<Weight>,
    fused: Fused,
}

impl Fp8Linear {
    /// Whether `vb` has the scales of a quantized layer. Checkpoints leave some layers unquantized.
    pub fn is_quantized(vb: &VarBuilder) -> bool {
        scales::name(vb).is_some()
    }

    /// Loads a quantized `weight`, its scales, and `bias` if there is one. The [crate's page](crate#fp8)
    /// lists the formats.
    ///
    /// # Errors
    /// If a tensor is missing or has another shape, or the builder's device is not CUDA.
    pub fn load(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Self> {
        Self::load_concatenated(in_dim, &[(out_dim, vb)])
    }

    /// Loads layers that share an input, such as the queries', keys' and values', as one. Each part is its
    /// `out_dim` and its builder, and their results lie side by side. A part that follows one which ends
    /// within a block of scales takes another launch.
    ///
    /// # Errors
    /// As for [`load`](Self::load). Also if there is no part, or if the parts' kinds of scale differ.
    pub fn load_concatenated(in_dim: usize, parts: &[(usize, VarBuilder)]) -> Result<Self> {
        let stored = parts.iter().map(|(out_dim, vb)| Stored::read(in_dim, &[*out_dim], vb));
        Self::upload(Stored::concatenate(stored.collect::<Result<_>>()?)?)
    }

    /// Loads one `weight`, such as a `qkv_proj`, whose parts of `out_dims` rows were quantized apart and
    /// then joined. Each part has blocks of its own, or one scale. For a weight that was quantized
    /// whole, use [`load`](Self::load).
    ///
    /// # Errors
    /// As for [`load`](Self::load). Also if there is no part.
    pub fn load_fused(in_dim: usize, out_dims: &[usize], vb: VarBuilder) -> Result<Self> {
        Self::upload(Stored::read(in_dim, out_dims, &vb)?)
    }

    fn upload(stored: Stored) -> Result<Self> {
        let fused = Fused::new(stored.bias.clone(), Activation::Identity);
        Ok(Self { weight: Arc::new(Weight::upload(stored)?), fused })
    }

    /// Quantizes `layer` on its GPU, with a scale for each output channel.
    ///
    /// # Errors
    /// If the weight is not a matrix of bf16 or f16 on a CUDA device.
    pub fn quantize(layer: &Linear) -> Result<Self> {
        Ok(Self { weight: Arc::new(Weight::quantize(layer.weight())?), fused: layer.fused.clone() })
    }

    /// Applies `activation` after the bias.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.fused.activation = activation;
        self
    }

    /// `self.forward(x) + residual`, with the addition in the product's launch.
    ///
    /// # Errors
    /// If `x` or `residual` does not suit the layer, or if the GPU has no FP8 kernels.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.weight.multiply::<WithSource>(x, &self.fused, Some(residual))
    }
}

impl Module for Fp8Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.weight.multiply::<Plain>(x, &self.fused, None)
    }
}

/// A [`GatedLinear`] in E4M3. Its inputs and results are bf16 or f16.
#[derive(Clone, Debug)]
pub struct Fp8GatedLinear {
    weight: Arc<Weight>,
    fused: Fused,
}

impl Fp8GatedLinear {
    /// Loads the two halves, as [`Fp8Linear::load`] does, and interleaves them. Nothing is rounded again.
    ///
    /// # Errors
    /// As for [`Fp8Linear::load`]. Also if the halves' kinds of scale differ.
    pub fn load(in_dim: usize, out_dim: usize, gate: VarBuilder, up: VarBuilder) -> Result<Self> {
        let (gate, up) =
            (Stored::read(in_dim, &[out_dim], &gate)?, Stored::read(in_dim, &[out_dim], &up)?);
        let fused = swiglu(out_dim, gate.bias.as_ref(), up.bias.as_ref())?;
        Ok(Self { weight: Arc::new(Weight::upload_interleaved(gate, up)?), fused })
    }

    /// Quantizes `layer` on its GPU, with a scale for each output channel.
    ///
    /// # Errors
    /// If the weight is not bf16 or f16.
    pub fn quantize(layer: &GatedLinear) -> Result<Self> {
        Ok(Self { weight: Arc::new(Weight::quantize(&layer.weight)?), fused: layer.fused.clone() })
    }

    /// Applies `activation` to the gate, in place of SiLU.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.fused.activation = activation;
        self
    }
}

impl Module for Fp8GatedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.weight.multiply::<Gated>(x, &self.fused, None)
    }
}
