//! A template: logits that are soft-capped, as Gemma's are, and divided by each token's temperature,
//! in the product's own launch.

use anyhow::{Result, ensure};
use cutlass_rs::config::{Cluster, Pingpong, Sm80, Sm90, Sm100, Tile, TwoSm};
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::custom::Source;
use cutlass_rs::{Gemm, MatMut, MatRef, gpu_count, half::bf16};

const CAP: f32 = 30.0;

const EPILOGUE: &str = "
__device__ float epilogue(float x, int row, int column, const float* temperatures) {
  return kCap * tanhf(x / kCap) / temperatures[row];
}";

/// The types of the function's parameters after `column`.
type Parameters = (*const f32,);

fn main() -> Result<()> {
    if gpu_count() == 0 {
        println!("There is no GPU, so nothing ran.");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();

    let source = Source::new("logits.cu", EPILOGUE).constant("kCap", CAP);
    let builder = Gemm::builder::<bf16>().output::<f32>();
    macro_rules! build {
        ($config:ty) => {
            // SAFETY: the source has no host code.
            unsafe {
                builder.config::<$config>().custom_epilogue::<Parameters>().build(&source, &context)
            }
        };
    }
    let gemm = match context.compute_capability()? {
        (9, _) => build!(Sm90<Pingpong, Tile<64, 128, 64>, Cluster<1, 1>>),
        (10, _) => build!(Sm100<TwoSm, Tile<128, 128, 64>, Cluster<2, 1>>),
        _ => build!(Sm80<Tile<128, 128, 32>>),
    }?;

    let (tokens, vocabulary, hidden) = (5, 32000, 64);
    let x = stream.clone_htod(&vec![bf16::ONE; tokens * hidden])?;
    let w = stream.clone_htod(&vec![bf16::ONE; vocabulary * hidden])?;
    let temperatures = [0.5, 0.7, 1.0, 1.3, 2.0];
    let on_device = stream.clone_htod(&temperatures)?;
    let mut logits = stream.alloc_zeros::<f32>(tokens * vocabulary)?;

    let (x, w) =
        (MatRef::row_major(&x, tokens, hidden)?, MatRef::row_major(&w, vocabulary, hidden)?);
    let y = MatMut::row_major(&mut logits, tokens, vocabulary)?;
    // SAFETY: the function reads one temperature for each row, and there are as many as rows.
    unsafe { gemm.matmul(x, w.t(), y, (&on_device,)) }.launch(&stream)?;

    for (row, temperature) in stream.clone_dtoh(&logits)?.chunks(vocabulary).zip(temperatures) {
        let expected = CAP * (hidden as f32 / CAP).tanh() / temperature;
        ensure!(row.iter().all(|logit| (logit - expected).abs() < 1e-4), "the result is wrong");
    }
    println!("{tokens}x{vocabulary}x{hidden}: correct");
    Ok(())
}
