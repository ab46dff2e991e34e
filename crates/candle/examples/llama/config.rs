//! The parts of config.json that shape the model.

use std::f32::consts::TAU;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Deserialize)]
pub struct Config {
    pub model_type: Architecture,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    rope_theta: f64,
    rope_scaling: Option<RopeScaling>,
    /// Whether a rotary pair's elements are neighbours, and not half a head apart.
    #[serde(default)]
    pub rope_interleaved: bool,
    #[serde(skip)]
    moe: Option<Moe>,
    /// The whole file, with its rotary keys in their older places.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    Llama,
    Qwen3,
    Qwen3Moe,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "rope_type", rename_all = "snake_case")]
enum RopeScaling {
    Default,
    Llama3 {
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_max_position_embeddings: f32,
    },
}

#[derive(Clone, Deserialize)]
pub struct Moe {
    #[serde(alias = "num_local_experts")]
    pub num_experts: usize,
    pub num_experts_per_tok: usize,
    pub moe_intermediate_size: usize,
    pub norm_topk_prob: bool,
    decoder_sparse_step: usize,
    #[serde(default)]
    mlp_only_layers: Vec<usize>,
}

impl Config {
    pub fn parse(mut json: Value) -> Result<Self> {
        ensure!(json.is_object(), "it is not an object");
        // Newer files keep both of these in one place.
        if let Some(rope) = json.get("rope_parameters").filter(|rope| rope.is_object()).cloned() {
            json["rope_theta"] = rope["rope_theta"].clone();
            json["rope_scaling"] = rope;
        }
        if json["rope_theta"].is_null() {
            json["rope_theta"] = json!(10_000);
        }
        // These would load, and then give wrong logits.
        for (key, usual) in [
            ("/hidden_act", json!("silu")),
            ("/attention_bias", json!(false)),
            ("/mlp_bias", json!(false)),
            ("/use_sliding_window", json!(false)),
            ("/partial_rotary_factor", json!(1.0)),
            ("/rope_scaling/partial_rotary_factor", json!(1.0)),
        ] {
            let found = json.pointer(key).unwrap_or(&usual);
            ensure!(*found == usual, "{} is {found}, and only {usual} is supported", &key[1..]);
        }
        Option::<RopeScaling>::deserialize(&json["rope_scaling"]).context("rope_scaling")?;
        let config = Self::deserialize(&json)?;
        let (heads, groups) = (config.num_attention_heads, config.key_heads());
        ensure!(
            heads > 0 && heads.is_multiple_of(groups),
            "{heads} heads cannot share {groups} key heads"
        );
        ensure!(config.num_hidden_layers > 0, "there are no layers");
        let has_experts = config.model_type == Architecture::Qwen3Moe;
        Ok(Self { moe: has_experts.then(|| Moe::deserialize(&json)).transpose()?, json, ..config })
    }

    pub fn key_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The widths of the queries, the keys and the values.
    pub fn qkv_widths(&self) -> [usize; 3] {
        [self.num_attention_heads, self.key_heads(), self.key_heads()]
            .map(|heads| heads * self.head_size())
    }

    /// That layer's experts, unless it is dense.
    pub fn moe(&self, layer: usize) -> Option<&Moe> {
        self.moe.as_ref().filter(|moe| {
            (layer + 1).is_multiple_of(moe.decoder_sparse_step)
                && !moe.mlp_only_layers.contains(&layer)
        })
    }

    /// The angle by which a rotary pair turns from one position to the next.
    pub fn frequency(&self, pair: usize) -> f32 {
        let frequency = self.rope_theta.powf(-2.0 * pair as f64 / self.head_size() as f64) as f32;
        match self.rope_scaling {
            None | Some(RopeScaling::Default) => frequency,
            // Llama 3.1 slows the frequencies that turn few times within its original context.
            Some(RopeScaling::Llama3 {
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings: context,
            }) => {
                let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Size;

    #[test]
    fn an_option_that_is_not_honoured_is_refused_by_name() {
        for (key, value, cause) in [
            ("model_type", json!("gemma"), "gemma"),
            ("hidden_act", json!("gelu"), "hidden_act"),
            ("use_sliding_window", json!(true), "use_sliding_window"),
            ("rope_scaling", json!({"rope_type": "yarn", "factor": 4.0}), "yarn"),
            ("rope_scaling", json!({"type": "linear", "factor": 4.0}), "rope_scaling"),
            ("rope_parameters", json!({"rope_type": "dynamic", "rope_theta": 1e4}), "dynamic"),
            ("num_key_value_heads", json!(0), "0 key heads"),
        ] {
            let mut json = Size::Tiny.config();
            json[key] = value;
            let message = format!("{:#}", Config::parse(json).err().expect(key));
            assert!(message.contains(cause), "{message}");
        }
    }
}
