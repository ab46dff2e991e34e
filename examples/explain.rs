//! Prints how a product would run: the kernel, what it occupies, and its waves. It needs no GPU.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use cutlass_rs::config::{Gpu, Target};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs::weights::WeightFormat;
use cutlass_rs::{Gemm, Inputs, Plan, Shape, Tf32, WeightOnly};

/// Explains the choice of a kernel for Y = X·Wᵀ.
#[derive(Parser)]
struct Options {
    /// X is M×K, and W is N×K.
    #[arg(long, value_name = "MxNxK", default_value = "4096x4096x4096", value_parser = shape)]
    shape: Shape,
    /// The type of X and W.
    #[arg(long, ignore_case = true, default_value = "bf16")]
    dtype: Dtype,
    /// A format of narrow weights, such as int4_g128_f16_zeros or q4_k. X is then bf16.
    #[arg(long, conflicts_with = "dtype")]
    weights: Option<WeightFormat>,
    /// The architecture, of which a typical GPU is taken.
    #[arg(long, ignore_case = true, default_value = "sm90")]
    arch: Arch,
    /// A GPU in place of an architecture, such as rtx4090 or l40s.
    #[arg(long, conflicts_with = "arch", value_parser = gpu)]
    gpu: Option<Gpu>,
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

#[derive(Clone, Copy, ValueEnum)]
enum Arch {
    Sm80,
    Sm89,
    Sm90,
    Sm100,
    Sm103,
    Sm110,
    Sm120,
}

fn shape(text: &str) -> Result<Shape, &'static str> {
    let extents = text.split(['x', 'X', '×']).map(|extent| extent.trim().parse().ok());
    match Vec::from_iter(extents)[..] {
        [Some(m @ 1..), Some(n @ 1..), Some(k @ 1..)] => Ok(Shape::new(m, n, k)),
        _ => Err("expected three positive numbers, such as 16x4096x14336"),
    }
}

fn gpu(text: &str) -> Result<Gpu, String> {
    let wanted = text.replace([' ', '-', '_'], "");
    let found = Gpu::ALL.iter().find(|gpu| format!("{gpu:?}").eq_ignore_ascii_case(&wanted));
    found.copied().ok_or_else(|| format!("expected one of {:?}", Gpu::ALL))
}

fn main() -> Result<()> {
    let Options { shape, dtype, weights, arch, gpu } = Options::parse();
    let target = match arch {
        Arch::Sm80 => Target::Sm80,
        Arch::Sm89 => Target::Sm89,
        Arch::Sm90 => Target::Sm90a,
        Arch::Sm100 => Target::Sm100a,
        Arch::Sm103 => Target::Sm103a,
        Arch::Sm110 => Target::Sm110,
        Arch::Sm120 => Target::Sm120a,
    };
    let gpu = gpu.unwrap_or(Gpu::typical(target));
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

    println!("{shape} on {} ({})", gpu.name(), gpu.target());
    print_card(gpu);
    println!("\n{plan}\n");
    print_resources(&plan);
    Ok(())
}

fn plan<I: Inputs>(gpu: Gpu, shape: Shape) -> cutlass_rs::Result<Plan> {
    Gemm::builder::<I>().plan_on(gpu, shape)
}

fn print_card(gpu: Gpu) {
    let hardware = gpu.hardware();
    println!(
        "{} SMs at {} MHz, {} MiB of L2, and memory at {:.0} GB/s",
        hardware.sm_count,
        hardware.megahertz,
        hardware.l2_bytes as u32 >> 20,
        1e-3 * hardware.bytes_per_microsecond,
    );
    println!(
        "{} KiB of shared memory in an SM, and up to {} KiB for a block",
        gpu.shared_bytes_per_sm() >> 10,
        gpu.shared_bytes_per_block() >> 10,
    );
}

fn print_resources(Plan { kernel, estimate, .. }: &Plan) {
    let resources = kernel.resources();
    let (stages, each) = (kernel.stages(), resources.stage_bytes);
    println!("Shared memory  {} bytes, with {stages} stages of {each}", resources.shared_bytes);
    if let Some(layouts) = kernel.shared_layouts() {
        println!("  A            {}\n  B            {}", layouts.a, layouts.b);
    }
    match resources.tensor_memory_columns {
        0 => println!("Tensor memory  none"),
        columns => println!("Tensor memory  512 columns, of which {columns} hold sums"),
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
        0 => println!("Registers      {limit}"),
        sums => println!("Registers      {limit}, of which {sums} hold sums"),
    }
    println!("Waves          {:.2}, at one block an SM", estimate.waves);
}
