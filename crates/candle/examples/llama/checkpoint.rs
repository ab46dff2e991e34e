//! A model's files, from a folder or from the Hugging Face hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Config, LlamaConfig};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokenizers::Tokenizer;

pub struct Checkpoint {
    folder: PathBuf,
    /// The repository from which missing files are downloaded into the folder.
    repository: Option<String>,
}

impl Checkpoint {
    /// `name` is a folder, or else a repository such as `HuggingFaceTB/SmolLM2-135M-Instruct`.
    pub fn open(name: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { folder: name.into(), repository: None });
        }
        ensure!(
            name.split_once('/').is_some_and(|(owner, model)| is_plain(owner) && is_plain(model)),
            "{name} is neither a folder nor a repository's name, such as owner/model"
        );
        let cache = dirs::cache_dir().context("this user has no folder for a cache")?;
        Ok(Self {
            folder: cache.join("cutlass-rs/models").join(name),
            repository: Some(name.to_owned()),
        })
    }

    pub fn config(&self) -> Result<Config> {
        let mut json = self.json("config.json")?;
        // Newer files keep both of these in one place.
        if let Some(rope) = json.get("rope_parameters").filter(|rope| rope.is_object()).cloned() {
            json["rope_theta"] = rope["rope_theta"].clone();
            json["rope_scaling"] = if rope["rope_type"] == "default" { Value::Null } else { rope };
        }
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
        ensure!(is_plain(name), "{name:?} is not a file of the checkpoint's own");
        let path = self.folder.join(name);
        if !path.is_file() {
            let repository = self
                .repository
                .as_ref()
                .with_context(|| format!("{} has no {name}", self.folder.display()))?;
            self.download(repository, name)
                .with_context(|| format!("downloading {name} of {repository}"))?;
        }
        Ok(path)
    }

    /// `HF_ENDPOINT` names a mirror, and `HF_TOKEN` opens a gated model.
    fn download(&self, repository: &str, name: &str) -> Result<()> {
        let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
        let mut request = ureq::get(&format!("{hub}/{repository}/resolve/main/{name}"));
        if let Ok(token) = env::var("HF_TOKEN") {
            request = request.set("Authorization", &format!("Bearer {}", token.trim()));
        }
        let mut body = request.call()?.into_reader();
        eprintln!("downloading {name} into {}", self.folder.display());
        fs::create_dir_all(&self.folder)?;
        let mut partial = NamedTempFile::new_in(&self.folder)?;
        io::copy(&mut body, &mut partial)?;
        partial.persist(self.folder.join(name))?;
        Ok(())
    }
}

/// Whether `name` is safe as one part of a path and of a URL.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first != '.')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}
