//! The types that have scales. Both sides multiply what this crate's quantizers make.

use anyhow::{Context, Result};
use cutlass_rs::cudarc::driver::CudaSlice;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::quant::{
    Blockwise, Checkpoint, Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, Quantized, Quantizer, Scaled,
};
use cutlass_rs::{Gemm, Inputs, MatRef};
use cutlass_rs_support::cublaslt::{Addresses, Problem, ScaleMode};

use crate::lab::Lab;
use crate::sample::{Row, Sample};

/// A format as cuBLASLt sees it.
pub trait Compared: Format + Sized {
    /// `None` if cuBLASLt lacks the format.
    const MODE: Option<ScaleMode>;

    /// A scale that cuBLASLt takes as part of alpha.
    fn tensor_scale(_: &Checkpoint<Self>) -> f32 {
        1.0
    }
}

macro_rules! modes {
    ($($format:ty => $mode:expr,)+) => {$(
        impl Compared for $format {
            const MODE: Option<ScaleMode> = $mode;
        }
    )+};
}

modes! {
    Scaled<F8E4M3> => Some(ScaleMode::Rows),
    Groupwise => Some(ScaleMode::Groups),
    Blockwise => Some(ScaleMode::Blocks),
    Mxfp8 => Some(ScaleMode::Mx),
    Scaled<i8> => None,
    Mxfp4 => None,
}

impl Compared for Nvfp4 {
    const MODE: Option<ScaleMode> = Some(ScaleMode::Nvfp4);

    fn tensor_scale(matrix: &Checkpoint<Self>) -> f32 {
        matrix.tensor_scales()[0]
    }
}

pub fn measure<I: Inputs<A: Compared, B: Compared>>(lab: &Lab) -> Result<Vec<Row>> {
    let gemm = lab.gemm::<I>()?;
    let x_quantizer = Quantizer::builder::<f32, I::A>().build(lab.context())?;
    let w_quantizer = Quantizer::builder::<f32, I::B>().build(lab.context())?;
    let row = |sample: &Sample| {
        let x = quantize(lab, &x_quantizer, &sample.x, sample.k)?;
        let w = quantize(lab, &w_quantizer, &sample.w, sample.k)?;
        let ours = lab.ours(&gemm, x.view(), w.view())?;

        let (x, w) = (x.download(&lab.stream)?, w.download(&lab.stream)?);
        let cublaslt = by_cublaslt::<I>(lab, sample, &x, &w);
        Ok(sample.judge([x.dequantize(), w.dequantize()], &ours, cublaslt))
    };
    lab.samples.iter().map(row).collect()
}

fn quantize<F: Format>(
    lab: &Lab,
    quantizer: &Quantizer<f32, F>,
    numbers: &[f32],
    cols: usize,
) -> Result<Quantized<F>> {
    let (buffer, rows) = (lab.stream.clone_htod(numbers)?, numbers.len() / cols);
    let mut quantized = Quantized::zeros(&lab.stream, rows, cols)?;
    quantizer
        .quantize(MatRef::row_major(&buffer, rows, cols)?, &mut quantized)
        .launch(&lab.stream)?;
    Ok(quantized)
}

fn by_cublaslt<I: Inputs<A: Compared, B: Compared>>(
    lab: &Lab,
    sample: &Sample,
    x: &Checkpoint<I::A>,
    w: &Checkpoint<I::B>,
) -> Result<Vec<f32>> {
    let (x_mode, w_mode) =
        I::A::MODE.zip(I::B::MODE).context("it is not compared in this format")?;
    let problem = Problem {
        scale_modes: Some([x_mode, w_mode]),
        alpha: I::A::tensor_scale(x) * I::B::tensor_scale(w),
        ..Problem::new(Gemm::<I, f32>::SIGNATURE, sample.shape())
    };
    let ((x, x_scales), (w, w_scales)) = (upload(lab, x, x_mode)?, upload(lab, w, w_mode)?);
    let inputs = Addresses {
        x: lab.address(&x),
        w: lab.address(&w),
        scales: [lab.address(&x_scales), lab.address(&w_scales)],
        ..Addresses::default()
    };
    // SAFETY: a checkpoint's values are dense, these have the sample's shape, and their scales were
    // laid out for the problem's modes.
    unsafe { lab.cublaslt(&problem, inputs) }
}

/// The values, and the scales in cuBLASLt's layout.
fn upload<F: Format>(
    lab: &Lab,
    matrix: &Checkpoint<F>,
    mode: ScaleMode,
) -> Result<(CudaSlice<u8>, CudaSlice<F::Scale>)> {
    let scales = mode.lay_out(matrix.scales(), matrix.rows(), matrix.cols());
    Ok((lab.stream.clone_htod(matrix.values())?, lab.stream.clone_htod(&scales)?))
}
