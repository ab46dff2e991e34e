//! A mixture of experts, from the router's logits to the combined output.

mod apart;
mod grouped;

use std::slice;

use apart::Apart;
use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::var_builder::Shard;
use grouped::Grouped;

use crate::load::{Part, Source};
use crate::matrix::Quantize;
use crate::product::{check_alike, check_device};

/// How the router's logits choose and weigh a token's experts. The weights are the logits' softmax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routing {
    /// The experts that each token goes to: `num_experts_per_tok`. Of equal logits, the first wins.
    pub top_k: usize,
    /// Whether the chosen experts' weights are scaled to add up to one: `norm_topk_prob`.
    pub renormalize: bool,
}

/// SwiGLU experts, each of which is `down(silu(gate(x)) * up(x))`. Its clones share the weights.
///
/// On CUDA, in bf16 or f16, it reads nothing back to the host, and so can be captured in a [`Graph`](crate::Graph).
/// Some layers [cannot](Self::is_grouped) run that way.
#[derive(Clone, Debug)]
pub struct Experts {
    hidden: usize,
    count: usize,
    dtype: DType,
    device: Device,
    weights: Weights,
}

#[derive(Clone, Debug)]
enum Weights {
    Grouped(Grouped),
    Apart(Apart),
}

impl Weights {
    fn new(
        grouped: Option<Grouped>,
        device: &Device,
        apart: impl FnOnce() -> Result<Apart>,
    ) -> Result<Self> {
        if grouped.is_none() && device.is_cuda() {
            log::info!("no grouped kernel takes a layer of experts, so the host routes its tokens");
        }
        grouped.map_or_else(|| apart().map(Self::Apart), |grouped| Ok(Self::Grouped(grouped)))
    }
}

impl Experts {
    /// Loads `{i}.gate_proj`, `{i}.up_proj` and `{i}.down_proj` for each of `count` experts, in whatever
    /// format the checkpoint holds them. A [shard](Source) along dimension 0 divides each expert's `inner`,
    /// and you then add up the ranks' results.
    ///
    /// # Errors
    /// As for [`Linear::load`](crate::Linear::load), or if there is no expert.
    pub fn load<'a>(
        hidden: usize,
        inner: usize,
        count: usize,
        source: impl Source<'a>,
    ) -> Result<Self> {
        check_count(count)?;
        let (vb, shard) = source.open();
        if shard.dim != 0 {
            bail!("experts are sharded along dimension 0, not {}", shard.dim);
        }
        let read = |name, [from, to]: [usize; 2], dim| -> Result<Vec<_>> {
            let own = |index| (vb.pp(index).pp(name), Shard { dim, ..shard });
            (0..count).map(|index| Part::read(from, to, &own(index))).collect()
        };
        let (gates, ups) =
            (read("gate_proj", [hidden, inner], 0)?, read("up_proj", [hidden, inner], 0)?);
        let parts = [&gates[..], &ups, &read("down_proj", [inner, hidden], 1)?];
        let weights = Weights::new(Grouped::new(parts)?, vb.device(), || Apart::new(parts))?;
        Ok(Self { hidden, count, dtype: vb.dtype(), device: vb.device().clone(), weights })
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
        let stacks = [gate, up, down];
        let group = || {
            let [gate, up, down] = stacks.map(|stack| Part::of_qtensor(stack, dtype, device));
            Grouped::new([&gate?, &up?, &down?].map(slice::from_ref))
        };
        let grouped = if device.is_cuda() { group()? } else { None };
        let weights =
            Weights::new(grouped, device, || Apart::from_qtensors(stacks, dtype, device))?;
        Ok(Self { hidden, count, dtype, device: device.clone(), weights })
    }

    /// Rounds dense experts on their GPU. The original can then be dropped.
    ///
    /// # Errors
    /// As for [`Linear::quantize`](crate::Linear::quantize), or if they are not [grouped](Self::is_grouped).
    pub fn quantize(&self, how: Quantize) -> Result<Self> {
        let Weights::Grouped(all) = &self.weights else {
            bail!("only experts that run in grouped products on a GPU can be quantized")
        };
        let weights = Weights::Grouped(all.quantize(how, self.count, self.dtype, &self.device)?);
        Ok(Self { weights, ..self.clone() })
    }

    /// Whether all the experts run in two grouped products. If not, the host reads the logits back and calls
    /// each expert in turn. That is so on devices other than CUDA, and for experts that are in f32, have
    /// biases, differ in format, are of a GGUF type with no kernel, or whose `hidden` is not a multiple of 8.
    pub fn is_grouped(&self) -> bool {
        matches!(self.weights, Weights::Grouped(_))
    }

    /// The weighted sum of what each token's experts make of it. `x` is `[.., hidden]`, and `router_logits`
    /// is `[.., experts]`.
    ///
    /// # Errors
    /// If the tensors do not suit each other or the layer, or if `top_k` is 0 or more than the experts.
    pub fn forward(&self, x: &Tensor, router_logits: &Tensor, routing: Routing) -> Result<Tensor> {
        check_alike(x, router_logits, "experts")?;
        check_device(x.device(), &self.device, "experts")?;
        if x.dtype() != self.dtype {
            bail!("the experts are for {:?}, and were given {:?}", self.dtype, x.dtype());
        }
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
        match &self.weights {
            Weights::Grouped(all) => all.forward(x, router_logits, routing),
            Weights::Apart(each) => each.forward(x, router_logits, routing),
        }
    }
}

fn check_count(count: usize) -> Result<()> {
    if count == 0 {
        bail!("a layer of experts needs at least one");
    }
    Ok(())
}
