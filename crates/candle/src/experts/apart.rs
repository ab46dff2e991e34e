//! Experts as separate layers, which the host routes tokens to.

use std::sync::Arc;

use candle_core::quantized::{QTensor, ggml_file};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::VarBuilder;

use super::Routing;

#[derive(Clone, Debug)]
pub struct Apart(Arc<[[candle_nn::Linear; 3]]>);

impl Apart {
    pub fn load(hidden: usize, inner: usize, count: usize, vb: &VarBuilder) -> Result<Self> {
        let expert = |index: usize| {
            let layer = |from, to, name| candle_nn::linear_no_bias(from, to, vb.pp(index).pp(name));
            Ok([
                layer(hidden, inner, "gate_proj")?,
                layer(hidden, inner, "up_proj")?,
                layer(inner, hidden, "down_proj")?,
            ])
        };
        (0..count).map(expert).collect::<Result<_>>().map(Self)
    }

    pub fn from_qtensors(stacks: [&QTensor; 3], dtype: DType, device: &Device) -> Result<Self> {
        let [gate, up, down] = stacks.map(split);
        let layer = |weight: QTensor| -> Result<_> {
            Ok(candle_nn::Linear::new(weight.dequantize(device)?.to_dtype(dtype)?, None))
        };
        let expert = |((gate, up), down)| Ok([layer(gate)?, layer(up)?, layer(down)?]);
        gate?.into_iter().zip(up?).zip(down?).map(expert).collect::<Result<_>>().map(Self)
    }

    /// `x` and `logits` have a row for each token.
    pub fn forward(&self, x: &Tensor, logits: &Tensor, routing: Routing) -> Result<Tensor> {
        let mut routes = vec![(Vec::new(), Vec::new()); self.0.len()];
        for (token, logits) in logits.to_dtype(DType::F32)?.to_vec2()?.iter().enumerate() {
            for (expert, weight) in choose(logits, routing) {
                routes[expert].0.push(token as u32);
                routes[expert].1.push(weight);
            }
        }
        let (x, device) = (x.contiguous()?, x.device());
        let wide = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let mut sum = Tensor::zeros(x.shape(), wide, device)?;
        for ([gate, up, down], (tokens, weights)) in self.0.iter().zip(routes) {
            if tokens.is_empty() {
                continue;
            }
            let (tokens, weights) = (Tensor::new(tokens, device)?, Tensor::new(weights, device)?);
            let own = x.index_select(&tokens, 0)?;
            let results = down
                .forward(&(gate.forward(&own)?.silu()? * up.forward(&own)?)?)?
                .to_dtype(wide)?;
            let weighted = results.broadcast_mul(&weights.to_dtype(wide)?.unsqueeze(1)?)?;
            sum = sum.index_add(&tokens, &weighted, 0)?;
        }
        sum.to_dtype(x.dtype())
    }
}

/// A token's experts, each with its weight.
fn choose(logits: &[f32], routing: Routing) -> impl Iterator<Item = (usize, f32)> {
    let mut ranked = Vec::from_iter(0..logits.len());
    // Adding zero makes the two zeros equal.
    ranked.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
    let largest = logits[ranked[0]];
    let share = move |expert: usize| (logits[expert] - largest).exp();
    let counted = if routing.renormalize { routing.top_k } else { logits.len() };
    let total: f32 = ranked[..counted].iter().copied().map(share).sum();
    ranked.into_iter().take(routing.top_k).map(move |expert| (expert, share(expert) / total))
}

/// Each expert's matrix, on the CPU.
fn split(stack: &QTensor) -> Result<Vec<QTensor>> {
    let ((count, rows, cols), bytes) = (stack.shape().dims3()?, stack.data()?);
    let each = bytes.len() / count;
    let matrix = |index: usize| {
        let own = &bytes[index * each..][..each];
        ggml_file::qtensor_from_ggml(stack.dtype(), own, vec![rows, cols], &Device::Cpu)
    };
    (0..count).map(matrix).collect()
}
