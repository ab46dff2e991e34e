//! A transformer's MLP in FP8, from bf16 activations to a bf16 result in four launches:
//! `Y = (silu(X·Gᵀ) · X·Uᵀ)·Dᵀ + X`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Quantized, Quantizer, Scaled};
use cutlass_rs::{Gated, Gemm, LinearLayouts, MatMut, MatRef, WithSource, interleave};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// E4M3, with a scale for each token and for each of a weight's channels.
type Fp8 = Scaled<F8E4M3>;

const HIDDEN: usize = 512;
const INTERMEDIATE: usize = 1408;
const MAX_TOKENS: usize = 256;

struct Mlp {
    quantizer: Quantizer<bf16, Fp8>,
    gated_gemm: Gemm<Fp8, bf16, LinearLayouts, Gated>,
    residual_gemm: Gemm<Fp8, bf16, LinearLayouts, WithSource>,
    gate_up: Quantized<Fp8>,
    down: Quantized<Fp8>,
    // These have room for `MAX_TOKENS`, so that a step allocates nothing.
    x_fp8: Quantized<Fp8>,
    activations: CudaSlice<bf16>,
    activations_fp8: Quantized<Fp8>,
}

impl Mlp {
    /// Does everything slow: it compiles or loads the kernels, and quantizes the weights.
    fn new(stream: &Arc<CudaStream>, [gate, up, down]: [MatRef<'_, bf16>; 3]) -> Result<Self> {
        let context = stream.context();
        let quantizer = Quantizer::builder::<bf16, Fp8>().build(context)?;
        let quantize = |weight: MatRef<'_, bf16>| -> Result<_> {
            let mut quantized = Quantized::zeros(stream, weight.rows(), weight.cols())?;
            quantizer.quantize(weight, &mut quantized).launch(stream)?;
            Ok(quantized)
        };
        let gate_up = interleave(stream, gate, up)?;
        Ok(Self {
            gated_gemm: Gemm::builder::<Fp8>()
                .gated()
                .layers([(2 * INTERMEDIATE, HIDDEN)])
                .build(context)?,
            residual_gemm: Gemm::builder::<Fp8>()
                .with_source()
                .layers([(HIDDEN, INTERMEDIATE)])
                .build(context)?,
            gate_up: quantize(MatRef::row_major(&gate_up, 2 * INTERMEDIATE, HIDDEN)?)?,
            down: quantize(down)?,
            x_fp8: Quantized::zeros(stream, MAX_TOKENS, HIDDEN)?,
            activations: stream.alloc_zeros(MAX_TOKENS * INTERMEDIATE)?,
            activations_fp8: Quantized::zeros(stream, MAX_TOKENS, INTERMEDIATE)?,
            quantizer,
        })
    }

    /// Enqueues one step, for any number of tokens up to `MAX_TOKENS`.
    fn forward(
        &mut self,
        stream: &CudaStream,
        x: MatRef<'_, bf16>,
        mut y: MatMut<'_, bf16>,
    ) -> cutlass_rs::Result<()> {
        let mut activations = MatMut::row_major(&mut self.activations, x.rows(), INTERMEDIATE)?;
        self.quantizer.quantize(x, &mut self.x_fp8).launch(stream)?;
        self.gated_gemm
            .matmul(self.x_fp8.view(), self.gate_up.view().t(), activations.reborrow())
            .launch(stream)?;
        self.quantizer.quantize(activations.as_ref(), &mut self.activations_fp8).launch(stream)?;
        self.residual_gemm
            .matmul(self.activations_fp8.view(), self.down.view().t(), y.reborrow())
            .source(x, 1.0)
            .launch(stream)
    }
}

fn main() -> Result<()> {
    if cutlass_rs::gpu_count() == 0 {
        println!("No GPU was found, so nothing ran.");
        return Ok(());
    }
    let stream = CudaContext::new(0)?.default_stream();
    let tokens = 37;
    let mut rng = SmallRng::seed_from_u64(0);
    let mut normal = |len, variance: f32| -> Vec<bf16> {
        let sample = |_| bf16::from_f32(variance.sqrt() * rng.sample::<f32, _>(StandardNormal));
        (0..len).map(sample).collect()
    };
    let x = normal(tokens * HIDDEN, 1.0);
    let [gate, up, down] = [HIDDEN, HIDDEN, INTERMEDIATE]
        .map(|inputs| normal(INTERMEDIATE * HIDDEN, 1.0 / inputs as f32));

    println!("Loading the kernels. The first run compiles them, which can take minutes.");
    let mut mlp = Mlp::new(
        &stream,
        [
            MatRef::row_major(&stream.clone_htod(&gate)?, INTERMEDIATE, HIDDEN)?,
            MatRef::row_major(&stream.clone_htod(&up)?, INTERMEDIATE, HIDDEN)?,
            MatRef::row_major(&stream.clone_htod(&down)?, HIDDEN, INTERMEDIATE)?,
        ],
    )?;
    let (x_buffer, mut y_buffer) = (stream.clone_htod(&x)?, stream.alloc_zeros(x.len())?);
    mlp.forward(
        &stream,
        MatRef::row_major(&x_buffer, tokens, HIDDEN)?,
        MatMut::row_major(&mut y_buffer, tokens, HIDDEN)?,
    )?;

    // Five operands are rounded to E4M3, each by about 2.7%.
    let error = relative_error(&stream.clone_dtoh(&y_buffer)?, &x, [&gate, &up, &down]);
    ensure!(error < 0.1, "the result is off by {:.1}%", 100.0 * error);
    println!("{tokens} tokens: correct, {:.1}% (RMS) from the unquantized MLP", 100.0 * error);
    Ok(())
}

/// The RMS error of `y` against plain `f32` arithmetic, relative to what the MLP adds to `x`.
fn relative_error(y: &[bf16], x: &[bf16], [gate, up, down]: [&[bf16]; 3]) -> f32 {
    let linear = |weight: &[bf16], input: &[f32]| -> Vec<f32> {
        let dot = |row: &[bf16]| row.iter().zip(input).map(|(w, x)| w.to_f32() * x).sum();
        weight.chunks(input.len()).map(dot).collect()
    };
    let (mut errors, mut squares) = (0.0, 0.0);
    for (x, y) in x.chunks(HIDDEN).zip(y.chunks(HIDDEN)) {
        let x: Vec<f32> = x.iter().map(|x| x.to_f32()).collect();
        let pairs = linear(gate, &x).into_iter().zip(linear(up, &x));
        let activations: Vec<_> =
            pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
        for ((update, x), y) in linear(down, &activations).into_iter().zip(x).zip(y) {
            errors += (y.to_f32() - x - update).powi(2);
            squares += update * update;
        }
    }
    f32::sqrt(errors / squares)
}
