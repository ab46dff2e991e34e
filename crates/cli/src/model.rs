//! The layers of a checkpoint, from its config.json.

use std::fs::File;
use std::io::{self, Read};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cutlass_rs::weights::{Quantization, QuantizationConfig};
use serde::Deserialize;

/// The limit on a `quantization_config`.
const MOST_BYTES: u64 = 64 << 20;
const ARCHITECTURES: [&str; 3] = ["llama", "qwen3", "qwen3_moe"];

/// What one GPU holds of a model.
pub struct Model {
    /// As config.json spells it, if it does.
    pub dtype: Option<String>,
    pub head_size: usize,
    /// Each different one, in every way that an engine may fuse or shard it.
    pub layers: Vec<Layer>,
}

/// One product, whose weight is `n`×`k`. For a gated one, `n` is the rows of the gate.
#[derive(Clone, Copy, PartialEq)]
pub struct Layer {
    pub part: Part,
    pub n: usize,
    pub k: usize,
    /// K before any sharding, which the format can depend on.
    pub whole_k: usize,
    pub quantization: Option<Quantization>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Any of q, k, v, a gate and an up, alone or side by side.
    Input,
    /// A gate and an up, interleaved.
    Gated,
    /// Attention's or the MLP's last, which may add the residual.
    Output,
    Router,
    GatedExperts,
    OutputExperts,
    Head,
}

#[derive(Deserialize)]
struct Identity {
    model_type: String,
}

#[derive(Deserialize)]
struct Config {
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    vocab_size: NonZeroU32,
    num_hidden_layers: NonZeroU16,
    num_attention_heads: NonZeroU16,
    num_key_value_heads: Option<NonZeroU16>,
    head_dim: Option<NonZeroU16>,
    dtype: Option<String>,
    torch_dtype: Option<String>,
    tie_word_embeddings: Option<bool>,
    num_experts: Option<u32>,
    num_local_experts: Option<u32>,
    moe_intermediate_size: Option<NonZeroU32>,
    decoder_sparse_step: Option<NonZeroU16>,
    mlp_only_layers: Option<Vec<u16>>,
}

impl Model {
    /// `path` is config.json or its folder. Tensor parallelism divides the model among `shards` GPUs.
    pub fn read(path: &Path, shards: usize) -> Result<Self> {
        let path = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        let read = || {
            let text = io::read_to_string(File::open(&path)?.take(MOST_BYTES + 1))?;
            ensure!(text.len() as u64 <= MOST_BYTES, "it is over 64 MiB");
            Self::parse(text.trim_start_matches('\u{feff}'), shards)
        };
        read().with_context(|| path.display().to_string())
    }

    fn parse(text: &str, shards: usize) -> Result<Self> {
        let Identity { model_type } = serde_json::from_str(text)?;
        let architecture = model_type.trim().to_ascii_lowercase();
        if !ARCHITECTURES.contains(&architecture.as_str()) {
            bail!(
                "its model_type is {model_type:?}, and only {} are known. Run the model once with \
                 CUTLASS_RS_RECORD set to a file, and precompile that with --list",
                ARCHITECTURES.join(", ")
            );
        }
        let config: Config = serde_json::from_str(text)?;
        let head_size = match config.head_dim {
            Some(size) => size.get().into(),
            None if architecture == "qwen3" => 128,
            None => size(config.hidden_size) / usize::from(config.num_attention_heads.get()),
        };
        let mut layers = Layers { quantization: QuantizationConfig::parse(text)?, all: Vec::new() };
        for index in 0..config.num_hidden_layers.get() {
            let block = format!("model.layers.{index}");
            layers.attention(&format!("{block}.self_attn"), &config, head_size, shards)?;
            let (mlp, hidden) = (format!("{block}.mlp"), size(config.hidden_size));
            if architecture == "qwen3_moe" && config.has_experts(index) {
                layers.experts(&mlp, &config, shards)?;
            } else {
                let inner = size(config.intermediate_size);
                layers.mlp(&mlp, hidden, inner, share("intermediate_size", inner, shards)?);
            }
        }
        layers.head(&config, shards);
        Ok(Self { dtype: config.dtype.or(config.torch_dtype), head_size, layers: layers.all })
    }
}

