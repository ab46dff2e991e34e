//! Llama and Qwen3 on this crate's layers. README.md says which files to copy.

mod attention;
mod baseline;
mod bench;
mod check;
mod checkpoint;
mod config;
mod engine;
mod generate;
mod gguf;
mod model;
mod random;
mod reference;
mod weights;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use checkpoint::Checkpoint;
use clap::{Parser, Subcommand};
use config::Config;
use cutlass_rs_candle::cutlass_rs::cudarc::driver::{CudaContext, result, sys};
use cutlass_rs_candle::with_quantization_config;
use random::{Random, Size};
use weights::{Layers, Weights};

/// Runs Llama or Qwen3.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    task: Task,
    #[command(flatten)]
    source: Source,
    /// The linear layers.
    #[arg(long, global = true, ignore_case = true, default_value = "cutlass")]
    layers: Layers,
    /// Runs on the CPU, in f32. A GPU runs in bf16.
    #[arg(long, global = true)]
    cpu: bool,
}

#[derive(clap::Args)]
struct Source {
    /// A checkpoint's folder, a GGUF file, or on the hub owner/model or owner/model/file.gguf.
    #[arg(long, global = true, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Takes random weights of this size, in place of a checkpoint.
    #[arg(long, global = true, ignore_case = true, conflicts_with = "model")]
    random: Option<Size>,
    /// Of random weights, and of sampling.
    #[arg(long, global = true, default_value_t = 0)]
    seed: u64,
    /// Keeps only this many of the model's layers.
    #[arg(long, global = true)]
    depth: Option<usize>,
}

#[derive(Subcommand)]
enum Task {
    /// Continues a prompt.
    Generate(generate::Options),
    /// Compares the logits with those of candle-transformers.
    Check(check::Options),
    /// Times decode and prefill.
    Bench(bench::Options),
}

fn main() -> Result<()> {
    let started = Instant::now();
    let Options { task, source, layers, cpu } = Options::parse();
    ensure!(!(cpu && matches!(layers, Layers::Fp8 | Layers::Int4)), "only a GPU can round weights");
    let (device, dtype) = if cpu { (Device::Cpu, DType::F32) } else { (gpu()?, DType::BF16) };
    let (checkpoint, config, weights) = source.open(layers, dtype, &device)?;
    match task {
        Task::Generate(options) => {
            let checkpoint = checkpoint.context("random weights have no tokenizer")?;
            generate::run(&checkpoint, &weights, &config, &options, source.seed)
        }
        Task::Check(options) => check::run(&source, &weights, &config, &options),
        Task::Bench(options) => bench::run(&weights, &config, &options, started),
    }
}

fn gpu() -> Result<Device> {
    let device = Device::new_cuda(0).context("there is no CUDA device; try --cpu")?;
    // candle's memory would go back to the driver at each wait, and be mapped again for the next prompt.
    let (context, mut all) = (CudaContext::new(0)?, u64::MAX);
    let kept = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device is this context's, and the attribute is a `u64`.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        result::mem_pool::set_attribute(pool, kept, (&raw mut all).cast())?;
    }
    Ok(device)
}

impl Source {
    fn open(
        &self,
        layers: Layers,
        dtype: DType,
        device: &Device,
    ) -> Result<(Option<Checkpoint>, Config, Weights)> {
        let (checkpoint, mut json) = match self.random {
            Some(size) => (None, size.config()),
            None => {
                let checkpoint = Checkpoint::open(&self.model)?;
                let json =
                    checkpoint.config().with_context(|| format!("opening {}", self.model))?;
                (Some(checkpoint), json)
            }
        };
        if let Some((depth, all)) = self.depth.zip(json["num_hidden_layers"].as_u64()) {
            ensure!(depth as u64 <= all, "the model has only {all} layers");
            json["num_hidden_layers"] = depth.into();
        }
        let config = Config::parse(json).context("the model's configuration")?;
        let vb = match &checkpoint {
            Some(checkpoint) => checkpoint.tensors(dtype, device)?,
            None => Random::tensors(self.seed, &config, dtype, device)?,
        };
        let vb = with_quantization_config(vb, &config.json.to_string())?;
        let gguf =
            if let Some(Checkpoint::Gguf(file)) = &checkpoint { Some(file.clone()) } else { None };
        Ok((checkpoint, config, Weights { vb, gguf, layers }))
    }
}
