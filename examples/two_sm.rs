//! A template: a Blackwell kernel in which a pair of SMs shares each tile, adding to a residual in place.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::config::{Cluster, KernelSpec, Sm100, Tile, TwoSm};
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::{Gemm, LinearLayouts, MatMut, MatRef, WithSource, gpu_count, half::bf16};

// The tile is the pair's, so M is 128 or 256 and the cluster's M is even. Each SM stages only half of
// W, which suits large products. With no `Stages`, there are as many as fit.
pub(crate) type Config = Sm100<TwoSm, Tile<256, 256, 64>, Cluster<2, 1>>;

// An illegal configuration fails here, even in `cargo check`.
pub(crate) const KERNEL: KernelSpec =
    Gemm::<bf16, bf16, LinearLayouts, WithSource>::spec::<Config>();

fn main() -> Result<()> {
    println!("{KERNEL}\n  {}", KERNEL.resources());
    if gpu_count() == 0 || CudaContext::new(0)?.compute_capability()?.0 != 10 {
        println!("It needs a B200 or B300, so it did not run.");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let gemm = Gemm::builder::<bf16>().with_source().config::<Config>().build(&context)?;
    check(&gemm, &context.default_stream())
}

pub(crate) fn check(
    gemm: &Gemm<bf16, bf16, LinearLayouts, WithSource>,
    stream: &Arc<CudaStream>,
) -> Result<()> {
    // Each sum is the product of two small numbers: one for the token, and one for the channel.
    let (tokens, hidden, inner) = (4096, 4096, 256);
    let numbered = |rows: usize, period: usize, scale: f32| {
        Vec::from_iter(
            (0..rows * inner).map(|at| bf16::from_f32((at / inner % period) as f32 * scale)),
        )
    };
    let x = stream.clone_htod(&numbered(tokens, 13, 1.0))?;
    let w = stream.clone_htod(&numbered(hidden, 11, 1.0 / inner as f32))?;
    let mut residual = stream.clone_htod(&vec![bf16::ONE; tokens * hidden])?;

    let (x, w) = (MatRef::row_major(&x, tokens, inner)?, MatRef::row_major(&w, hidden, inner)?);
    gemm.matmul(x, w.t(), MatMut::row_major(&mut residual, tokens, hidden)?)
        .accumulate(1.0)
        .launch(stream)?;

    let expected = |at: usize| bf16::from_f32((1 + at / hidden % 13 * (at % hidden % 11)) as f32);
    let expected = (0..tokens * hidden).map(expected);
    ensure!(stream.clone_dtoh(&residual)?.into_iter().eq(expected), "the result is wrong");
    println!("{tokens}x{hidden}x{inner}: correct");
    Ok(())
}
