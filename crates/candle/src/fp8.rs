//! Layers that are known to be FP8.

use std::collections::HashMap;

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use cutlass_rs::Activation;

use crate::load::{Part, Reader};
use crate::{GatedLinear, Linear, Quantize};

const BLOCK: usize = 128;

/// Despite its name, `weight_scale_inv` also multiplies the weight.
const SCALES: [&str; 2] = ["weight_scale", "weight_scale_inv"];

/// A [`Linear`] in E4M3. Its inputs and results are bf16 or f16. `Linear` loads such layers too.
#[derive(Clone, Debug)]
pub struct Fp8Linear(Linear);

impl Fp8Linear {
    /// Whether `vb` has the scales of a quantized layer. Checkpoints leave some layers unquantized.
    pub fn is_quantized(vb: &VarBuilder) -> bool {
        scales_name(&Reader::new(vb)).is_some()
    }

    /// Loads a quantized `weight`, its scales, and `bias` if there is one. [The manual](crate::manual::linear#fp8)
    /// lists the formats.
    ///
    /// # Errors
    /// If a tensor is missing or has another shape.
    pub fn load(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Self> {
        Self::load_concatenated(in_dim, &[(out_dim, vb)])
    }

    /// Loads layers that share an input as one, as [`Linear::load_concatenated`] does.
    ///
    /// # Errors
    /// As for [`load`](Self::load). Also if there is no part.
    pub fn load_concatenated(in_dim: usize, parts: &[(usize, VarBuilder)]) -> Result<Self> {
        let parts = parts.iter().map(|(out_dim, vb)| read(in_dim, *out_dim, vb));
        Linear::from_parts(&parts.collect::<Result<Vec<_>>>()?).map(Self)
    }

    /// Loads one `weight`, such as a `qkv_proj`, whose parts of `out_dims` rows were quantized apart and
    /// then joined. Each part has blocks of its own, or one scale. For a weight that was quantized
    /// whole, use [`load`](Self::load).
    ///
    /// # Errors
    /// As for [`load`](Self::load). Also if there is no part.
    pub fn load_fused(in_dim: usize, out_dims: &[usize], vb: VarBuilder) -> Result<Self> {
        let (layer, reader) = (vb.prefix(), Reader::new(&vb));
        let rows = out_dims.iter().try_fold(0, |sum: usize, &rows| sum.checked_add(rows));
        let Some(rows) = rows.filter(|_| !out_dims.is_empty()) else {
            bail!("{layer}.weight cannot have parts of {out_dims:?} rows")
        };
        let Some(name) = scales_name(&reader) else { return Self::load(in_dim, rows, vb) };
        let (weight, scales) =
            (reader.matrix([rows, in_dim], DType::F8E4M3)?, reader.fp8_scales(name)?);
        let bias = vb.contains_tensor("bias").then(|| vb.get(rows, "bias")).transpose()?;
        let blocks = Vec::from_iter(out_dims.iter().map(|rows| rows.div_ceil(BLOCK)));
        let all_blocks: usize = blocks.iter().sum();
        // The rows of scales that each part has.
        let counts = match *scales.dims() {
            [count] | [count, 1] if count == out_dims.len() => vec![1; count],
            [down, _] | [down, 1, _, 1] if down == all_blocks && down != rows => blocks,
            _ => return Self::load(in_dim, rows, vb),
        };
        let (mut parts, mut first, mut first_scale) = (Vec::new(), 0, 0);
        for (&rows, count) in out_dims.iter().zip(counts) {
            let mut own = vec![
                ("weight", weight.narrow(0, first, rows)?),
                (name, scales.narrow(0, first_scale, count)?),
            ];
            own.extend(
                bias.as_ref()
                    .map(|it| it.narrow(0, first, rows))
                    .transpose()?
                    .map(|it| ("bias", it)),
            );
            parts.push((rows, holding(own, &vb)));
            (first, first_scale) = (first + rows, first_scale + count);
        }
        Self::load_concatenated(in_dim, &parts)
    }

    /// Quantizes `layer` on its GPU, with a scale for each output channel.
    ///
    /// # Errors
    /// If the weight is not a matrix of bf16 or f16 on a CUDA device, or the GPU has no FP8 kernels.
    pub fn quantize(layer: &Linear) -> Result<Self> {
        layer.quantize(Quantize::Fp8).map(Self)
    }

    /// Applies `activation` after the bias.
    #[must_use]
    pub fn with_activation(self, activation: Activation) -> Self {
        Self(self.0.with_activation(activation))
    }

    /// `self.forward(x) + residual`, as [`Linear::forward_add`] gives it.
    ///
    /// # Errors
    /// If `x` or `residual` does not suit the layer.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.0.forward_add(x, residual)
    }

    /// The same layer, with all of [`Linear`]'s methods.
    pub fn into_linear(self) -> Linear {
        self.0
    }
}

impl Module for Fp8Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

/// A [`GatedLinear`] in E4M3. Its inputs and results are bf16 or f16. `GatedLinear` loads such layers too.
#[derive(Clone, Debug)]
pub struct Fp8GatedLinear(GatedLinear);

impl Fp8GatedLinear {
    /// Loads the two halves, as [`Fp8Linear::load`] does, and interleaves them. Nothing is rounded again.
    ///
    /// # Errors
    /// As for [`Fp8Linear::load`].
    pub fn load(in_dim: usize, out_dim: usize, gate: VarBuilder, up: VarBuilder) -> Result<Self> {
        let (gate, up) = (read(in_dim, out_dim, &gate)?, read(in_dim, out_dim, &up)?);
        GatedLinear::from_parts(&gate, &up).map(Self)
    }

    /// Quantizes `layer` on its GPU, with a scale for each output channel.
    ///
    /// # Errors
    /// As for [`Fp8Linear::quantize`].
    pub fn quantize(layer: &GatedLinear) -> Result<Self> {
        layer.quantize(Quantize::Fp8).map(Self)
    }

    /// Applies `activation` to the gate, in place of SiLU.
    #[must_use]
    pub fn with_activation(self, activation: Activation) -> Self {
        Self(self.0.with_activation(activation))
    }
}

impl Module for Fp8GatedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

fn scales_name(reader: &Reader<'_>) -> Option<&'static str> {
    SCALES.into_iter().find(|name| reader.has(name))
}

fn read(in_dim: usize, out_dim: usize, vb: &VarBuilder) -> Result<Part<'static>> {
    let reader = Reader::new(vb);
    if scales_name(&reader).is_some() {
        return Part::read_for_any_type(in_dim, out_dim, vb);
    }
    if !reader.invents_tensors() {
        let layer = vb.prefix();
        bail!("{layer} has neither weight_scale nor weight_scale_inv, so it is not an FP8 layer");
    }
    let invented = vec![
        ("weight", reader.matrix([out_dim, in_dim], DType::F8E4M3)?),
        ("weight_scale", Tensor::ones(1, DType::F32, &Device::Cpu)?),
        ("bias", vb.get(out_dim, "bias")?),
    ];
    Part::read_for_any_type(in_dim, out_dim, &holding(invented, vb))
}

/// A builder like `vb`, with only these tensors.
fn holding(tensors: Vec<(&str, Tensor)>, vb: &VarBuilder) -> VarBuilder<'static> {
    let named = tensors.into_iter().map(|(name, it)| (format!("{}.{name}", vb.prefix()), it));
    VarBuilder::from_tensors(HashMap::from_iter(named), vb.dtype(), vb.device()).pp(vb.prefix())
}
