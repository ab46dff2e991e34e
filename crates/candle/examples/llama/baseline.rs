//! The same model on candle's linear layers, which on a GPU are cuBLAS. It is here only to be timed.

use candle_core::{D, Module, Result, Tensor, bail};
use candle_nn::ops::softmax_last_dim;
use candle_nn::{Embedding, Linear, VarBuilder, embedding};
use cutlass_rs_candle::{RmsNorm, Sequences, rms_norm};

use crate::attention::Attention;
use crate::config::{Config, Moe};
use crate::engine::Forward;

pub struct Baseline {
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
}

struct Block {
    attention_norm: RmsNorm,
    qkv: Linear,
    output: Linear,
    mlp_norm: RmsNorm,
    mlp: Mlp,
}

enum Mlp {
    Dense([Linear; 3]),
    /// The gates, the ups and the transposed downs are each `[experts, inner, hidden]`.
    Sparse {
        router: Linear,
        experts: [Tensor; 3],
        moe: Moe,
    },
}

impl Forward for Baseline {
    fn forward(
        &self,
        tokens: &Tensor,
        attention: &Attention,
        sequences: &Sequences,
    ) -> Result<Tensor> {
        let (count, length) = tokens.dims2()?;
        let mut x = self.embedding.forward(&tokens.flatten_all()?)?;
        let mut residual = x.zeros_like()?;
        for (layer, block) in self.blocks.iter().enumerate() {
            (x, residual) = block.attention_norm.forward_add(&x, &residual)?;
            let qkv = block.qkv.forward(&x)?.reshape((count, length, ()))?;
            x = block.output.forward(&attention.forward(layer, &qkv, sequences)?.flatten_to(1)?)?;
            (x, residual) = block.mlp_norm.forward_add(&x, &residual)?;
            x = match &block.mlp {
                Mlp::Dense([gate, up, down]) => {
                    down.forward(&(gate.forward(&x)?.silu()? * up.forward(&x)?)?)?
                }
                Mlp::Sparse { router, experts, moe } => {
                    mix(&x, &router.forward(&x)?, experts, moe)?
                }
            };
        }
        let last =
            |x: Tensor| x.reshape((count, length, ()))?.get_on_dim(1, length - 1)?.contiguous();
        self.head.forward(&self.norm.forward_add(&last(x)?, &last(residual)?)?.0)
    }
}

/// cuBLAS takes its sizes from the host, and a graph cannot send the routing there. So a few tokens gather
/// their experts' weights for a batched product. More go through every expert, most with a share of zero.
fn mix(x: &Tensor, logits: &Tensor, experts: &[Tensor; 3], moe: &Moe) -> Result<Tensor> {
    let ((tokens, hidden), top_k) = (x.dims2()?, moe.num_experts_per_tok);
    let chosen = logits.arg_sort_last_dim(false)?.narrow(1, 0, top_k)?.contiguous()?;
    let mut shares = match moe.norm_topk_prob {
        true => softmax_last_dim(&logits.gather(&chosen, 1)?)?,
        false => softmax_last_dim(logits)?.gather(&chosen, 1)?,
    };
    let [gate, up, down] = if tokens * top_k < moe.num_experts {
        let chosen = chosen.flatten_all()?;
        experts.each_ref().map(|all| all.index_select(&chosen, 0)?.reshape((tokens, (), hidden)))
    } else {
        shares = logits.zeros_like()?.scatter_add(&chosen, &shares, 1)?;
        experts.each_ref().map(|all| all.reshape((1, (), hidden)))
    };
    let (gate, up, down) = (gate?, up?, down?);
    let x = x.reshape((gate.dim(0)?, (), hidden))?;
    let inner = (x.matmul(&gate.t()?)?.silu()? * x.matmul(&up.t()?)?)?;
    let by_expert = inner.reshape((tokens, (), moe.moe_intermediate_size))?;
    let weighted = by_expert.broadcast_mul(&shares.unsqueeze(D::Minus1)?)?;
    weighted.reshape(inner.shape())?.matmul(&down)?.reshape((tokens, hidden))
}

impl Baseline {
    pub fn load(vb: &VarBuilder, config: &Config) -> Result<Self> {
        let (hidden, vocabulary) = (config.hidden_size, config.vocab_size);
        let head = if config.tie_word_embeddings { "model.embed_tokens" } else { "lm_head" };
        let block = |layer| Block::load(vb.pp(format!("model.layers.{layer}")), config, layer);
        Ok(Self {
            embedding: embedding(vocabulary, hidden, vb.pp("model.embed_tokens"))?,
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("model.norm"))?,
            head: Linear::new(weight(vb, head, vocabulary, hidden)?, None),
        })
    }
}

impl Block {
    fn load(vb: VarBuilder, config: &Config, layer: usize) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let linear =
            |name, rows, cols| weight(&vb, name, rows, cols).map(|all| Linear::new(all, None));
        let [q, k, v] = config.qkv_widths();
        let part = |name, rows| weight(&vb.pp("self_attn"), name, rows, hidden);
        let qkv = Tensor::cat(&[part("q_proj", q)?, part("k_proj", k)?, part("v_proj", v)?], 0)?;
        let mlp = match config.moe(layer) {
            None => Mlp::Dense([
                linear("mlp.gate_proj", inner, hidden)?,
                linear("mlp.up_proj", inner, hidden)?,
                linear("mlp.down_proj", hidden, inner)?,
            ]),
            Some(moe) => {
                let (inner, experts) = (moe.moe_intermediate_size, vb.pp("mlp.experts"));
                let all = |name, rows, cols| {
                    let each =
                        (0..moe.num_experts).map(|i| weight(&experts.pp(i), name, rows, cols));
                    Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0)
                };
                let down = all("down_proj", hidden, inner)?.t()?.contiguous()?;
                let experts =
                    [all("gate_proj", inner, hidden)?, all("up_proj", inner, hidden)?, down];
                let router = linear("mlp.gate", moe.num_experts, hidden)?;
                Mlp::Sparse { router, experts, moe: moe.clone() }
            }
        };
        Ok(Self {
            attention_norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("input_layernorm"))?,
            qkv: Linear::new(qkv, None),
            output: linear("self_attn.o_proj", hidden, q)?,
            mlp_norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("post_attention_layernorm"))?,
            mlp,
        })
    }
}

fn weight(vb: &VarBuilder, name: &str, rows: usize, cols: usize) -> Result<Tensor> {
    let vb = vb.pp(name);
    // candle would read the values and ignore their scales.
    if ["weight_scale", "weight_scale_inv", "scales"].iter().any(|name| vb.contains_tensor(name)) {
        bail!("{} is quantized, and candle's layers cannot load it", vb.prefix());
    }
    vb.get((rows, cols), "weight")
}
