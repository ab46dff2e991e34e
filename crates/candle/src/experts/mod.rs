//! A mixture of experts, from the router's logits to the combined output.

mod apart;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::VarBuilder;

use crate::product::check_alike;
use apart::Apart;

/// How the router's logits choose and weigh a token's experts. The weights are the logits' softmax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routing {
    /// The experts that each token goes to: `num_experts_per_tok`. Of equal logits, the first wins.
    pub top_k: usize,
    /// Whether the chosen experts' weights are scaled to add up to one: `norm_topk_prob`.
    pub renormalize: bool,
}

/// SwiGLU experts, each of which is `down(silu(gate(x)) * up(x))`. Its clones share the weights.
#[derive(Clone, Debug)]
pub struct Experts {
    hidden: usize,
    count: usize,
    weights: Apart,
}

impl Experts {
    /// Loads `{i}.gate_proj`, `{i}.up_proj` and `{i}.down_proj` for each of `count` experts, in whatever
    /// format the checkpoint holds them.
    ///
    /// # Errors
    /// As for [`linear_no_bias`](crate::linear_no_bias), or if there is no expert.
    pub fn load(hidden: usize, inner: usize, count: usize, vb: VarBuilder) -> Result<Self> {
        check_count(count)?;
        Ok(Self { hidden, count, weights: Apart::load(hidden, inner, count, &vb)? })
    }

    /// From GGUF's `ffn_gate_exps` and `ffn_up_exps`, which are `[experts, inner, hidden]`, and its
    /// `ffn_down_exps`, which is `[experts, hidden, inner]`. The layer takes and gives tensors of `dtype`.
    ///
    /// # Errors
    /// If the shapes do not agree, or there is no expert.
    pub fn from_qtensors(
        gate: &QTensor,
        up: &QTensor,
        down: &QTensor,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let (count, inner, hidden) = gate.shape().dims3()?;
        if up.shape() != gate.shape() || down.shape().dims() != [count, hidden, inner] {
            let [gate, up, down] = [gate, up, down].map(QTensor::shape);
            bail!(
                "the experts' gate, up and down weights are {gate:?}, {up:?} and {down:?}, which do not agree"
            );
        }
        check_count(count)?;
        Ok(Self { hidden, count, weights: Apart::from_qtensors([gate, up, down], dtype, device)? })
    }

    /// The weighted sum of what each token's experts make of it. `x` is `[.., hidden]`, and `router_logits`
    /// is `[.., experts]`.
    ///
    /// # Errors
    /// If the tensors do not suit each other or the layer, or if `top_k` is 0 or more than the experts.
    pub fn forward(&self, x: &Tensor, router_logits: &Tensor, routing: Routing) -> Result<Tensor> {
        check_alike(x, router_logits, "experts")?;
        let leading = x.dims().split_last().map_or(&[][..], |(_, leading)| leading);
        for (tensor, width) in [(x, self.hidden), (router_logits, self.count)] {
            if tensor.dims().split_last() != Some((&width, leading)) {
                let (expected, got) = ([leading, &[width]].concat().into(), tensor.shape().clone());
                let msg = "the experts' tokens and logits must suit the layer".to_owned();
                return Err(Error::UnexpectedShape { msg, expected, got }.bt());
            }
        }
        if !(1..=self.count).contains(&routing.top_k) {
            bail!("top_k is {}, and must be from 1 to the {} experts", routing.top_k, self.count);
        }
        crate::memory::keep(x);
        crate::memory::keep(router_logits);
        let tokens: usize = leading.iter().product();
        let (rows, logits) =
            (x.reshape((tokens, self.hidden))?, router_logits.reshape((tokens, self.count))?);
        self.weights.forward(&rows, &logits, routing)?.reshape(x.shape())
    }
}

fn check_count(count: usize) -> Result<()> {
    if count == 0 {
        bail!("a layer of experts needs at least one");
    }
    Ok(())
}
