//! Seeded random weights, at the size of a well-known model.

use std::hash::{DefaultHasher, Hash, Hasher};

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use candle_transformers::models::llama::Config;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Size {
    Tiny,
    #[value(name = "llama3.2-1b")]
    Llama1B,
    #[value(name = "llama3-8b")]
    Llama8B,
}

impl Size {
    pub fn config(self) -> Config {
        let [layers, hidden_size, intermediate_size, heads, groups, vocab_size] = match self {
            Self::Tiny => [2, 256, 640, 8, 2, 1000],
            Self::Llama1B => [16, 2048, 8192, 32, 8, 128_256],
            Self::Llama8B => [32, 4096, 14336, 32, 8, 128_256],
        };
        Config {
            hidden_size,
            intermediate_size,
            vocab_size,
            num_hidden_layers: layers,
            num_attention_heads: heads,
            num_key_value_heads: groups,
            rope_theta: 500_000.0,
            max_position_embeddings: 8192,
            tie_word_embeddings: matches!(self, Self::Llama1B),
            ..Config::config_7b_v2(false)
        }
    }
}

/// A tensor depends only on the seed and its name, so that every model that is loaded gets the same.
pub struct Random {
    seed: u64,
    /// Uniform numbers of variance one, which repeat with a prime period. Gigabytes then cost only copies.
    noise: Tensor,
}

impl Random {
    const PERIOD: usize = 1_000_003;

    pub fn tensors(seed: u64, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        let uniform = |index| (hash((seed, index)) as f32 / u64::MAX as f32 - 0.5) * 12f32.sqrt();
        let noise = Tensor::from_iter((0..Self::PERIOD).map(uniform), device)?;
        Ok(VarBuilder::from_backend(Box::new(Self { seed, noise }), dtype, device.clone()))
    }
}

impl SimpleBackend for Random {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, _: &Device) -> Result<Tensor> {
        let (start, len) = (hash((self.seed, name)) as usize % Self::PERIOD, shape.elem_count());
        let period = match *shape.dims() {
            // Sums then keep the variance of their inputs.
            [_, inputs] => (&self.noise / (inputs as f64).sqrt())?,
            _ => self.noise.affine(0.1, 1.0)?,
        };
        // bf16 holds each value exactly, so that an f32 model has the same weights.
        let period = period.to_dtype(DType::BF16)?.to_dtype(dtype)?;
        let periods = period.broadcast_left((start + len).div_ceil(Self::PERIOD))?.flatten_all()?;
        // A copy, which starts an allocation as a loaded tensor does.
        periods.narrow(0, start, len)?.force_contiguous()?.reshape(shape)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("{name} has no shape until one is asked for")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        name.ends_with(".weight")
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `[batch, count]` tokens of no meaning.
pub fn tokens(config: &Config, batch: usize, count: usize, device: &Device) -> Result<Tensor> {
    let token = |index| (hash(index) % config.vocab_size as u64) as u32;
    Tensor::from_iter((0..batch * count).map(token), device)?.reshape((batch, count))
}
