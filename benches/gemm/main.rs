//! Compares cutlass-rs with cuBLASLt on `Y = X·Wᵀ`. docs/performance.md gives the method.

mod ceilings;
mod chart;
mod cublaslt;
mod measure;
mod operands;
mod report;
mod shapes;

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ceilings::Ceilings;
use clap::{Parser, ValueEnum};
use cublaslt::CublasLt;
use cudarc::driver::{CudaContext, sys};
use cutlass_rs::config::Config;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Gemm, Shape, Tf32};
use indicatif::{ProgressBar, ProgressStyle};
use operands::{Noise, Uniform};
use report::Report;

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    Bf16,
    F16,
    Tf32,
    F32,
}

#[derive(Parser)]
#[command(about = "Compares cutlass-rs with cuBLASLt")]
struct Options {
    /// The shapes to measure.
    #[arg(long, value_enum, ignore_case = true, default_value = "suite")]
    set: shapes::Set,
    /// A shape to measure in place of the set. It can be repeated.
    #[arg(long, value_name = "MxNxK", value_parser = shapes::parse)]
    shape: Vec<Shape>,
    /// The type of X, W and Y.
    #[arg(long, value_enum, ignore_case = true, default_value = "bf16")]
    dtype: Dtype,
    /// Times this one configuration, such as sm90_pingpong_128x128x64_c2x1.
    #[arg(long, value_name = "NAME")]
    config: Option<Config>,
    /// Turns dependent launch off.
    #[arg(long)]
    no_dependent_launch: bool,
    /// Also writes the results to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draws the ratios in this SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    env_logger::init();
    ensure!(cutlass_rs::gpu_count() > 0, "the benchmark needs a GPU, and this machine has none");
    // A bad path should fail before minutes of measuring.
    let create = |path: &PathBuf| {
        File::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    let json = options.json.as_ref().map(create).transpose()?;
    let report = match options.dtype {
        Dtype::Bf16 => run::<bf16>(&options),
        Dtype::F16 => run::<f16>(&options),
        Dtype::Tf32 => run::<Tf32>(&options),
        Dtype::F32 => run::<f32>(&options),
    }?;
    print!("{report}");
    if let Some(path) = &options.chart {
        chart::draw(&report, path)?;
    }
    Ok(json.map_or(Ok(()), |file| serde_json::to_writer_pretty(file, &report))?)
}

fn run<I: Uniform>(options: &Options) -> Result<Report> {
    let context = CudaContext::new(0)?;
    // SAFETY: all work goes to the one stream below. Tracking would break graph capture.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let library = CublasLt::new(&stream)?;
    let noise = Noise::new(&stream)?;

    let mut builder = Gemm::builder::<I>().dependent_launch(!options.no_dependent_launch);
    if let Some(config) = options.config {
        builder = builder.runtime_config(config);
    }
    let gemm = builder.build(&context)?;
    let ceilings = Ceilings::measure::<I>(&library, &noise)?;

    let shapes =
        if options.shape.is_empty() { options.set.shapes() } else { options.shape.clone() };
    let progress = ProgressBar::new(shapes.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let mut rows = Vec::new();
    for (index, &shape) in shapes.iter().enumerate() {
        progress.set_message(shape.to_string());
        if progress.is_hidden() {
            eprintln!("{}/{} {shape}", index + 1, shapes.len());
        }
        rows.push(
            measure::shape(&gemm, &library, &noise, shape, &ceilings).with_context(|| shape)?,
        );
        progress.inc(1);
    }
    progress.finish_and_clear();

    let mut cuda_driver = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut cuda_driver) }.result()?;
    Ok(Report {
        format: 1,
        gpu: context.name()?,
        cuda_driver,
        cublaslt: library.version(),
        dtype: I::DATA_TYPE.to_string(),
        dependent_launch: !options.no_dependent_launch,
        ceilings,
        host: measure::host_time(&gemm, &library, &noise)?,
        rows,
        reference: if context.compute_capability()?.0 == 10 {
            measure::reference(&stream)?
        } else {
            Vec::new()
        },
    })
}
