//! The Llama architecture, over any kind of linear layer.

use candle_core::{DType, IndexOp, Module, Result, Tensor, bail};
use candle_nn::{Embedding, RmsNorm, VarBuilder, embedding, rms_norm};
use candle_transformers::models::llama::Config;

use crate::attention::{KeysAndValues, Positions, Rotary, attend};
use crate::layers::{Layers, Projection, SwiGlu};

pub struct Llama {
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Projection,
    rotary: Rotary,
    config: Config,
}

struct Block {
    attention_norm: RmsNorm,
    qkv: Projection,
    output: Projection,
    mlp_norm: RmsNorm,
    gate_up: SwiGlu,
    down: Projection,
}

/// What a batch of sequences has seen so far.
pub struct Cache {
    blocks: Vec<KeysAndValues>,
    len: usize,
    capacity: usize,
}

impl Llama {
    pub fn load(vb: VarBuilder, config: &Config, layers: Layers) -> Result<Self> {
        let (hidden, vocabulary) = (config.hidden_size, config.vocab_size);
        let block = |index| Block::load(vb.pp(format!("model.layers.{index}")), config, layers);
        let embedding = embedding(vocabulary, hidden, vb.pp("model.embed_tokens"))?;
        // As in published FP8 checkpoints, the head is not quantized.
        let head = match config.tie_word_embeddings {
            true => layers.unquantized().dense(embedding.embeddings().clone())?,
            false => layers.unquantized().projection(hidden, &[(vocabulary, vb.pp("lm_head"))])?,
        };
        Ok(Self {
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("model.norm"))?,
            rotary: Rotary::new(config, vb.dtype(), vb.device())?,
            config: config.clone(),
            embedding,
            head,
        })
    }

    /// Room for `batch` sequences of `capacity` tokens.
    pub fn cache(&self, batch: usize, capacity: usize) -> Result<Cache> {
        if capacity > self.config.max_position_embeddings {
            bail!(
                "{capacity} tokens are more than the model's {}",
                self.config.max_position_embeddings
            );
        }
        let block =
            |_| KeysAndValues::new(&self.config, batch, capacity, self.embedding.embeddings());
        Ok(Cache {
            blocks: self.blocks.iter().map(block).collect::<Result<_>>()?,
            len: 0,
            capacity,
        })
    }

    /// Takes the next tokens, `[batch, count]`, and gives the logits of the one after, `[batch, vocabulary]`.
    pub fn forward(&self, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let (batch, count) = tokens.dims2()?;
        if count == 0 || cache.len + count > cache.capacity {
            bail!("{count} tokens cannot follow {} in a cache for {}", cache.len, cache.capacity);
        }
        let positions =
            Positions::new(&self.config, &self.rotary, batch, cache.len..cache.len + count)?;
        let mut x = self.embedding.forward(tokens)?;
        for (block, past) in self.blocks.iter().zip(&cache.blocks) {
            let qkv = block.qkv.forward(&block.attention_norm.forward(&x)?)?;
            x = block.output.forward_add(&attend(&self.config, &qkv, past, &positions)?, &x)?;
            let inner = block.gate_up.forward(&block.mlp_norm.forward(&x)?)?;
            x = block.down.forward_add(&inner, &x)?;
        }
        cache.len += count;
        let last = x.i((.., count - 1))?.contiguous()?;
        self.head.forward(&self.norm.forward(&last)?)?.to_dtype(DType::F32)
    }
}

impl Block {
    fn load(vb: VarBuilder, config: &Config, layers: Layers) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let shared = hidden / config.num_attention_heads * config.num_key_value_heads;
        let (attention, mlp) = (vb.pp("self_attn"), vb.pp("mlp"));
        let qkv = [(hidden, "q_proj"), (shared, "k_proj"), (shared, "v_proj")];
        Ok(Self {
            attention_norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("input_layernorm"))?,
            qkv: layers
                .projection(hidden, &qkv.map(|(width, name)| (width, attention.pp(name))))?,
            output: layers.projection(hidden, &[(hidden, attention.pp("o_proj"))])?,
            mlp_norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("post_attention_layernorm"))?,
            gate_up: layers.swiglu(hidden, inner, mlp.pp("gate_proj"), mlp.pp("up_proj"))?,
            down: layers.projection(inner, &[(hidden, mlp.pp("down_proj"))])?,
        })
    }
}
