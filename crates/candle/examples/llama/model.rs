//! Llama and Qwen3, for every device and every format of weights.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Embedding, embedding};
use cutlass_rs_candle::{Experts, GatedLinear, Linear, RmsNorm, Routing, Sequences, rms_norm};

use crate::attention::Attention;
use crate::config::Config;
use crate::engine::Forward;
use crate::weights::Weights;

pub struct Model {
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
    Dense { gate_up: GatedLinear, down: Linear },
    Sparse { router: Linear, experts: Experts, routing: Routing },
}

impl Forward for Model {
    fn forward(
        &self,
        tokens: &Tensor,
        attention: &Attention,
        sequences: &Sequences,
    ) -> Result<Tensor> {
        // A layer's output joins the residual in the next norm's launch.
        let (mut x, mut residual) = (self.embedding.forward(tokens)?, None);
        for (layer, block) in self.blocks.iter().enumerate() {
            let (qkv, sum) =
                block.qkv.forward_norm(&block.attention_norm, &x, residual.as_ref())?;
            let attended = block.output.forward(&attention.forward(layer, &qkv, sequences)?)?;
            let (y, sum) = block.mlp.forward_norm(&block.mlp_norm, &attended, &sum)?;
            (x, residual) = (y, Some(sum));
        }
        let last = |x: &Tensor| x.get_on_dim(1, x.dim(1)? - 1)?.contiguous();
        let residual = residual.as_ref().map(last).transpose()?;
        Ok(self.head.forward_norm(&self.norm, &last(&x)?, residual.as_ref())?.0)
    }
}

impl Mlp {
    /// Returns its output for the norm of `x + residual`, and that sum.
    fn forward_norm(
        &self,
        norm: &RmsNorm,
        x: &Tensor,
        residual: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        match self {
            Self::Dense { gate_up, down } => {
                let (inner, sum) = gate_up.forward_norm(norm, x, Some(residual))?;
                Ok((down.forward(&inner)?, sum))
            }
            Self::Sparse { router, experts, routing } => {
                let (x, sum) = norm.forward_add(x, residual)?;
                Ok((experts.forward(&x, &router.forward(&x)?, *routing)?, sum))
            }
        }
    }
}

impl Model {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (vb, hidden, vocabulary) = (&weights.vb, config.hidden_size, config.vocab_size);
        let embedding = embedding(vocabulary, hidden, vb.pp("model.embed_tokens"))?;
        let block = |layer| Block::load(weights, config, layer);
        Ok(Self {
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("model.norm"))?,
            head: match config.tie_word_embeddings {
                true => Linear::new(embedding.embeddings().clone(), None),
                false => weights.as_stored(hidden, &[(vocabulary, vb.pp("lm_head"))])?,
            },
            embedding,
        })
    }
}

impl Block {
    fn load(weights: &Weights, config: &Config, layer: usize) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let vb = weights.vb.pp(format!("model.layers.{layer}"));
        let (attention, mlp) = (vb.pp("self_attn"), vb.pp("mlp"));
        let [q, k, v] = config.qkv_widths();
        let qkv = [(q, "q_proj"), (k, "k_proj"), (v, "v_proj")];
        Ok(Self {
            attention_norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("input_layernorm"))?,
            qkv: weights.linear(hidden, &qkv.map(|(width, name)| (width, attention.pp(name))))?,
            output: weights.linear(q, &[(hidden, attention.pp("o_proj"))])?,
            mlp_norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("post_attention_layernorm"))?,
            mlp: match config.moe(layer) {
                None => Mlp::Dense {
                    gate_up: weights.gated(
                        hidden,
                        inner,
                        mlp.pp("gate_proj"),
                        mlp.pp("up_proj"),
                    )?,
                    down: weights.linear(inner, &[(hidden, mlp.pp("down_proj"))])?,
                },
                Some(moe) => Mlp::Sparse {
                    router: weights.as_stored(hidden, &[(moe.num_experts, mlp.pp("gate"))])?,
                    experts: weights.experts(hidden, moe, mlp.pp("experts"))?,
                    routing: Routing {
                        top_k: moe.num_experts_per_tok,
                        renormalize: moe.norm_topk_prob,
                    },
                },
            },
        })
    }
}
