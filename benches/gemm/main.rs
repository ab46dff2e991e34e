//! Compares cutlass-rs with cuBLASLt. docs/performance.md gives the method.

mod attention;
mod mlp;
mod moe;
mod options;
mod plans;
mod product;
mod quantizers;
mod weights;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Scaled};
use cutlass_rs::{FastAccumulation, Tf32};
use cutlass_rs_support::bench::harness::Harness;
use options::{Dtype, Mode, Options};
use product::{Recipe, RowMajorB, chart};
use serde::Serialize;

fn main() -> Result<()> {
    let options = Options::parse();
    options.check()?;
    env_logger::init();
    ensure!(cutlass_rs::gpu_count() > 0, "the benchmark needs a GPU, and this machine has none");
    // A bad path should fail before minutes of measuring.
    let create = |path: &PathBuf| {
        File::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    let json = options.json.as_ref().map(create).transpose()?;
    options.chart.as_ref().map(create).transpose()?;
    let harness = Harness::new(options.method())?;
    match options.mode {
        Mode::Plans if !options.format.is_empty() => {
            let builder = weights::builder(&harness, options.format[0]);
            publish(&plans::run(&harness, builder, &options.shapes())?, json)
        }
        Mode::Gemm | Mode::Plans => of_dtype(&options)(&harness, &options, json),
        Mode::Mlp => publish(&mlp::run(&harness, &options.shapes(), options.tune)?, json),
        Mode::Moe => publish(&moe::run(&harness, &options.shapes(), options.config)?, json),
        Mode::Weights => {
            publish(&weights::layers::run(&harness, &options.formats(), &options.shapes())?, json)
        }
        Mode::Attention => publish(&attention::run(&harness, options.workloads())?, json),
        Mode::GptOss => publish(&weights::experts::run(&harness)?, json),
        Mode::Quantizers => publish(&quantizers::run(&harness)?, json),
    }
}

fn of_dtype(options: &Options) -> fn(&Harness, &Options, Option<File>) -> Result<()> {
    match options.dtype {
        Dtype::Bf16 if options.has_row_major_b() => products::<RowMajorB<bf16>>,
        Dtype::F16 if options.has_row_major_b() => products::<RowMajorB<f16>>,
        Dtype::Bf16 => products::<bf16>,
        Dtype::F16 => products::<f16>,
        Dtype::Tf32 => products::<Tf32>,
        Dtype::F32 => products::<f32>,
        Dtype::Fp8Tensor | Dtype::Fp8Token if options.fast_accumulation => {
            products::<FastAccumulation<Scaled<F8E4M3>>>
        }
        Dtype::Fp8Tensor | Dtype::Fp8Token => products::<Scaled<F8E4M3>>,
        Dtype::Fp8Blockwise => products::<Blockwise>,
    }
}

fn products<I: product::Dtype>(
    harness: &Harness,
    options: &Options,
    json: Option<File>,
) -> Result<()> {
    if options.mode == Mode::Plans {
        return publish(&plans::run(harness, I::builder(harness), &options.shapes())?, json);
    }
    let Options { dtype, bias_gelu, config, tune, stock_tiles, .. } = *options;
    let recipe = Recipe { scale_modes: dtype.scale_modes(), bias_gelu, config, tune, stock_tiles };
    let report = product::run::<I>(harness, options.product_name(), recipe, &options.shapes())?;
    publish(&report, json)?;
    let draw = if options.sweep.is_some() { chart::curve } else { chart::bars };
    options.chart.as_ref().map_or(Ok(()), |path| draw(&report, path))
}

fn publish(report: &(impl Display + Serialize), json: Option<File>) -> Result<()> {
    print!("{report}");
    if let Some(mut file) = json {
        file.write_all(&serde_json::to_vec_pretty(report)?)?;
    }
    Ok(())
}
