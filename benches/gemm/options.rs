//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use cutlass_rs::Shape;
use cutlass_rs::config::{Config, Target};
use cutlass_rs::weights::{Rounding, WeightFormat};
use cutlass_rs_support::bench::method::{Effort, Method};
use cutlass_rs_support::bench::shapes::{self, Set};
use cutlass_rs_support::cublaslt::ScaleMode;

use crate::attention::workloads::{self, Workload};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// `Y = X·Wᵀ`, against cuBLASLt.
    Gemm,
    /// Llama-3-8B's MLP in bf16, with SwiGLU and a residual, against cuBLASLt and an elementwise kernel.
    Mlp,
    /// Qwen3-30B-A3B's experts in bf16, against cuBLAS's grouped product and a loop of cuBLASLt.
    Moe,
    /// `Y = X·Wᵀ` with narrow weights, against cuBLASLt with bf16 ones.
    Weights,
    /// gpt-oss-20b's experts in MXFP4, against the copy rate.
    GptOss,
    /// Causal prefill and paged decode, in bf16 and with an FP8 cache.
    Attention,
    /// Each quantizer on large bf16 inputs, against the copy rate.
    Quantizers,
    /// Many of this crate's plans for each product, for fitting the cost model.
    Plans,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Dtype {
    Bf16,
    F16,
    Tf32,
    F32,
    /// E4M3 with a scale for each tensor, to bf16.
    Fp8Tensor,
    /// E4M3 with a scale for each token and each channel, to bf16.
    Fp8Token,
    /// E4M3 with scales for 1×128 activations and 128×128 weights, to bf16.
    Fp8Blockwise,
}

impl Dtype {
    /// X's and W's.
    pub fn scale_modes(self) -> Option<[ScaleMode; 2]> {
        match self {
            Self::Bf16 | Self::F16 | Self::Tf32 | Self::F32 => None,
            Self::Fp8Tensor => Some([ScaleMode::Tensor; 2]),
            Self::Fp8Token => Some([ScaleMode::Rows; 2]),
            Self::Fp8Blockwise => Some([ScaleMode::Groups, ScaleMode::Blocks]),
        }
    }
}

#[derive(Parser)]
#[command(about = "Compares cutlass-rs with cuBLASLt")]
pub struct Options {
    /// What to measure.
    #[arg(long, value_enum, ignore_case = true, default_value = "gemm")]
    pub mode: Mode,
    /// The shapes to measure [default: suite]. An MLP and attention take only the random set.
    #[arg(long, value_enum, ignore_case = true, group = "shapes")]
    set: Option<Set>,
    /// Draws the random set [default: 1].
    #[arg(long)]
    seed: Option<u64>,
    /// A shape to measure in place of the set. It can be repeated. A product's can end in xB for a
    /// batch. An MLP's is its tokens, its intermediate size and its hidden size. With experts, M is
    /// the tokens before they are routed.
    #[arg(long, value_name = "MxNxK", value_parser = shapes::parse, group = "shapes")]
    shape: Vec<Shape>,
    /// A layer to measure at every M from 1 to 1024, in place of the set.
    #[arg(long, value_name = "NxK", value_parser = shapes::parse_layer, group = "shapes")]
    pub sweep: Option<[usize; 2]>,
    /// The type of X, W and Y.
    #[arg(long, value_enum, ignore_case = true, default_value = "bf16")]
    pub dtype: Dtype,
    /// A format of narrow weights, such as q4_k. It can be repeated, except for plans
    /// [default: int4_g128_bf16].
    #[arg(long, value_name = "NAME")]
    pub format: Vec<WeightFormat>,
    /// Lets both sides sum all of K in the tensor cores. For fp8-tensor and fp8-token.
    #[arg(long)]
    pub fast_accumulation: bool,
    /// Adds a bias and applies GELU's tanh form, in both sides' epilogues. For bf16 and f16.
    #[arg(long)]
    pub bias_gelu: bool,
    /// Times this one configuration, such as sm90_pingpong_128x128x64_c2x1.
    #[arg(long, value_name = "NAME")]
    pub config: Option<Config>,
    /// Gives this crate only the kernels of another target, such as sm89, with no dependent launch.
    #[arg(long, value_name = "TARGET", value_parser = target)]
    stand_in: Option<Target>,
    /// Compares with the best of eight stock CUTLASS sm80 tiles, in place of cuBLASLt. For bf16 and f16.
    #[arg(long)]
    pub stock_tiles: bool,
    /// Also tunes each shape, and times the tuned plan.
    #[arg(long)]
    pub tune: bool,
    /// Launches an ordinary kernel before each call, on both sides, so that no calls overlap.
    #[arg(long)]
    ordinary_kernel: bool,
    /// Turns dependent launch off.
    #[arg(long)]
    no_dependent_launch: bool,
    /// Cuts the rounds and the replays to a third, for exploring.
    #[arg(long)]
    quick: bool,
    /// Also writes the results to this file.
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Also draws the ratios in this SVG file.
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    /// Refuses options that do not go together.
    pub fn check(&self) -> Result<()> {
        use Mode::{Attention, Gemm, GptOss, Mlp, Moe, Plans, Weights};
        let is_random = self.set == Some(Set::Random);
        let restricted: [(_, _, &[Mode]); _] = [
            ("--set random", is_random, &[Gemm, Mlp, Plans, Weights, Attention]),
            (
                "a --set other than random",
                self.set.is_some() && !is_random,
                &[Gemm, Plans, Weights],
            ),
            ("--shape", !self.shape.is_empty(), &[Gemm, Mlp, Moe, Plans, Weights]),
            ("a batch", self.shape.iter().any(|shape| shape.batch > 1), &[Gemm, Plans]),
            ("--sweep", self.sweep.is_some(), &[Gemm]),
            ("a --dtype other than bf16", self.dtype != Dtype::Bf16, &[Gemm, Plans]),
            ("--bias-gelu", self.bias_gelu, &[Gemm]),
            ("--config", self.config.is_some(), &[Gemm, Moe]),
            (
                "--stand-in",
                self.stand_in.is_some(),
                &[Gemm, Mlp, Moe, Plans, Weights, GptOss, Attention],
            ),
            ("--stock-tiles", self.stock_tiles, &[Gemm]),
            ("--tune", self.tune, &[Gemm, Mlp]),
            ("--ordinary-kernel", self.ordinary_kernel, &[Gemm, Mlp, Weights, Attention]),
            ("--format", !self.format.is_empty(), &[Plans, Weights]),
            ("a second --format", self.format.len() > 1, &[Weights]),
            ("--chart", self.chart.is_some(), &[Gemm]),
        ];
        for (option, is_given, modes) in restricted {
            let names = Vec::from_iter(modes.iter().map(name)).join(" or ");
            ensure!(!is_given || modes.contains(&self.mode), "{option} needs --mode {names}");
        }
        let is_narrow = self.mode == Weights || !self.format.is_empty();
        let is_linear =
            !self.has_row_major_b() && self.shapes().iter().all(|shape| shape.batch == 1);
        ensure!(
            !is_narrow || (is_linear && self.dtype == Dtype::Bf16),
            "narrow weights are timed in bf16, with no batch and no row-major B"
        );
        ensure!(self.seed.is_none() || is_random, "--seed needs --set random");
        ensure!(
            !self.fast_accumulation || matches!(self.dtype, Dtype::Fp8Tensor | Dtype::Fp8Token),
            "--fast-accumulation needs --dtype fp8-tensor or fp8-token"
        );
        for (option, is_given) in [
            ("--bias-gelu", self.bias_gelu),
            ("--set row-major-b", self.has_row_major_b()),
            ("--stock-tiles", self.stock_tiles),
        ] {
            let is_16_bit = matches!(self.dtype, Dtype::Bf16 | Dtype::F16);
            ensure!(!is_given || is_16_bit, "{option} needs --dtype bf16 or f16");
        }
        let is_aligned = |shape: &Shape| shape.k.is_multiple_of(8);
        ensure!(
            !self.stock_tiles || self.shapes().iter().all(is_aligned),
            "--stock-tiles loads 16 bytes at a time, so K must be a multiple of 8"
        );
        Ok(())
    }

