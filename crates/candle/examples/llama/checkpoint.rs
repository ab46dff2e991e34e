//! A model's files, in a folder or on the Hugging Face hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use cutlass_rs_candle::from_mmaped_safetensors;
use hf_hub::api::sync::{ApiBuilder, ApiError, ApiRepo};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::gguf::Gguf;

pub enum Checkpoint {
    Safetensors(Files),
    Gguf(Gguf),
}

pub enum Files {
    Folder(PathBuf),
    Hub(Box<ApiRepo>),
}

impl Checkpoint {
    /// `name` is a folder, a GGUF file, or on the hub `owner/model` or `owner/model/file.gguf`.
    pub fn open(name: &str) -> Result<Self> {
        let (path, parts) = (Path::new(name), Vec::from_iter(name.splitn(3, '/')));
        match parts[..] {
            _ if path.is_dir() => Ok(Self::Safetensors(Files::Folder(path.into()))),
            _ if path.is_file() => Gguf::open(path).map(Self::Gguf),
            [owner, model] => Files::hub(owner, model).map(Self::Safetensors),
            [owner, model, file] if is_plain(owner) && file.ends_with(".gguf") => {
                Gguf::open(&Files::hub(owner, model)?.need(file)?).map(Self::Gguf)
            }
            _ => {
                Err(anyhow!("it is not a folder, a file, or a name on the hub such as owner/model"))
            }
        }
        .with_context(|| format!("opening {name}"))
    }

    pub fn config(&self) -> Result<Value> {
        match self {
            Self::Safetensors(files) => read_json(&files.need("config.json")?),
            Self::Gguf(file) => file.config(),
        }
    }

    pub fn tensors(&self, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        Ok(match self {
            // SAFETY: nothing here writes the files, and they are not meant to change while a model runs.
            Self::Safetensors(files) => unsafe {
                from_mmaped_safetensors(&files.shards()?, dtype, device)?
            },
            Self::Gguf(file) => {
                VarBuilder::from_backend(Box::new(file.clone()), dtype, device.clone())
            }
        })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        match self {
            Self::Safetensors(files) => read_tokenizer(&files.need("tokenizer.json")?),
            Self::Gguf(file) => file.tokenizer(),
        }
    }

    /// The tokens that end a text. generation_config.json's take the place of config.json's.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let mut ends = self.config()?["eos_token_id"].clone();
        if let Self::Safetensors(files) = self
            && let Some(path) = files.find("generation_config.json")?
            && let Some(own) = read_json(&path)?.get("eos_token_id").filter(|own| !own.is_null())
        {
            ends = own.clone();
        }
        let list = if ends.is_array() { ends } else { Value::from_iter(ends.as_number().cloned()) };
        serde_json::from_value(list).context("eos_token_id")
    }
}

impl Files {
    fn hub(owner: &str, model: &str) -> Result<Self> {
        ensure!(is_plain(owner) && is_plain(model), "there is no such folder or file");
        let mut api = ApiBuilder::from_env();
        if let Some(token) = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()) {
            api = api.with_token(Some(token.trim().to_owned()));
        }
        Ok(Self::Hub(Box::new(api.build()?.model(format!("{owner}/{model}")))))
    }

    fn shards(&self) -> Result<Vec<PathBuf>> {
        self.need("model.safetensors").map(|whole| vec![whole]).or_else(|error| {
            let index = self.need("model.safetensors.index.json").context(error)?;
            let index = read_json(&index)?;
            let shards = index["weight_map"].as_object().context("the index has no weight_map")?;
            let names = BTreeSet::from_iter(shards.values().filter_map(Value::as_str));
            names.into_iter().map(|name| self.need(name)).collect()
        })
    }

    fn need(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.with_context(|| format!("the checkpoint has no {name}"))
    }

    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        ensure!(name.split('/').all(is_plain), "{name:?} is not a file of the checkpoint's own");
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub(repository) => match repository.get(name) {
                Err(ApiError::RequestError(error))
                    if matches!(*error, ureq::Error::Status(404, _)) =>
                {
                    Ok(None)
                }
                found => found.map(Some).with_context(|| format!("downloading {name}")),
            },
        }
    }
}

/// Whether `name` is safe as one part of a path and of a URL.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first != '.')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn read_json(path: &Path) -> Result<Value> {
    let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| path.display().to_string())
}

pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
    Tokenizer::from_file(path).map_err(|error| anyhow!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_tokens_of_generation_config_come_first() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let checkpoint = Checkpoint::Safetensors(Files::Folder(folder.path().into()));
        fs::write(folder.path().join("config.json"), "\u{feff}{\"eos_token_id\": 2}\r\n")?;
        assert_eq!(checkpoint.end_tokens()?, [2]);
        fs::write(folder.path().join("generation_config.json"), r#"{"eos_token_id": [5, 7]}"#)?;
        assert_eq!(checkpoint.end_tokens()?, [5, 7]);
        Ok(())
    }
}
