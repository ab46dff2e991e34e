//! Multiplies two matrices with a kernel whose tile, cluster and stages are named in its type.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::config::{Cluster, OneSm, Pingpong, Sm90, Sm100, Stages, Tile, TwoSm};
use cutlass_rs::cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::half::f16;
use cutlass_rs::{Gemm, MatMut, MatRef, Shape};

// Try `Stages<9>` or `Cluster<1, 1>` in the last one: it no longer compiles, and the error says why.
type Hopper = Sm90<Pingpong, Tile<128, 128, 64>, Cluster<2, 1>>;
type BlackwellOneSm = Sm100<OneSm, Tile<128, 128, 64>, Cluster<1, 1>, Stages<4>>;
type BlackwellTwoSm = Sm100<TwoSm, Tile<256, 128, 64>, Cluster<2, 1>, Stages<4>>;

const M: usize = 4096;
const N: usize = 4096;
const K: usize = 4096;

fn main() -> Result<()> {
    if cutlass_rs::gpu_count() == 0 {
        print_plans();
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let builder = Gemm::builder::<f16>();
    let gemm = match context.compute_capability()? {
        (9, _) => builder.config::<Hopper>().build(&context)?,
        (10, _) => builder.config::<BlackwellTwoSm>().build(&context)?,
        // With no configuration, each call chooses its kernel.
        _ => builder.build(&context)?,
    };
    println!("{} on {}", gemm.plan(Shape::new(M, N, K))?.kernel, context.name()?);
    multiply(&gemm, &context.default_stream())
}

/// `Y = X·Wᵀ`, as in a linear layer.
fn multiply(gemm: &Gemm<f16>, stream: &Arc<CudaStream>) -> Result<()> {
    let (x_host, w_host) = (small_integers(M * K, 1), small_integers(N * K, 2));
    let (x_buffer, w_buffer) = (stream.clone_htod(&x_host)?, stream.clone_htod(&w_host)?);
    let mut y_buffer = stream.alloc_zeros::<f16>(M * N)?;

    let x = MatRef::row_major(&x_buffer, M, K)?;
    let w = MatRef::row_major(&w_buffer, N, K)?;
    let mut y = MatMut::row_major(&mut y_buffer, M, N)?;
    gemm.matmul(x, w.t(), y.reborrow()).launch(stream)?;

    let repeats = 50;
    let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
    for _ in 0..repeats {
        gemm.matmul(x, w.t(), y.reborrow()).launch(stream)?;
    }
    let milliseconds =
        start.elapsed_ms(&stream.record_event(Some(CU_EVENT_DEFAULT))?)? / repeats as f32;

    // One element from each row and each column. Sums of small integers are exact.
    let y_host = stream.clone_dtoh(&y_buffer)?;
    for (row, col) in (0..M).map(|row| (row, row * 37 % N)) {
        let terms = x_host[row * K..][..K].iter().zip(&w_host[col * K..][..K]);
        let expected = f16::from_f32(terms.map(|(x, w)| x.to_f32() * w.to_f32()).sum());
        ensure!(y_host[row * N + col] == expected, "Y[{row}, {col}] is wrong");
    }
    let teraflops = (2 * M * N * K) as f32 / milliseconds / 1e9;
    println!("{M}x{N}x{K}: correct, {milliseconds:.3} ms, {teraflops:.0} TFLOP/s");
    Ok(())
}

fn small_integers(len: usize, seed: usize) -> Vec<f16> {
    let scrambled = |index: usize| (index + seed * len).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    (0..len).map(|index| f16::from_f32((scrambled(index) % 5) as f32 - 2.0)).collect()
}

fn print_plans() {
    for kernel in [Gemm::<f16>::spec::<BlackwellOneSm>(), Gemm::<f16>::spec::<BlackwellTwoSm>()] {
        println!("{kernel}\n  {} stages, {}", kernel.stages(), kernel.resources());
        for (_, target) in
            cutlass_rs::built_in_kernels().filter(|(name, _)| *name == kernel.to_string())
        {
            println!("  compiled for {target} and built in");
        }
    }
    println!("\nNo GPU was found, so nothing ran on a GPU. The plans above passed validation.");
}
