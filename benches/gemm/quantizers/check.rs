//! Checks a quantized matrix against the numbers that it was made from.

use anyhow::{Result, ensure};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Blockwise, Checkpoint, Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs_support::bench::noise::Noise;

/// Rows that share no scale with other rows, unless all do. The inputs have whole bands.
pub const BAND: usize = 128;

pub trait Checked: Format + Sized {
    /// The most relative RMS error: about half as much again as rounding normal numbers gives.
    const TOLERANCE: f64;

    fn tensor_scale(_: &Checkpoint<Self>) -> f32 {
        1.0
    }
}

macro_rules! tolerances {
    ($($format:ty: $tolerance:literal),+) => {$(
        impl Checked for $format {
            const TOLERANCE: f64 = $tolerance;
        }
    )+};
}

tolerances!(Scaled<F8E4M3>: 0.04, Groupwise: 0.04, Blockwise: 0.04, Mxfp8: 0.04);
tolerances!(Scaled<i8>: 0.015, Mxfp4: 0.17);

impl Checked for Nvfp4 {
    const TOLERANCE: f64 = 0.14;

    fn tensor_scale(matrix: &Checkpoint<Self>) -> f32 {
        matrix.tensor_scales()[0]
    }
}

/// Checks the first and the last band of `matrix`, which was made from the start of `noise`.
pub fn check<F: Checked>(matrix: &Checkpoint<F>, noise: &Noise<bf16>) -> Result<()> {
    let (bands, cols) = (matrix.rows() / BAND, matrix.cols());
    let tensor_scale = f64::from(F::tensor_scale(matrix));
    for band in [0, bands - 1] {
        let (values, scales) =
            (part(matrix.values(), band, bands), part(matrix.scales(), band, bands));
        let numbers = Checkpoint::<F>::new(BAND, cols, values, scales)?.dequantize();
        let (mut errors, mut squares) = (0.0, 0.0);
        for (got, exact) in numbers.iter().zip(noise.run(band * numbers.len(), numbers.len())) {
            errors += (got * tensor_scale - exact).powi(2);
            squares += exact * exact;
        }
        let error = f64::sqrt(errors / squares);
        ensure!(error <= F::TOLERANCE, "the rows from {} are off by {error:.3}", band * BAND);
    }
    Ok(())
}

/// One of `count` equal parts. A lone scale belongs to all of them.
fn part<T: Copy>(all: &[T], index: usize, count: usize) -> Vec<T> {
    let len = all.len() / count;
    if all.len() == 1 { all.to_vec() } else { all[index * len..][..len].to_vec() }
}
