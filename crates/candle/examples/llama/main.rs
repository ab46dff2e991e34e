//! A Llama-architecture model on this crate's layers.

mod attention;
mod bench;
mod check;
mod checkpoint;
mod generate;
mod layers;
mod model;
mod random;
mod sequences;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use checkpoint::Checkpoint;
use clap::{Parser, Subcommand};
use cutlass_rs_candle::Fp8Linear;
use layers::Layers;
use random::{Random, Size};
use sequences::Model;

/// Runs a Llama-architecture model.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    task: Task,
    /// A checkpoint's folder, or its repository on the Hugging Face hub.
    #[arg(long, global = true, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Takes random weights of this size, in place of a checkpoint.
    #[arg(long, global = true, ignore_case = true, conflicts_with = "model")]
    random: Option<Size>,
    /// Of random weights, and of sampling.
    #[arg(long, global = true, default_value_t = 0)]
    seed: u64,
    /// The linear layers.
    #[arg(long, global = true, ignore_case = true, default_value = "cutlass")]
    layers: Layers,
    /// Runs on the CPU, in f32, on candle's layers. A GPU runs in bf16.
    #[arg(long, global = true, conflicts_with = "layers")]
    cpu: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Continues a prompt.
    Generate(generate::Options),
    /// Compares the logits with candle-transformers' own Llama.
    Check,
    /// Times prefill and decode on every kind of layer.
    Bench,
}

fn main() -> Result<()> {
    let Options { task, model, random, seed, layers, cpu } = Options::parse();
    let (device, dtype, layers) = match cpu {
        true => (Device::Cpu, DType::F32, Layers::Candle),
        false => (
            Device::new_cuda(0).context("there is no CUDA device; try --cpu")?,
            DType::BF16,
            layers,
        ),
    };
    let (checkpoint, config, vb) = match random {
        Some(size) => (None, size.config(), Random::tensors(seed, dtype, &device)?),
        None => {
            let checkpoint = Checkpoint::open(&model)?;
            let (config, vb) = (checkpoint.config()?, checkpoint.tensors(dtype, &device)?);
            (Some(checkpoint), config, vb)
        }
    };
    // candle-transformers would read the values and ignore their scales.
    let is_quantized =
        |layer| Fp8Linear::is_quantized(&vb.pp(format!("model.layers.{layer}.mlp.down_proj")));
    ensure!(
        matches!(task, Task::Generate(_)) || !(0..config.num_hidden_layers).any(is_quantized),
        "the checkpoint is FP8, which candle-transformers cannot load"
    );

    match task {
        Task::Generate(options) => {
            let tokenizer = checkpoint.context("random weights have no tokenizer")?.tokenizer()?;
            let model = Model::load(vb, &config, Some(layers))?;
            generate::run(&model, &config, &tokenizer, &options, seed, &device)
        }
        Task::Check => check::run(&vb, &config, layers),
        Task::Bench => bench::run(&vb, &config),
    }
}
