//! A model's `quantization_config`.

mod compressed_tensors;
mod json;
mod methods;
mod pattern;

use json::Json;
use pattern::Pattern;

use crate::{ConfigError, Quantization};

type Result<T> = std::result::Result<T, ConfigError>;

/// A list of every expert of the largest models is a tenth of this.
const MAX_BYTES: usize = 64 << 20;

/// The layers that quantizers leave alone without saying so.
const ROUTERS: [&str; 3] = ["gate", "router", "shared_expert_gate"];

/// How each of a model's layers is quantized. The default is a dense model's.
///
/// ```
/// use cutlass_rs_weights::QuantizationConfig;
///
/// let config = QuantizationConfig::parse(
///     r#"{"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}"#,
/// )?;
/// let up = config.layer("model.layers.0.mlp.up_proj").unwrap();
/// assert_eq!(up.weight_format(4096).to_string(), "int4_g128_f16_zeros");
/// assert_eq!(config.layer("lm_head"), None);
/// # Ok::<(), cutlass_rs_weights::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct QuantizationConfig {
    /// The first that matches a layer decides it.
    rules: Vec<(Pattern, Option<Quantization>)>,
    /// Whether `lm_head` is dense though no rule says so.
    spares_head: bool,
}

impl QuantizationConfig {
    /// Reads the text of config.json, or of GPTQ's quantize_config.json or ModelOpt's
    /// hf_quant_config.json. If it has no `quantization_config`, every layer is dense.
    ///
    /// # Errors
    /// If it is not JSON or is over 64 MiB, or if a key has a value that cannot be honoured.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(ConfigError::TooLong { has: text.len(), limit: MAX_BYTES });
        }
        let value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| ConfigError::Json { cause: cause.to_string() })?;
        let model = Json::root(&value)?;
        let places = [
            model.first(&["quantization_config", "compression_config", "quantization"]),
            model.get("text_config").get("quantization_config"),
        ];
        match places.into_iter().find(Json::exists) {
            Some(config) => methods::parse(&config, &model),
            None if model.first(&["quant_method", "desc_act"]).exists() => {
                methods::parse(&model, &model)
            }
            None => Ok(Self::default()),
        }
    }

    /// The quantization of the linear layer called `name`, such as `model.layers.0.mlp.up_proj`, or
    /// `None` if it is dense.
    ///
    /// Configurations often leave out that the routers of experts are dense, and `lm_head` in GPTQ,
    /// AWQ and transformers' FP8. Those are taken to be.
    pub fn layer(&self, name: &str) -> Option<Quantization> {
        self.declared(name).filter(|_| !self.is_usually_dense(name))
    }

    /// As [`layer`](Self::layer), with the checkpoint at hand to settle what the configuration leaves
    /// out. `has` is given the last part of a tensor's name, and says whether the layer has it.
    pub fn stored_layer(&self, name: &str, has: impl Fn(&str) -> bool) -> Option<Quantization> {
        self.declared(name).filter(|quantization| {
            let mut tensors = quantization.tensors().iter().map(|&(tensor, _)| tensor);
            // An FP8 weight that has lost its scales must not pass for a dense one.
            let looks_dense = tensors.clone().any(|tensor| tensor == "weight");
            (looks_dense && !self.is_usually_dense(name) && !is_head(name))
                || tensors.any(|tensor| tensor != "weight" && has(tensor))
        })
    }

    fn declared(&self, name: &str) -> Option<Quantization> {
        self.rules.iter().find(|(pattern, _)| pattern.matches(name))?.1
    }

    fn is_usually_dense(&self, name: &str) -> bool {
        ROUTERS.contains(&last_part(name)) || (self.spares_head && is_head(name))
    }
}

/// A head that is tied to the embedding is dense whatever the configuration says.
fn is_head(name: &str) -> bool {
    matches!(last_part(name), "lm_head" | "embed_tokens")
}

fn last_part(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}
