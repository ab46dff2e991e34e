//! A template: a Blackwell kernel in which a pair of SMs shares each tile, adding to a residual in place.

use anyhow::{Result, ensure};
use cutlass_rs::config::{Cluster, KernelSpec, Sm100, Tile, TwoSm};
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::{Gemm, Linear, MatMut, MatRef, WithSource, gpu_count, half::bf16};

// The tile is the pair's, so M is 128 or 256 and the cluster's M is even. Each SM stages only half of
// W, which suits large products. With no `Stages`, there are as many as fit.
type Config = Sm100<TwoSm, Tile<256, 256, 64>, Cluster<2, 1>>;

// An illegal configuration fails here, even in `cargo check`.
const KERNEL: KernelSpec = Gemm::<bf16, bf16, Linear, WithSource>::spec::<Config>();

fn main() -> Result<()> {
    println!("{KERNEL}\n  {}", KERNEL.resources());
    if gpu_count() == 0 || CudaContext::new(0)?.compute_capability()?.0 != 10 {
        println!("It needs a B200 or B300, so it did not run.");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let gemm = Gemm::builder::<bf16>().with_source().config::<Config>().build(&context)?;

    let (tokens, hidden, inner) = (4096, 4096, 192);
    let x = stream.clone_htod(&vec![bf16::ONE; tokens * inner])?;
    let w = stream.clone_htod(&vec![bf16::ONE; hidden * inner])?;
    let mut residual = stream.clone_htod(&vec![bf16::ONE; tokens * hidden])?;

    let (x, w) = (MatRef::row_major(&x, tokens, inner)?, MatRef::row_major(&w, hidden, inner)?);
    gemm.matmul(x, w.t(), MatMut::row_major(&mut residual, tokens, hidden)?)
        .accumulate(1.0)
        .launch(&stream)?;

    let is_right = |y: &bf16| y.to_f32() == 193.0;
    ensure!(stream.clone_dtoh(&residual)?.iter().all(is_right), "the result is wrong");
    println!("{tokens}x{hidden}x{inner}: correct");
    Ok(())
}
