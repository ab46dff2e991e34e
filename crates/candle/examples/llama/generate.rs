//! Continues a prompt, and prints the text as it comes.

use std::io::{Write, stdout};

use anyhow::{Error, Result, ensure};
use candle_core::{Device, Tensor};
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::llama::{Config, LlamaEosToks};
use tokenizers::Tokenizer;

use crate::sequences::Model;

#[derive(clap::Args)]
pub struct Options {
    /// The text to continue. A chat model wants its own markers in it.
    prompt: String,
    /// The most tokens to add.
    #[arg(long, default_value_t = 64)]
    tokens: u32,
    /// With none, the likeliest token is taken.
    #[arg(long)]
    temperature: Option<f64>,
}

pub fn run(
    model: &Model,
    config: &Config,
    tokenizer: &Tokenizer,
    options: &Options,
    seed: u64,
    device: &Device,
) -> Result<()> {
    let mut next =
        tokenizer.encode(options.prompt.as_str(), true).map_err(Error::msg)?.get_ids().to_vec();
    ensure!(!next.is_empty(), "the prompt is empty");
    let unknown = next.iter().find(|&&token| token as usize >= config.vocab_size);
    ensure!(
        unknown.is_none(),
        "the prompt has token {unknown:?}, beyond the model's {}",
        config.vocab_size
    );
    let ends = match &config.eos_token_id {
        Some(LlamaEosToks::Single(token)) => vec![*token],
        Some(LlamaEosToks::Multiple(tokens)) => tokens.clone(),
        None => Vec::new(),
    };
    let mut sequences = model.start(1, next.len() + options.tokens as usize)?;
    let mut sampler = LogitsProcessor::new(seed, options.temperature, None);
    let mut text = tokenizer.decode_stream(true);
    for &token in &next {
        text.step(token).map_err(Error::msg)?;
    }
    print!("{}", options.prompt);
    for _ in 0..options.tokens {
        let logits = sequences(&Tensor::new(next.as_slice(), device)?.unsqueeze(0)?)?;
        let token = sampler.sample(&logits.squeeze(0)?)?;
        if ends.contains(&token) {
            break;
        }
        print!("{}", text.step(token).map_err(Error::msg)?.unwrap_or_default());
        stdout().flush()?;
        next = vec![token];
    }
    println!();
    Ok(())
}
