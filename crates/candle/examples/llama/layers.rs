//! The three kinds of linear layer that the model can run on.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use cutlass_rs_candle::{Fp8GatedLinear, Fp8Linear, GatedLinear, Linear, linear_no_bias};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Layers {
    /// This crate's. A layer that the checkpoint has quantized is FP8.
    Cutlass,
    /// The same, and the other layers are quantized as they are loaded.
    Fp8,
    /// candle's own, which on a GPU are cuBLAS.
    Candle,
}

pub enum Projection {
    Candle(candle_nn::Linear),
    Dense(Linear),
    Fp8(Fp8Linear),
}

pub enum SwiGlu {
    Candle { gate: candle_nn::Linear, up: candle_nn::Linear },
    Dense(GatedLinear),
    Fp8(Fp8GatedLinear),
}

impl Layers {
    pub fn unquantized(self) -> Self {
        if self == Self::Fp8 { Self::Cutlass } else { self }
    }

    /// One layer from several that share an input. Each part is its width and its tensors.
    pub fn projection(self, inputs: usize, parts: &[(usize, VarBuilder)]) -> Result<Projection> {
        if self != Self::Candle && Fp8Linear::is_quantized(&parts[0].1) {
            return Fp8Linear::load_concatenated(inputs, parts).map(Projection::Fp8);
        }
        let weights = parts.iter().map(|(width, vb)| weight(inputs, *width, vb.clone()));
        self.dense(Tensor::cat(&weights.collect::<Result<Vec<_>>>()?, 0)?)
    }

    pub fn dense(self, weight: Tensor) -> Result<Projection> {
        Ok(match self {
            Self::Candle => Projection::Candle(candle_nn::Linear::new(weight, None)),
            Self::Cutlass => Projection::Dense(Linear::new(weight, None)),
            Self::Fp8 => Projection::Fp8(Fp8Linear::quantize(&Linear::new(weight, None))?),
        })
    }

    pub fn swiglu(
        self,
        inputs: usize,
        width: usize,
        gate: VarBuilder,
        up: VarBuilder,
    ) -> Result<SwiGlu> {
        if self == Self::Candle {
            let load =
                |vb| weight(inputs, width, vb).map(|weight| candle_nn::Linear::new(weight, None));
            return Ok(SwiGlu::Candle { gate: load(gate)?, up: load(up)? });
        }
        if Fp8Linear::is_quantized(&gate) {
            return Fp8GatedLinear::load(inputs, width, gate, up).map(SwiGlu::Fp8);
        }
        let load = |vb| linear_no_bias(inputs, width, vb);
        let dense = GatedLinear::new(&load(gate)?, &load(up)?)?;
        Ok(if self == Self::Fp8 {
            SwiGlu::Fp8(Fp8GatedLinear::quantize(&dense)?)
        } else {
            SwiGlu::Dense(dense)
        })
    }
}

/// Unlike candle's loader, this refuses a quantized weight.
fn weight(inputs: usize, width: usize, vb: VarBuilder) -> Result<Tensor> {
    Ok(linear_no_bias(inputs, width, vb)?.weight().clone())
}

impl Projection {
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        match self {
            Self::Candle(layer) => layer.forward(x)? + residual,
            Self::Dense(layer) => layer.forward_add(x, residual),
            Self::Fp8(layer) => layer.forward_add(x, residual),
        }
    }
}

impl Module for Projection {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Candle(layer) => layer.forward(x),
            Self::Dense(layer) => layer.forward(x),
            Self::Fp8(layer) => layer.forward(x),
        }
    }
}

impl Module for SwiGlu {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Candle { gate, up } => gate.forward(x)?.silu()? * up.forward(x)?,
            Self::Dense(layer) => layer.forward(x),
            Self::Fp8(layer) => layer.forward(x),
        }
    }
}
