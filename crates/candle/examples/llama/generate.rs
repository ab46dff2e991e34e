//! Continues a prompt, and prints the text as it comes.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Error, Result, bail, ensure};
use candle_core::Tensor;
use candle_transformers::generation::LogitsProcessor;

use crate::checkpoint::{Checkpoint, read_tokenizer};
use crate::config::Config;
use crate::engine::{Engine, Room};
use crate::weights::Weights;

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
    /// A tokenizer.json, in place of the checkpoint's own tokenizer.
    #[arg(long)]
    tokenizer: Option<PathBuf>,
}

pub fn run(
    checkpoint: &Checkpoint,
    weights: &Weights,
    config: &Config,
    options: &Options,
    seed: u64,
) -> Result<()> {
    let tokenizer =
        options.tokenizer.as_deref().map_or_else(|| checkpoint.tokenizer(), read_tokenizer)?;
    let prompt = tokenizer.encode(options.prompt.as_str(), true).map_err(Error::msg)?;
    let (prompt, ends, device) = (prompt.get_ids(), checkpoint.end_tokens()?, weights.vb.device());
    ensure!(!prompt.is_empty(), "the prompt is empty");
    if let Some(token) = prompt.iter().find(|&&token| token as usize >= config.vocab_size) {
        bail!("the prompt has token {token}, beyond the model's {}", config.vocab_size);
    }
    let mut sampler = options.temperature.map(|heat| LogitsProcessor::new(seed, Some(heat), None));
    let mut text = tokenizer.decode_stream(true);
    for &token in prompt {
        text.step(token).map_err(Error::msg)?;
    }

    let room = Room { sequences: 1, tokens: prompt.len() + options.tokens as usize };
    let mut engine = Engine::load(weights, config, &[room])?;
    let mut batch = engine.batch(room)?;
    print!("{}", options.prompt);
    for step in 0..options.tokens {
        let logits = match step {
            0 => batch.prefill(&Tensor::new(prompt, device)?.unsqueeze(0)?)?,
            _ => batch.decode()?,
        };
        if let Some(sampler) = &mut sampler {
            batch.tokens.const_set(sampler.sample(&logits.squeeze(0)?)?.into())?;
        }
        let token = batch.tokens.reshape(())?.to_scalar()?;
        if ends.contains(&token) {
            break;
        }
        print!("{}", text.step(token).map_err(Error::msg)?.unwrap_or_default());
        stdout().flush()?;
    }
    println!();
    Ok(())
}
