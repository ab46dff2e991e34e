//! Experts as separate layers, which the host routes tokens to.

use std::slice;
use std::sync::Arc;

use candle_core::quantized::{QTensor, ggml_file};
use candle_core::{D, DType, Device, Module, Result, Tensor};

use super::Routing;
use crate::load::Part;
use crate::{GatedLinear, Linear};

#[derive(Clone, Debug)]
pub struct Apart(Arc<[(GatedLinear, Linear)]>);

impl Apart {
    /// A part is one expert's matrix.
    pub fn new([gates, ups, downs]: [&[Part<'_>]; 3]) -> Result<Self> {
        let expert = |index: usize| {
            let gated = GatedLinear::from_parts(&gates[index], &ups[index])?;
            Ok((gated, Linear::from_parts(slice::from_ref(&downs[index]))?))
        };
        (0..gates.len()).map(expert).collect::<Result<_>>().map(Self)
    }

    pub fn from_qtensors(stacks: [&QTensor; 3], dtype: DType, device: &Device) -> Result<Self> {
        let [gates, ups, downs] = stacks.map(split);
        let expert = |((gate, up), down)| {
            let gated = GatedLinear::from_qtensors(&gate, &up, dtype, device)?;
            Ok((gated, Linear::from_qtensors(&[&down], None, dtype, device)?))
        };
        gates?.into_iter().zip(ups?).zip(downs?).map(expert).collect::<Result<_>>().map(Self)
    }

    pub fn forward(&self, x: &Tensor, logits: &Tensor, routing: Routing) -> Result<Tensor> {
        let (shape, tokens) = (x.shape(), logits.elem_count() / self.0.len());
        let (x, logits) =
            (x.reshape((tokens, x.dim(D::Minus1)?))?, logits.reshape((tokens, self.0.len()))?);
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
        for ((gated, down), (tokens, weights)) in self.0.iter().zip(routes) {
            if tokens.is_empty() {
                continue;
            }
            let (tokens, weights) = (Tensor::new(tokens, device)?, Tensor::new(weights, device)?);
            let results =
                down.forward(&gated.forward(&x.index_select(&tokens, 0)?)?)?.to_dtype(wide)?;
            let weighted = results.broadcast_mul(&weights.to_dtype(wide)?.unsqueeze(1)?)?;
            sum = sum.index_add(&tokens, &weighted, 0)?;
        }
        sum.to_dtype(x.dtype())?.reshape(shape)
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
