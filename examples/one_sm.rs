//! A template: a Blackwell kernel in which each SM multiplies its own tile, with a bias and ReLU.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::config::{Cluster, KernelSpec, OneSm, Sm100, Stages, Tile};
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::{Activation, Gemm, MatMut, MatRef, gpu_count, half::bf16};

// M is 64 or 128. Small tiles fill the GPU when there are few tokens. The two blocks of a cluster
// lie side by side, and share their loads of X.
pub(crate) type Config = Sm100<OneSm, Tile<128, 64, 64>, Cluster<1, 2>, Stages<6>>;

// An illegal configuration fails here, even in `cargo check`.
pub(crate) const KERNEL: KernelSpec = Gemm::<bf16>::spec::<Config>();

fn main() -> Result<()> {
    println!("{KERNEL}\n  {}", KERNEL.resources());
    if gpu_count() == 0 || CudaContext::new(0)?.compute_capability()?.0 != 10 {
        println!("It needs a B200 or B300, so it did not run.");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let gemm = Gemm::builder::<bf16>().config::<Config>().build(&context)?;
    check(&gemm, &context.default_stream())
}

pub(crate) fn check(gemm: &Gemm<bf16>, stream: &Arc<CudaStream>) -> Result<()> {
    // Each sum is the token's number minus the channel's.
    let (m, n, k) = (100, 256, 128);
    let x =
        stream.clone_htod(&Vec::from_iter((0..m * k).map(|at| bf16::from_f32((at / k) as f32))))?;
    let w = stream.clone_htod(&vec![bf16::from_f32(1.0 / k as f32); n * k])?;
    let bias = stream.clone_htod(&Vec::from_iter((0..n).map(|channel| -(channel as f32))))?;
    let mut y = stream.alloc_zeros::<bf16>(m * n)?;

    let (x, w) = (MatRef::row_major(&x, m, k)?, MatRef::row_major(&w, n, k)?);
    gemm.matmul(x, w.t(), MatMut::row_major(&mut y, m, n)?)
        .bias(&bias)
        .activation(Activation::Relu)
        .launch(stream)?;

    let expected = (0..m * n).map(|at| bf16::from_f32((at / n).saturating_sub(at % n) as f32));
    ensure!(stream.clone_dtoh(&y)?.into_iter().eq(expected), "the result is wrong");
    println!("{m}x{n}x{k}: correct");
    Ok(())
}
