//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use cutlass_rs::Shape;
use cutlass_rs::config::Config;
use cutlass_rs_support::bench::shapes;
use cutlass_rs_support::cublaslt::ScaleMode;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// `Y = X·Wᵀ`, against cuBLASLt.
    Gemm,
    /// Llama-3-8B's MLP in bf16, with SwiGLU and a residual, against cuBLASLt and an elementwise kernel.
    Mlp,
    /// Qwen3-30B-A3B's experts in bf16, against cuBLAS's grouped product and a loop of cuBLASLt.
    Moe,
    /// Each quantizer on large bf16 inputs, against the copy rate.
    Quantizers,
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
    /// The shapes to measure [default: suite].
    #[arg(long, value_enum, ignore_case = true)]
    pub set: Option<shapes::Set>,
    /// A shape to measure in place of the set. It can be repeated. An MLP's is its tokens, its
    /// intermediate size and its hidden size. With experts, M is the tokens before they are routed.
    #[arg(long, value_name = "MxNxK", value_parser = shapes::parse)]
    pub shape: Vec<Shape>,
    /// The type of X, W and Y.
    #[arg(long, value_enum, ignore_case = true, default_value = "bf16")]
    pub dtype: Dtype,
    /// Lets both sides sum all of K in the tensor cores. For fp8-tensor and fp8-token.
    #[arg(long)]
    pub fast_accumulation: bool,
    /// Adds a bias and applies GELU's tanh form, in both sides' epilogues. For bf16 and f16.
    #[arg(long)]
    pub bias_gelu: bool,
    /// Times this one configuration, such as sm90_pingpong_128x128x64_c2x1.
    #[arg(long, value_name = "NAME")]
    pub config: Option<Config>,
    /// Turns dependent launch off.
    #[arg(long)]
    pub no_dependent_launch: bool,
    /// Cuts the rounds and the replays to a third, for exploring.
    #[arg(long)]
    pub quick: bool,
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
        let only_for_gemm = [
            ("--set", self.set.is_some()),
            ("a --dtype other than bf16", self.dtype != Dtype::Bf16),
            ("--bias-gelu", self.bias_gelu),
            ("--chart", self.chart.is_some()),
        ];
        for (option, is_given) in only_for_gemm {
            ensure!(self.mode == Mode::Gemm || !is_given, "{option} needs --mode gemm");
        }
        ensure!(
            self.mode != Mode::Quantizers || self.shape.is_empty(),
            "--shape needs --mode gemm, mlp or moe"
        );
        ensure!(
            self.config.is_none() || matches!(self.mode, Mode::Gemm | Mode::Moe),
            "--config needs --mode gemm or moe"
        );
        ensure!(
            !self.fast_accumulation || matches!(self.dtype, Dtype::Fp8Tensor | Dtype::Fp8Token),
            "--fast-accumulation needs --dtype fp8-tensor or fp8-token"
        );
        ensure!(
            !self.bias_gelu || matches!(self.dtype, Dtype::Bf16 | Dtype::F16),
            "--bias-gelu needs --dtype bf16 or f16"
        );
        Ok(())
    }

    /// The shapes that were asked for, or else `usual`.
    pub fn shapes_or(&self, usual: Vec<Shape>) -> Vec<Shape> {
        if self.shape.is_empty() { usual } else { self.shape.clone() }
    }

    /// The type and its options, for the report.
    pub fn product_name(&self) -> String {
        let dtype = self.dtype.to_possible_value().expect("no value is skipped");
        let options = match self {
            Self { fast_accumulation: true, .. } => " with fast accumulation",
            Self { bias_gelu: true, .. } => " with bias and GELU",
            _ => "",
        };
        format!("{}{options}", dtype.get_name())
    }
}