impl Config {
    fn experts(&self) -> Option<usize> {
        self.num_experts.or(self.num_local_experts).map(|count| count as usize)
    }

    fn has_experts(&self, index: u16) -> bool {
        let step = self.decoder_sparse_step.map_or(1, NonZeroU16::get);
        self.experts() != Some(0)
            && (index + 1).is_multiple_of(step)
            && !self.mlp_only_layers.iter().flatten().any(|&dense| dense == index)
    }
}

struct Layers {
    quantization: QuantizationConfig,
    all: Vec<Layer>,
}

impl Layers {
    fn add(&mut self, part: Part, name: &str, [n, k]: [usize; 2], whole_k: usize) {
        let layer = Layer { part, n, k, whole_k, quantization: self.quantization.layer(name) };
        if !self.all.contains(&layer) {
            self.all.push(layer);
        }
    }

    fn attention(
        &mut self,
        name: &str,
        config: &Config,
        size_of_head: usize,
        shards: usize,
    ) -> Result<()> {
        let (hidden, heads) = (size(config.hidden_size), config.num_attention_heads);
        let key_heads = usize::from(config.num_key_value_heads.unwrap_or(heads).get());
        let heads = usize::from(heads.get());
        let q = share("num_attention_heads", heads, shards)? * size_of_head;
        // With more shards than key heads, several shards hold the same one.
        let is_copied = shards.is_multiple_of(key_heads);
        let kv =
            share("num_key_value_heads", key_heads, if is_copied { key_heads } else { shards })?
                * size_of_head;
        for (own, n) in
            [("q", q), ("q", q + kv), ("q", q + 2 * kv), ("k", kv), ("k", 2 * kv), ("v", kv)]
        {
            self.add(Part::Input, &format!("{name}.{own}_proj"), [n, hidden], hidden);
        }
        self.add(Part::Output, &format!("{name}.o_proj"), [hidden, q], heads * size_of_head);
        Ok(())
    }

    fn mlp(&mut self, name: &str, hidden: usize, whole: usize, inner: usize) {
        let [gate, up, down] = ["gate", "up", "down"].map(|own| format!("{name}.{own}_proj"));
        self.add(Part::Gated, &gate, [inner, hidden], hidden);
        for (name, n) in [(&gate, inner), (&gate, 2 * inner), (&up, inner)] {
            self.add(Part::Input, name, [n, hidden], hidden);
        }
        self.add(Part::Output, &down, [hidden, inner], whole);
    }

    fn experts(&mut self, name: &str, config: &Config, shards: usize) -> Result<()> {
        let count = config.experts().context("missing field `num_experts`")?;
        let whole =
            config.moe_intermediate_size.context("missing field `moe_intermediate_size`")?;
        let (hidden, whole) = (size(config.hidden_size), size(whole));
        self.add(Part::Router, &format!("{name}.gate"), [count, hidden], hidden);
        let [gate, down] = ["gate", "down"].map(|own| format!("{name}.experts.0.{own}_proj"));
        // Shards take whole experts, or a part of each.
        for inner in [whole].into_iter().chain(share("", whole, shards)) {
            self.add(Part::GatedExperts, &gate, [inner, hidden], hidden);
            self.add(Part::OutputExperts, &down, [hidden, inner], whole);
        }
        Ok(())
    }

    fn head(&mut self, config: &Config, shards: usize) {
        let (hidden, words) = (size(config.hidden_size), size(config.vocab_size));
        if config.tie_word_embeddings == Some(true) {
            self.quantization = QuantizationConfig::default();
        }
        for n in [words, words.div_ceil(shards)] {
            self.add(Part::Head, "lm_head", [n, hidden], hidden);
        }
    }
}

fn size(number: NonZeroU32) -> usize {
    number.get() as usize
}

fn share(key: &str, whole: usize, shards: usize) -> Result<usize> {
    ensure!(whole.is_multiple_of(shards), "{shards} shards cannot share a {key} of {whole}");
    Ok(whole / shards)
}
