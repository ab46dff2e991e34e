//! `cutlass-rs explain`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use cutlass_rs::config::Gpu;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs::weights::WeightFormat;
use cutlass_rs::{Gemm, Inputs, Plan, Shape, Tf32, WeightOnly};

use crate::values;

/// Prints how Y = X·Wᵀ would run: the kernel, what it occupies, and its waves. It needs no GPU.
#[derive(Args)]
pub struct Explain {
    /// X is M×K, and W is N×K.
    #[arg(long, value_name = "MxNxK", default_value = "4096x4096x4096", value_parser = values::shape)]
    shape: Shape,
    /// The type of X and W.
    #[arg(long, ignore_case = true, default_value = "bf16")]
    dtype: Dtype,
    /// A format of quantized weights, such as int4_g128_f16_zeros or q4_k. X is then bf16.
    #[arg(long, conflicts_with = "dtype")]
    weights: Option<WeightFormat>,
    /// A card such as rtx4090 or l40s, or a target such as sm_100a, for which a typical card is taken.
    #[arg(long, visible_aliases = ["target", "arch"], default_value = "h100", value_parser = values::gpu)]
    gpu: Gpu,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    Bf16,
    F16,
    Tf32,
    F32,
    F64,
    /// E4M3, with scales for each row or tensor.
    Fp8,
    Fp8Blockwise,
    Int8,
    Mxfp8,
    Mxfp4,
    /// MXFP8 activations and MXFP4 weights.
    Mxfp8Mxfp4,
    Nvfp4,
}

impl Explain {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let Self { shape, dtype, weights, gpu } = self;
        let plan_dense = match dtype {
            Dtype::Bf16 => plan::<bf16>,
            Dtype::F16 => plan::<f16>,
            Dtype::Tf32 => plan::<Tf32>,
            Dtype::F32 => plan::<f32>,
            Dtype::F64 => plan::<f64>,
            Dtype::Fp8 => plan::<Scaled<F8E4M3>>,
            Dtype::Fp8Blockwise => plan::<Blockwise>,
            Dtype::Int8 => plan::<Scaled<i8>>,
            Dtype::Mxfp8 => plan::<Mxfp8>,
            Dtype::Mxfp4 => plan::<Mxfp4>,
            Dtype::Mxfp8Mxfp4 => plan::<(Mxfp8, Mxfp4)>,
            Dtype::Nvfp4 => plan::<Nvfp4>,
        };
        let plan = match weights {
            Some(format) => {
                Gemm::builder::<WeightOnly<bf16>>().weight_format(format).plan_on(gpu, shape)
            }
            None => plan_dense(gpu, shape),
        }?;

        writeln!(out, "{shape} on {} ({})", gpu.name(), gpu.target())?;
        print_card(gpu, out)?;
        writeln!(out, "\n{plan}\n")?;
        Ok(print_resources(&plan, out)?)
    }
}

fn plan<I: Inputs>(gpu: Gpu, shape: Shape) -> cutlass_rs::Result<Plan> {
    Gemm::builder::<I>().plan_on(gpu, shape)
}

fn print_card(gpu: Gpu, out: &mut dyn Write) -> io::Result<()> {
    let hardware = gpu.hardware();
    writeln!(
        out,
        "{} SMs at {} MHz, {} MiB of L2, and memory at {:.0} GB/s",
        hardware.sm_count,
        hardware.megahertz,
        hardware.l2_bytes as u32 >> 20,
        1e-3 * hardware.bytes_per_microsecond,
    )?;
    writeln!(
        out,
        "{} KiB of shared memory in an SM, and up to {} KiB for a block",
        gpu.shared_bytes_per_sm() >> 10,
        gpu.shared_bytes_per_block() >> 10,
    )
}

fn print_resources(Plan { kernel, estimate, .. }: &Plan, out: &mut dyn Write) -> io::Result<()> {
    let resources = kernel.resources();
    let (stages, each) = (kernel.stages(), resources.stage_bytes);
    writeln!(
        out,
        "Shared memory  {} bytes, with {stages} stages of {each}",
        resources.shared_bytes
    )?;
    if let Some(layouts) = kernel.shared_layouts() {
        writeln!(out, "  A            {}\n  B            {}", layouts.a, layouts.b)?;
    }
    match resources.tensor_memory_columns {
        0 => writeln!(out, "Tensor memory  none")?,
        columns => {
            writeln!(out, "Tensor memory  512 columns, of which {columns} hold accumulators")?
        }
    }
    // An SM has 65,536 registers, which it hands out 8 to a thread at a time.
    let at_launch = (65536 / resources.threads / 8 * 8).min(255);
    let limit = match resources.register_split {
        Some((producer, consumer)) => {
            format!("{producer} for a producer and {consumer} for a consumer")
        }
        None => format!("up to {at_launch} for a thread"),
    };
    match resources.accumulator_registers {
        0 => writeln!(out, "Registers      {limit}")?,
        count => writeln!(out, "Registers      {limit}, of which {count} hold accumulators")?,
    }
    writeln!(out, "Waves          {:.2}, at one block an SM", estimate.waves)
}
