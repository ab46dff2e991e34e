//! Compares logits with those of candle-transformers' Llama in f32.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::Config;

use crate::layers::Layers;
use crate::random;
use crate::sequences::Model;

const BATCH: usize = 3;
/// A prompt, more of it after the cache has begun, and some single tokens.
const STEPS: [usize; 6] = [70, 9, 1, 1, 1, 1];

pub fn run(vb: &VarBuilder, config: &Config, layers: Layers) -> Result<()> {
    let tokens = random::tokens(config, BATCH, STEPS.iter().sum(), vb.device())?;
    let logits = |dtype, layers| logits(&Model::load(vb.to_dtype(dtype), config, layers)?, &tokens);
    let exact = logits(DType::F32, None)?;
    let stock = error(&logits(vb.dtype(), None)?, &exact)?;
    let ours = error(&logits(vb.dtype(), Some(layers))?, &exact)?;

    // E4M3 keeps four bits fewer than bf16. Two models in f32 differ only in the order of their sums.
    let bound = 1e-4 + stock * if layers == Layers::Fp8 { 16.0 } else { 2.0 };
    println!("The logits' relative RMS error, against candle-transformers in f32:");
    println!("  candle-transformers in {:?}: {stock:.2e}", vb.dtype());
    println!("  this model on {layers:?} layers: {ours:.2e}, of at most {bound:.2e}");
    ensure!(ours <= bound, "the logits are wrong");
    Ok(())
}

fn logits(model: &Model, tokens: &Tensor) -> Result<Tensor> {
    let (mut sequences, mut seen) = (model.start(BATCH, tokens.dim(1)?)?, 0);
    let mut all = Vec::new();
    for count in STEPS {
        all.push(sequences(&tokens.narrow(1, seen, count)?.contiguous()?)?);
        seen += count;
    }
    Ok(Tensor::cat(&all, 0)?)
}

fn error(got: &Tensor, exact: &Tensor) -> Result<f32> {
    let squares = |tensor: &Tensor| tensor.sqr()?.sum_all()?.to_scalar::<f32>();
    Ok((squares(&(got - exact)?)? / squares(exact)?).sqrt())
}

#[cfg(test)]
mod tests {
    use candle_core::Device;
    use candle_transformers::models::llama::{Llama3RopeConfig, Llama3RopeType};

    use super::*;
    use crate::random::{Random, Size};

    #[test]
    fn the_model_agrees_with_candle_transformers_on_the_cpu() -> Result<()> {
        let rope_scaling = Some(Llama3RopeConfig {
            factor: 8.0,
            low_freq_factor: 1.0,
            high_freq_factor: 4.0,
            original_max_position_embeddings: 64,
            rope_type: Llama3RopeType::Llama3,
        });
        let plain = Size::Tiny.config();
        let like_3_2 = Config { rope_scaling, tie_word_embeddings: true, ..plain.clone() };
        let vb = Random::tensors(1, DType::F32, &Device::Cpu)?;
        [plain, like_3_2].iter().try_for_each(|config| run(&vb, config, Layers::Candle))
    }
}
