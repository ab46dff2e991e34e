//! candle-transformers' own models, which `check` compares with.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{llama, qwen3, qwen3_moe};
use serde_json::{from_value, json};

use crate::config::{Architecture, Config};

/// The logits after each of `steps`, which are `[sequences, tokens]`. `vb` is in f32, on the CPU.
pub fn logits(vb: VarBuilder, config: &Config, steps: &[Tensor]) -> Result<Tensor> {
    let mut json = config.json.clone();
    ensure!(
        json["quantization_config"].is_null() && !config.rope_interleaved,
        "candle-transformers cannot load this checkpoint; name its dense form with --reference"
    );
    // candle-transformers needs each of these spelled out.
    let length: usize = steps.iter().map(|tokens| tokens.dims()[1]).sum();
    for (key, value) in [
        ("max_position_embeddings", json!(length)),
        ("attention_bias", json!(false)),
        ("hidden_act", json!("silu")),
        ("use_sliding_window", json!(false)),
        ("max_window_layers", json!(0)),
    ] {
        json[key] = value;
    }
    if let Some(count) = json.get("num_local_experts").cloned() {
        json["num_experts"] = count;
    }
    if json["rope_scaling"]["rope_type"] == "default" {
        json["rope_scaling"].take();
    }

    let mut forward: Box<dyn FnMut(&Tensor, usize) -> _> = match config.model_type {
        Architecture::Llama => {
            ensure!(
                config.qkv_widths()[0] == config.hidden_size,
                "candle-transformers' Llama has no head_dim"
            );
            let config = from_value::<llama::LlamaConfig>(json)?.into_config(false);
            let mut cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
            let model = llama::Llama::load(vb, &config)?;
            Box::new(move |tokens, seen| model.forward(tokens, seen, &mut cache))
        }
        Architecture::Qwen3 => {
            let mut model = qwen3::ModelForCausalLM::new(&from_value(json)?, vb)?;
            Box::new(move |tokens, seen| model.forward(tokens, seen)?.squeeze(1))
        }
        Architecture::Qwen3Moe => {
            let mut model = qwen3_moe::ModelForCausalLM::new(&from_value(json)?, vb)?;
            Box::new(move |tokens, seen| model.forward(tokens, seen)?.squeeze(1))
        }
    };
    let (mut all, mut seen) = (Vec::new(), 0);
    for tokens in steps {
        all.push(forward(tokens, seen)?);
        seen += tokens.dim(1)?;
    }
    Ok(Tensor::cat(&all, 0)?)
}