    pub fn method(&self) -> Method {
        let effort = match self.mode {
            Mode::Gemm if self.sweep.is_some() => Effort::SWEEP,
            Mode::Gemm | Mode::Plans | Mode::Weights | Mode::Attention => Effort::PRODUCTS,
            Mode::Mlp | Mode::Moe | Mode::GptOss | Mode::Quantizers => Effort::LAYERS,
        };
        Method {
            stand_in: self.stand_in,
            dependent_launch: !self.no_dependent_launch && self.stand_in.is_none(),
            ordinary_kernel: self.ordinary_kernel,
            effort: if self.quick { effort.quick() } else { effort },
        }
    }

    /// The shapes that were asked for, or else the mode's own.
    pub fn shapes(&self) -> Vec<Shape> {
        let seed = self.seed.unwrap_or(1);
        match (self.mode, self.sweep) {
            _ if !self.shape.is_empty() => self.shape.clone(),
            (Mode::Gemm, Some(layer)) => shapes::sweep(layer),
            (Mode::Gemm | Mode::Plans | Mode::Weights, _) => {
                self.set.unwrap_or(Set::Suite).shapes(seed)
            }
            (Mode::Mlp, _) => shapes::llama_mlp(self.set.map(|_| seed)),
            (Mode::Moe, _) => shapes::qwen_experts(),
            (Mode::GptOss | Mode::Quantizers | Mode::Attention, _) => Vec::new(),
        }
    }

    /// Attention's batches.
    pub fn workloads(&self) -> Vec<Workload> {
        self.set.map_or_else(workloads::suite, |_| workloads::random(self.seed.unwrap_or(1)))
    }

    /// The formats that were asked for, or else plain int4.
    pub fn formats(&self) -> Vec<WeightFormat> {
        if self.format.is_empty() { vec![Rounding::INT4.format()] } else { self.format.clone() }
    }

    pub fn has_row_major_b(&self) -> bool {
        self.set == Some(Set::RowMajorB)
    }

    /// The type and its options, for the report.
    pub fn product_name(&self) -> String {
        let options = match self {
            Self { fast_accumulation: true, .. } => " with fast accumulation",
            Self { bias_gelu: true, .. } => " with bias and GELU",
            _ => "",
        };
        let layout = if self.has_row_major_b() { ", row-major B" } else { "" };
        format!("{}{options}{layout}", name(&self.dtype))
    }
}

/// Reads nvcc's name for a target, in which the underscore and a last `a` can be left out.
fn target(text: &str) -> Result<Target, String> {
    let short = |name: &str| name.to_lowercase().replace('_', "").trim_end_matches('a').to_owned();
    let names = Vec::from_iter(Target::ALL.iter().map(|target| short(&target.to_string())));
    let index = names.iter().position(|name| *name == short(text));
    index.map(|index| Target::ALL[index]).ok_or(format!("expected one of {}", names.join(", ")))
}

/// As the command line spells it.
fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().to_owned()
}
