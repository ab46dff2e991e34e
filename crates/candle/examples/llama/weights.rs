//! Linear layers from safetensors or from GGUF.

use candle_core::Result;
use candle_nn::VarBuilder;
use cutlass_rs_candle::{Experts, GatedLinear, Linear, Quantize};

use crate::config::Moe;
use crate::gguf::Gguf;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Layers {
    /// This crate's, in the checkpoint's own format.
    Cutlass,
    /// This crate's, with dense weights rounded to FP8 as they are loaded.
    Fp8,
    /// This crate's, with dense weights rounded to int4 in groups of 128.
    Int4,
    /// candle's own, which on a GPU are cuBLAS.
    Candle,
}

pub struct Weights {
    pub vb: VarBuilder<'static>,
    /// The file that `vb` reads, if it is GGUF. Linear layers take its tensors as they are stored.
    pub gguf: Option<Gguf>,
    pub layers: Layers,
}

impl Weights {
    /// One layer from several that share an input. Each part is its width and its tensors.
    pub fn linear(&self, inputs: usize, parts: &[(usize, VarBuilder)]) -> Result<Linear> {
        self.rounded(self.as_stored(inputs, parts)?, Linear::quantize)
    }

    /// The same for the head and the routers, which published checkpoints do not round either.
    pub fn as_stored(&self, inputs: usize, parts: &[(usize, VarBuilder)]) -> Result<Linear> {
        let Some(file) = &self.gguf else { return Linear::load_concatenated(inputs, parts) };
        let parts = parts.iter().map(|(width, vb)| file.quantized(&name(vb), (*width, inputs)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Linear::from_qtensors(&Vec::from_iter(&parts), None, self.vb.dtype(), self.vb.device())
    }

    pub fn gated(
        &self,
        inputs: usize,
        width: usize,
        gate: VarBuilder,
        up: VarBuilder,
    ) -> Result<GatedLinear> {
        let layer = match &self.gguf {
            None => GatedLinear::load(inputs, width, gate, up)?,
            Some(file) => {
                let read = |vb| file.quantized(&name(vb), (width, inputs));
                GatedLinear::from_qtensors(&read(&gate)?, &read(&up)?, up.dtype(), up.device())?
            }
        };
        self.rounded(layer, GatedLinear::quantize)
    }

    pub fn experts(&self, hidden: usize, moe: &Moe, vb: VarBuilder) -> Result<Experts> {
        let (count, inner) = (moe.num_experts, moe.moe_intermediate_size);
        let layer = match &self.gguf {
            None => Experts::load(hidden, inner, count, vb)?,
            Some(file) => {
                let read =
                    |part, rows, cols| file.quantized(&name(&vb.pp(part)), (count, rows, cols));
                let (gate, up) =
                    (read("gate_proj", inner, hidden)?, read("up_proj", inner, hidden)?);
                let down = read("down_proj", hidden, inner)?;
                Experts::from_qtensors(&gate, &up, &down, vb.dtype(), vb.device())?
            }
        };
        self.rounded(layer, Experts::quantize)
    }

    fn rounded<L>(&self, layer: L, quantize: fn(&L, Quantize) -> Result<L>) -> Result<L> {
        match self.layers {
            Layers::Cutlass | Layers::Candle => Ok(layer),
            Layers::Fp8 => quantize(&layer, Quantize::Fp8),
            Layers::Int4 => quantize(&layer, Quantize::Int4),
        }
    }
}

fn name(layer: &VarBuilder) -> String {
    format!("{}.weight", layer.prefix())
}
