//! Seeded random weights, in the shapes of well-known models.

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use serde_json::{Value, json};

use crate::config::Config;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Size {
    Tiny,
    TinyQwen3,
    TinyQwen3Moe,
    #[value(name = "llama3.2-1b")]
    Llama1B,
    #[value(name = "llama3-8b")]
    Llama8B,
    #[value(name = "qwen3-30b-a3b")]
    Qwen30B,
}

impl Size {
    /// Its config.json.
    pub fn config(self) -> Value {
        let (model_type, [layers, hidden, inner, heads, key_heads, head_size, vocabulary]) =
            match self {
                Self::Tiny => ("llama", [2, 256, 640, 4, 2, 64, 1000]),
                Self::TinyQwen3 => ("qwen3", [2, 256, 640, 6, 2, 64, 1000]),
                Self::TinyQwen3Moe => ("qwen3_moe", [2, 256, 640, 6, 2, 64, 1000]),
                Self::Llama1B => ("llama", [16, 2048, 8192, 32, 8, 64, 128_256]),
                Self::Llama8B => ("llama", [32, 4096, 14336, 32, 8, 128, 128_256]),
                Self::Qwen30B => ("qwen3_moe", [48, 2048, 6144, 32, 4, 128, 151_936]),
            };
        // Only Qwen3's MoE reads these.
        let [experts, top_k, expert_inner] = if layers == 2 { [16, 4, 128] } else { [128, 8, 768] };
        json!({
            "model_type": model_type,
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": inner,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "head_dim": head_size,
            "vocab_size": vocabulary,
            "tie_word_embeddings": matches!(self, Self::Llama1B),
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "rope_theta": 500_000,
            "num_experts": experts,
            "num_experts_per_tok": top_k,
            "moe_intermediate_size": expert_inner,
            "norm_topk_prob": true,
            "decoder_sparse_step": 1,
        })
    }
}

/// A tensor depends only on the seed and its name, so every device and type gets the same.
pub struct Random {
    seed: u64,
    layers: usize,
    /// Uniform numbers of variance one, which repeat with a prime period. Gigabytes then cost only copies.
    noise: Tensor,
}

impl Random {
    const PERIOD: usize = 1_000_003;

    pub fn tensors(
        seed: u64,
        config: &Config,
        dtype: DType,
        device: &Device,
    ) -> Result<VarBuilder<'static>> {
        let uniform =
            |index| (mix(mix(seed) ^ index as u64) as f32 / u64::MAX as f32 - 0.5) * 12f32.sqrt();
        let noise =
            Tensor::from_iter((0..Self::PERIOD).map(uniform), device)?.to_dtype(DType::BF16)?;
        let random = Self { seed, layers: config.num_hidden_layers, noise };
        Ok(VarBuilder::from_backend(Box::new(random), dtype, device.clone()))
    }
}

impl SimpleBackend for Random {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, _: &Device) -> Result<Tensor> {
        let is = |layer| name.contains(layer);
        let (variance, mean) = match *shape.dims() {
            _ if is("embed_tokens") => (1.0, 0.0),
            // The layers then add as much as the embedding has. With more, the tokens of a sequence
            // would grow alike, and all go to the same experts.
            [_, inputs] if is("o_proj") || is("down_proj") => {
                (1.0 / (inputs * self.layers) as f64, 0.0)
            }
            [_, inputs] => (1.0 / inputs as f64, 0.0),
            _ => (1.0 / 64.0, 1.0),
        };
        // A power of two, which no device rounds.
        let deviation = (variance.log2() / 2.0).floor().exp2();
        let hash = name.bytes().fold(self.seed, |hash, byte| mix(hash ^ u64::from(byte)));
        let (start, len) = (hash as usize % Self::PERIOD, shape.elem_count());
        let periods =
            self.noise.broadcast_left((start + len).div_ceil(Self::PERIOD))?.flatten_all()?;
        periods.narrow(0, start, len)?.affine(deviation, mean)?.to_dtype(dtype)?.reshape(shape)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("{name} has no shape until one is asked for")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        name.ends_with(".weight") && name != "rope_freqs.weight"
    }
}

/// `[sequences, count]` tokens of no meaning.
pub fn tokens(config: &Config, sequences: usize, count: usize, device: &Device) -> Result<Tensor> {
    let token = |index| (mix(index as u64) % config.vocab_size as u64) as u32;
    Tensor::from_iter((0..sequences * count).map(token), device)?.reshape((sequences, count))
}

/// SplitMix64. Unlike the standard library's hash it never changes, so saved logits stay right.
fn mix(index: u64) -> u64 {
    let mut bits = index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
