//! Every layer's paged keys and values, and its attention over them.

use candle_core::{DType, Result, Tensor};
use candle_nn::VarBuilder;
use cutlass_rs_candle::{PagedCache, Rotary, Sequences, rms_norm};

use crate::config::{Architecture, Config};

/// The tokens in a page.
pub const PAGE: usize = 64;

pub struct Attention {
    caches: Vec<PagedCache>,
    heads: usize,
    key_heads: usize,
}

impl Attention {
    pub fn load(vb: &VarBuilder, config: &Config, pages: usize) -> Result<Self> {
        let (key_heads, size) = (config.key_heads(), config.head_size());
        let rotary = rotary(vb, config, config.max_position_embeddings.min(pages * PAGE))?;
        let cache = |layer| {
            let cache = PagedCache::new((pages, PAGE, key_heads, size), vb.dtype(), vb.device())?
                .with_rotary(&rotary)?;
            let vb = vb.pp(format!("model.layers.{layer}.self_attn"));
            let norm = |name| rms_norm(size, config.rms_norm_eps, vb.pp(name));
            match config.model_type {
                Architecture::Llama => Ok(cache),
                Architecture::Qwen3 | Architecture::Qwen3Moe => {
                    cache.with_norms(&norm("q_norm")?, &norm("k_norm")?)
                }
            }
        };
        let caches = (0..config.num_hidden_layers).map(cache).collect::<Result<_>>()?;
        Ok(Self { caches, heads: config.num_attention_heads, key_heads })
    }

    /// `qkv` is `[sequences, tokens, queries + keys + values]`. Its parts are read where they are.
    pub fn forward(&self, layer: usize, qkv: &Tensor, sequences: &Sequences) -> Result<Tensor> {
        let ((count, tokens, _), heads, key_heads) = (qkv.dims3()?, self.heads, self.key_heads);
        let qkv = qkv.reshape((count, tokens, heads + 2 * key_heads, ()))?;
        let q = qkv.narrow(2, 0, heads)?;
        let k = qkv.narrow(2, heads, key_heads)?;
        let v = qkv.narrow(2, heads + key_heads, key_heads)?;
        self.caches[layer].attend(&q, &k, &v, sequences)?.flatten_from(2)
    }
}

fn rotary(vb: &VarBuilder, config: &Config, positions: usize) -> Result<Rotary> {
    let (pairs, device) = (config.head_size() / 2, vb.device());
    let mut frequencies = Tensor::from_iter((0..pairs).map(|pair| config.frequency(pair)), device)?;
    // This is how a GGUF file holds Llama 3.1's scaling.
    if vb.contains_tensor("rope_freqs.weight") {
        frequencies = (frequencies / vb.to_dtype(DType::F32).get(pairs, "rope_freqs.weight")?)?;
    }
    let positions = Tensor::arange(0, positions as u32, device)?.to_dtype(DType::F32)?;
    let angles = positions.unsqueeze(1)?.broadcast_mul(&frequencies)?;
    let new = if config.rope_interleaved { Rotary::interleaved } else { Rotary::halves };
    new(&angles.cos()?, &angles.sin()?)
}
