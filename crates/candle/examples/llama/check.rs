//! Compares logits with those of candle-transformers, in f32 on the CPU.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, safetensors};
use cutlass_rs_candle::cutlass_rs::weights::QuantizationConfig;

use crate::config::{Architecture, Config};
use crate::engine::{Engine, Room};
use crate::weights::{Layers, Weights};
use crate::{Source, random, reference};

/// A prompt, more of it after the cache has begun, and some decode steps.
const STEPS: [usize; 6] = [70, 9, 1, 1, 1, 1];
const ROOM: Room = Room { sequences: 3, tokens: 83 };
/// The name in a saved file, which changes if the steps do.
const SAVED: &str = "logits.v1";

#[derive(clap::Args)]
pub struct Options {
    /// A dense checkpoint that holds a quantized one's values.
    #[arg(long, conflicts_with_all = ["random", "logits"])]
    reference: Option<String>,
    /// Writes the reference's logits to this file.
    #[arg(long)]
    save_logits: Option<PathBuf>,
    /// Reads the reference's logits from such a file.
    #[arg(long)]
    logits: Option<PathBuf>,
    /// The largest relative RMS error that passes. By default it suits the device and the layers.
    #[arg(long)]
    tolerance: Option<f32>,
}

pub fn run(source: &Source, weights: &Weights, config: &Config, options: &Options) -> Result<()> {
    let exact = match &options.logits {
        Some(path) => safetensors::load(path, &Device::Cpu)?
            .remove(SAVED)
            .with_context(|| format!("{} has no {SAVED}", path.display()))?,
        None => {
            let model = options.reference.as_ref().unwrap_or(&source.model).clone();
            let source = Source { model, ..*source };
            let (_, config, weights) = source.open(Layers::Candle, DType::F32, &Device::Cpu)?;
            reference::logits(weights.vb, &config, &steps(&config)?)?
        }
    };
    if let Some(path) = &options.save_logits {
        exact.save_safetensors(SAVED, path)?;
    }
    let error = error(&logits(weights, config)?, &exact)?;
    let tolerance = options.tolerance.map_or_else(|| tolerance(weights, config), Ok)?;
    println!("The logits' relative RMS error is {error:.2e}, of at most {tolerance:.2e}.");
    ensure!(error <= tolerance, "the logits are wrong");
    Ok(())
}

fn tolerance(weights: &Weights, config: &Config) -> Result<f32> {
    let stored = QuantizationConfig::parse(&config.json.to_string())?;
    let stored = stored.layer("model.layers.0.self_attn.o_proj");
    Ok(match weights.layers {
        // The reference has the weights from before they were rounded.
        Layers::Int4 => 0.25,
        Layers::Fp8 => 0.1,
        // On the CPU, candle's GGUF products round their inputs to int8.
        _ if weights.vb.dtype() == DType::F32 && weights.gguf.is_none() => 1e-4,
        _ if stored.is_some_and(|it| it.has_quantized_activations()) => 0.06,
        // A near tie can send a token to another expert.
        _ if config.model_type == Architecture::Qwen3Moe => 0.06,
        _ => 0.02,
    })
}

fn steps(config: &Config) -> Result<Vec<Tensor>> {
    let (tokens, mut seen) =
        (random::tokens(config, ROOM.sequences, ROOM.tokens, &Device::Cpu)?, 0);
    let step = |count| {
        seen += count;
        Ok(tokens.narrow(1, seen - count, count)?.contiguous()?)
    };
    STEPS.into_iter().map(step).collect()
}

fn logits(weights: &Weights, config: &Config) -> Result<Tensor> {
    let mut engine = Engine::load(weights, config, &[ROOM])?;
    let (mut batch, mut all) = (engine.batch(ROOM)?, Vec::new());
    for tokens in steps(config)? {
        let tokens = tokens.to_device(weights.vb.device())?;
        let logits = if tokens.dim(1)? > 1 {
            batch.prefill(&tokens)?
        } else {
            batch.tokens.slice_set(&tokens, 0, 0)?;
            batch.decode()?
        };
        let logits = logits.to_device(&Device::Cpu)?.to_dtype(DType::F32)?;
        let chosen = logits.gather(&batch.tokens.to_device(&Device::Cpu)?, 1)?;
        let highest = logits.max_keepdim(1)?.to_vec2::<f32>()?;
        ensure!(chosen.to_vec2::<f32>()? == highest, "a step did not choose the likeliest tokens");
        all.push(logits);
    }
    Ok(Tensor::cat(&all, 0)?)
}

fn error(got: &Tensor, exact: &Tensor) -> Result<f32> {
    let squares = |tensor: &Tensor| tensor.sqr()?.sum_all()?.to_scalar::<f32>();
    Ok((squares(&(got - exact)?)? / squares(exact)?).sqrt())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::random::{Random, Size};

    /// Checks the model and the baseline, after `changes` to a size's config.json.
    fn assert_agrees(size: Size, changes: Value) -> Result<()> {
        let mut json = size.config();
        for (key, value) in changes.as_object().into_iter().flatten() {
            json[key] = value.clone();
        }
        let config = Config::parse(json)?;
        let vb = Random::tensors(1, &config, DType::F32, &Device::Cpu)?;
        let exact = reference::logits(vb.clone(), &config, &steps(&config)?)?;
        for layers in [Layers::Cutlass, Layers::Candle] {
            let weights = Weights { vb: vb.clone(), gguf: None, layers };
            let error = error(&logits(&weights, &config)?, &exact)?;
            assert!(error < 1e-5, "on {layers:?} layers the error is {error}");
        }
        Ok(())
    }

    #[test]
    fn llama_3_2_agrees_with_candle_transformers() -> Result<()> {
        let rope_parameters = json!({
            "rope_type": "llama3",
            "rope_theta": 1e4,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        });
        let changes = json!({ "rope_parameters": rope_parameters, "tie_word_embeddings": true });
        assert_agrees(Size::Tiny, changes)
    }

    #[test]
    fn qwen3_agrees_with_candle_transformers() -> Result<()> {
        assert_agrees(Size::TinyQwen3, json!({}))
    }

    #[test]
    fn qwen3_moe_agrees_with_candle_transformers() -> Result<()> {
        assert_agrees(Size::TinyQwen3Moe, json!({}))?;
        let changes = json!({ "norm_topk_prob": false, "decoder_sparse_step": 2 });
        assert_agrees(Size::TinyQwen3Moe, changes)
    }
}
