//! A GGUF file, under the names that a Hugging Face checkpoint has.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::{self, Content};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::Init;
use candle_nn::var_builder::SimpleBackend;
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, digits::Digits, sequence::Sequence};

/// Parts of a tensor's name, and what GGUF has in their place.
const TENSORS: [(&str, &str); 19] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate.", "ffn_gate_inp."),
    ("mlp.experts.gate_proj", "ffn_gate_exps"),
    ("mlp.experts.up_proj", "ffn_up_exps"),
    ("mlp.experts.down_proj", "ffn_down_exps"),
];

/// Keys of config.json, and GGUF's, which follow the architecture's name.
const KEYS: [(&str, &str); 12] = [
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_hidden_layers", "block_count"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("max_position_embeddings", "context_length"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("rope_theta", "rope.freq_base"),
    ("num_experts", "expert_count"),
    ("num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "expert_feed_forward_length"),
];

#[derive(Clone)]
pub struct Gguf {
    path: PathBuf,
    content: Arc<Content>,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        let mut content =
            Content::read(&mut BufReader::new(File::open(path)?)).context("reading it as GGUF")?;
        // candle knows Llama 3's tokenizer only by its other name.
        if let Some(gguf_file::Value::String(name)) = content.metadata.get_mut("tokenizer.ggml.pre")
            && name == "llama-bpe"
        {
            *name = "llama3".to_owned();
            for flag in ["tokenizer.ggml.add_bos_token", "tokenizer.ggml.ignore_merges"] {
                content.metadata.entry(flag.to_owned()).or_insert(gguf_file::Value::Bool(true));
            }
        }
        Ok(Self { path: path.into(), content: Arc::new(content) })
    }

    /// What the model's config.json would say.
    pub fn config(&self) -> Result<Value> {
        let (architecture, tensors) =
            (self.value("general.architecture"), &self.content.tensor_infos);
        let architecture = architecture.as_str().context("the file names no architecture")?;
        let own = |key| self.value(&format!("{architecture}.{key}"));
        let embedding = tensors.get("token_embd.weight").context("the file has no token_embd")?;
        let ends =
            ["eos", "eot", "eom"].map(|end| self.value(&format!("tokenizer.ggml.{end}_token_id")));
        let mut json = json!({
            "model_type": architecture.replace("moe", "_moe"),
            "vocab_size": embedding.shape.dim(0)?,
            "tie_word_embeddings": !tensors.contains_key("output.weight"),
            "attention_bias": tensors.keys().any(|name| name.ends_with(".bias")),
            // llama.cpp reorders the rows of Llama's queries and keys.
            "rope_interleaved": architecture == "llama",
            "eos_token_id": Value::from_iter(ends.into_iter().filter(Value::is_number)),
            "norm_topk_prob": true,
            "decoder_sparse_step": 1,
        });
        for (key, source) in KEYS {
            json[key] = own(source);
        }
        if own("rope.scaling.type").as_str().is_some_and(|kind| kind != "none") {
            json["rope_scaling"] = json!({ "rope_type": own("rope.scaling.type") });
        }
        let size = |key: &str| json[key].as_u64();
        let share = || size("hidden_size")?.checked_div(size("num_attention_heads")?);
        let turned = own("rope.dimension_count").as_u64();
        ensure!(
            turned.is_none() || turned == size("head_dim").or_else(share),
            "the file rotates only a part of each head"
        );
        Ok(json)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let (kind, build) =
            (self.value("tokenizer.ggml.pre"), || Tokenizer::from_gguf(&self.content));
        match kind.as_str() {
            Some("llama3" | "qwen2") => Ok(build()?),
            Some("smollm") => {
                let steps =
                    vec![Digits::new(true).into(), ByteLevel::new(false, true, true).into()];
                let mut tokenizer = build()?;
                tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
                Ok(tokenizer)
            }
            // candle would split the text as GPT-2 does.
            _ => bail!("the file's tokenizer, {kind}, is not supported; pass --tokenizer"),
        }
    }

    /// The tensor as it is stored, on the CPU.
    pub fn quantized(&self, name: &str, shape: impl Into<Shape>) -> candle_core::Result<QTensor> {
        let (name, shape) = (renamed(name), shape.into());
        let tensor = self.content.tensor(&mut File::open(&self.path)?, &name, &Device::Cpu)?;
        if *tensor.shape() != shape {
            candle_core::bail!("{name} has the shape {:?}, and not {shape:?}", tensor.shape());
        }
        Ok(tensor)
    }

    fn value(&self, key: &str) -> Value {
        match self.content.metadata.get(key) {
            Some(gguf_file::Value::String(text)) => json!(text),
            Some(gguf_file::Value::F32(number)) => json!(number),
            other => json!(other.and_then(|number| number.to_u64().ok())),
        }
    }
}

fn renamed(name: &str) -> String {
    TENSORS.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to))
}

/// Gives dequantized tensors.
impl SimpleBackend for Gguf {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        self.quantized(name, shape)?.dequantize(device)?.to_dtype(dtype)
    }

    fn get_unchecked(
        &self,
        name: &str,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let tensor =
            self.content.tensor(&mut File::open(&self.path)?, &renamed(name), &Device::Cpu)?;
        tensor.dequantize(device)?.to_dtype(dtype)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.content.tensor_infos.contains_key(&renamed(name))
    }
}
