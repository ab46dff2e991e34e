//! A model's files, from a folder or from the Hugging Face hub.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Config, LlamaConfig};
use hf_hub::api::sync::{ApiBuilder, ApiRepo};
use serde_json::Value;
use tokenizers::Tokenizer;

pub enum Checkpoint {
    Folder(PathBuf),
    Hub(Box<ApiRepo>),
}

impl Checkpoint {
    /// `name` is a folder, or else a repository such as `HuggingFaceTB/SmolLM2-135M-Instruct`.
    pub fn open(name: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self::Folder(name.into()));
        }
        let is_repository = name.split('/').count() == 2 && !name.starts_with(['.', '/']);
        ensure!(
            is_repository,
            "{name} is neither a folder nor a repository's name, such as owner/model"
        );
        Ok(Self::Hub(Box::new(ApiBuilder::from_env().build()?.model(name.to_owned()))))
    }

    pub fn config(&self) -> Result<Config> {
        let json = self.json("config.json")?;
        // These would load, and then give wrong logits.
        for (key, usual) in [
            ("model_type", Value::from("llama")),
            ("hidden_act", "silu".into()),
            ("attention_bias", false.into()),
            ("mlp_bias", false.into()),
        ] {
            let found = json.get(key).unwrap_or(&usual);
            ensure!(
                *found == usual,
                "config.json has {key} {found}, and only {usual} is supported"
            );
        }
        let config =
            serde_json::from_value::<LlamaConfig>(json).context("config.json")?.into_config(false);
        let (heads, groups) = (config.num_attention_heads, config.num_key_value_heads);
        ensure!(
            groups > 0
                && heads > 0
                && heads.is_multiple_of(groups)
                && config.hidden_size.is_multiple_of(2 * heads),
            "config.json's {heads} heads do not divide into {groups} groups, or into its hidden size"
        );
        Ok(config)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::from_file(self.file("tokenizer.json")?)
            .map_err(|error| anyhow!("tokenizer.json: {error}"))
    }

    pub fn tensors(&self, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        let files = match self.file("model.safetensors") {
            Ok(whole) => vec![whole],
            Err(error) => {
                let index = self
                    .json("model.safetensors.index.json")
                    .with_context(|| format!("{error:#}"))?;
                let shards =
                    index["weight_map"].as_object().context("the index has no weight_map")?;
                let names = BTreeSet::from_iter(shards.values().filter_map(Value::as_str));
                names.into_iter().map(|name| self.file(name)).collect::<Result<_>>()?
            }
        };
        // SAFETY: nothing here writes the files, and they are not meant to change while a model runs.
        Ok(unsafe { VarBuilder::from_mmaped_safetensors(&files, dtype, device) }?)
    }

    fn json(&self, name: &str) -> Result<Value> {
        let text = fs::read_to_string(self.file(name)?).with_context(|| name.to_owned())?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| name.to_owned())
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        ensure!(!name.contains(['/', '\\']), "{name:?} is not a file of the checkpoint's own");
        match self {
            Self::Folder(folder) => Some(folder.join(name))
                .filter(|path| path.is_file())
                .with_context(|| format!("{} has no {name}", folder.display())),
            Self::Hub(repository) => {
                repository.get(name).with_context(|| format!("downloading {name}"))
            }
        }
    }
}
