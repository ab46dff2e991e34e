//! Loads one layer of an AWQ checkpoint from its safetensors file, and multiplies by it.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::half::f16;
use cutlass_rs::weights::{Awq, Packer, Tensor, Weights};
use cutlass_rs::{Gemm, MatMut, MatRef, WeightOnly};
use memmap2::Mmap;
use safetensors::SafeTensors;

/// Multiplies a few tokens by a layer of an AWQ checkpoint.
#[derive(Parser)]
struct Options {
    /// A safetensors file.
    file: PathBuf,
    /// What precedes `qweight` in the layer's names, such as `model.layers.0.mlp.up_proj.`
    #[arg(default_value = "")]
    prefix: String,
    /// The `group_size` in the model's `quantization_config`.
    #[arg(long, default_value_t = 128, allow_negative_numbers = true)]
    group_size: i64,
}

fn main() -> Result<()> {
    let Options { file, prefix, group_size } = Options::parse();
    let opened = File::open(&file).with_context(|| format!("cannot open {}", file.display()))?;
    // SAFETY: a checkpoint is not changed while it is being read.
    let bytes = unsafe { Mmap::map(&opened) }?;
    let checkpoint = SafeTensors::deserialize(&bytes)?;

    // Checking the layer needs no GPU, and copies nothing.
    let find = |part| -> Result<_> {
        let name = format!("{prefix}{part}");
        let view = checkpoint.tensor(&name)?;
        Ok((name, view.dtype().to_string(), view))
    };
    let found = [find("qweight")?, find("qzeros")?, find("scales")?];
    let [qweight, qzeros, scales] = found.each_ref().map(|(name, dtype, view)| Tensor {
        name,
        dtype,
        shape: view.shape(),
        bytes: view.data(),
    });
    let weights =
        Weights::awq(Awq { version: "gemm", bits: 4, group_size, qweight, qzeros, scales })?;
    let (n, k) = (weights.rows(), weights.cols());
    println!("The layer is {n}x{k}, in the format {}.", weights.format());
    if cutlass_rs::gpu_count() == 0 {
        println!("No GPU was found, so nothing ran.");
        return Ok(());
    }

    // One packer serves a whole model, and one product all the layers that it names.
    println!("Loading the kernels. The first run compiles them.");
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let weight = Packer::builder().build(&context)?.pack(&stream, weights)?;
    let gemm = Gemm::builder::<WeightOnly<f16>>()
        .weight_format(weight.format())
        .layers([(n, k)])
        .build(&context)?;

    let tokens = 3;
    let x = Vec::from_iter((0..tokens * k).map(|index| f16::from_f32((index as f32).sin())));
    let (x_buffer, mut y_buffer) = (stream.clone_htod(&x)?, stream.alloc_zeros(tokens * n)?);
    gemm.matmul(
        MatRef::row_major(&x_buffer, tokens, k)?,
        weight.view().t(),
        MatMut::row_major(&mut y_buffer, tokens, n)?,
    )
    .launch(&stream)?;

    check(&stream.clone_dtoh(&y_buffer)?, &x, weights)?;
    println!("{tokens} tokens: correct. The packed weight takes {} bytes.", weight.bytes());
    Ok(())
}

/// Compares `y` with `f64` arithmetic on the weights as the host expands them.
fn check(y: &[f16], x: &[f16], weights: Weights<'_>) -> Result<()> {
    for (channel, row) in (0..).map_while(|channel| weights.row(channel)).enumerate() {
        for (x, y) in x.chunks(weights.cols()).zip(y.chunks(weights.rows())) {
            let terms = x.iter().zip(&row).map(|(x, weight)| x.to_f64() * weight);
            let (exact, size) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
            let got = y[channel].to_f64();
            ensure!((got - exact).abs() <= 1e-3 * size, "channel {channel} is {got}, not {exact}");
        }
    }
    Ok(())
}
