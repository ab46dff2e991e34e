//! RMSNorm against `f64`, and its fused forms against their parts.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::config::DataType;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{
    Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, Quantize, Quantized, Quantizer, Scaled,
};
use cutlass_rs::{MatMut, MatRef, Normalize, RmsNorm};
use tempfile::tempdir;

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::number::is_rounding_of;

/// It is large enough to show.
const EPSILON: f32 = 0.125;
const SHAPES: [[usize; 2]; 7] =
    [[1, 8], [3, 576], [130, 4096], [2, 4104], [5, 2888], [3, 16384], [0, 64]];

pub fn trials(backend: Backend) -> Vec<Trial> {
    let plain = |name, test: fn(&Rig) -> Result<()>| {
        let compile =
            move || Ok(RmsNorm::builder::<bf16>().precompile(backend.target(), tempdir()?)?);
        backend.trial(name, None, move || test(&Rig::new(backend)?)).compiling(compile)
    };
    vec![
        plain("norm::is_exact", is_exact),
        plain("norm::waits_for_its_input", waits_for_its_input),
        fused::<Scaled<F8E4M3>>(backend, "scaled_e4m3"),
        fused::<Scaled<i8>>(backend, "scaled_i8"),
        fused::<Groupwise>(backend, "groupwise"),
        fused::<Mxfp8>(backend, "mxfp8"),
        fused::<Mxfp4>(backend, "mxfp4"),
        fused::<Nvfp4>(backend, "nvfp4"),
    ]
}

/// An input with padded rows, a residual and a weight.
struct Inputs {
    shape: [usize; 2],
    buffers: [CudaSlice<bf16>; 3],
}

impl Inputs {
    const PADDING: usize = 24;

    fn new(rig: &Rig, shape @ [rows, cols]: [usize; 2]) -> Result<Self> {
        let lengths = [rows * (cols + Self::PADDING) + 1, rows * cols + 1, cols];
        let [x, residual, weight] = lengths.map(|len| rig.normal(len));
        Ok(Self { shape, buffers: [x?, residual?, weight?] })
    }

    fn views(&self) -> Result<(MatRef<'_, bf16>, MatRef<'_, bf16>, &CudaSlice<bf16>)> {
        let ([rows, cols], [x, residual, weight]) = (self.shape, &self.buffers);
        let x = MatRef::row_major_strided(x, rows, cols, cols + Self::PADDING)?;
        Ok((x, MatRef::row_major(residual, rows, cols)?, weight))
    }

    /// The unquantized result, and the sum.
    fn normalize(&self, rig: &Rig, adds: bool) -> Result<[CudaSlice<bf16>; 2]> {
        let ([rows, cols], (x, residual, weight)) = (self.shape, self.views()?);
        let poisoned = || rig.upload(rows * cols + 1, |_| f32::NAN);
        let (norm, mut y, mut sum) =
            (RmsNorm::builder::<bf16>().build(&rig.context)?, poisoned()?, poisoned()?);
        let mut call = norm.normalize(x, weight, EPSILON, MatMut::row_major(&mut y, rows, cols)?);
        if adds {
            call = call.residual(residual, MatMut::row_major(&mut sum, rows, cols)?);
        }
        call.launch(&rig.stream)?;
        Ok([y, sum])
    }
}

fn is_exact(rig: &Rig) -> Result<()> {
    for (shape @ [rows, cols], adds) in
        SHAPES.into_iter().flat_map(|one| [(one, false), (one, true)])
    {
        let inputs = Inputs::new(rig, shape)?;
        let [y, sum] = inputs.normalize(rig, adds)?.map(|buffer| rig.download(&buffer));
        let [x, residual, weight] = inputs.buffers.each_ref().map(|buffer| rig.download(buffer));
        let (y, sum, x, residual, weight) = (y?, sum?, x?, residual?, weight?);
        ensure!(
            y[rows * cols].is_nan() && sum[rows * cols].is_nan(),
            "{shape:?} wrote past its end"
        );
        for row in 0..rows {
            let addend = |col| if adds { residual[row * cols + col] } else { 0.0 };
            let total = |col| {
                bf16::from_f32(x[row * (cols + Inputs::PADDING) + col] + addend(col)).to_f64()
            };
            let squares: f64 = (0..cols).map(|col| total(col).powi(2)).sum();
            let rms = (squares / cols as f64 + f64::from(EPSILON)).sqrt();
            for (col, at) in (row * cols..).take(cols).enumerate() {
                let exact = total(col) / rms * f64::from(weight[col]);
                let is_right =
                    is_rounding_of(DataType::Bf16, y[at].into(), exact, 2e-6 * exact.abs());
                ensure!(is_right, "{shape:?}: element {at} is {}, and should be {exact}", y[at]);
                ensure!(
                    !adds || f64::from(sum[at]) == total(col),
                    "{shape:?}: sum {at} is {}",
                    sum[at]
                );
            }
        }
    }
    Ok(())
}

fn waits_for_its_input(rig: &Rig) -> Result<()> {
    let norm = RmsNorm::builder::<bf16>().build(&rig.context)?;
    let (x, mut weight, mut y) =
        (rig.upload(64, |_| 4.0)?, rig.upload(64, |_| 0.0)?, rig.upload(64, |_| 0.0)?);
    rig.fill_late(&mut weight, 3.0)?;
    let (x, to) = (MatRef::row_major(&x, 1, 64)?, MatMut::row_major(&mut y, 1, 64)?);
    norm.normalize(x, &weight, 0.0, to).launch(&rig.stream)?;
    rig.expect_all(&y, 3.0)
}

/// A format, and the tensor scale that it needs.
trait Calibrated: Format + Sized {
    fn norm<'a>(call: Normalize<'a, bf16, Self>) -> Normalize<'a, bf16, Self> {
        call
    }

    fn quantizer<'a>(call: Quantize<'a, bf16, Self>) -> Quantize<'a, bf16, Self> {
        call
    }
}

impl Calibrated for Scaled<F8E4M3> {}
impl Calibrated for Scaled<i8> {}
impl Calibrated for Groupwise {}
impl Calibrated for Mxfp8 {}
impl Calibrated for Mxfp4 {}

impl Calibrated for Nvfp4 {
    fn norm<'a>(call: Normalize<'a, bf16, Self>) -> Normalize<'a, bf16, Self> {
        call.tensor_scale(0.03)
    }

    fn quantizer<'a>(call: Quantize<'a, bf16, Self>) -> Quantize<'a, bf16, Self> {
        call.tensor_scale(0.03)
    }
}

fn fused<F: Calibrated>(backend: Backend, name: &str) -> Trial {
    let builder = || RmsNorm::builder::<bf16>().quantizing::<F>();
    let run = move || {
        let rig = Rig::new(backend)?;
        let (norm, quantizer) =
            (builder().build(&rig.context)?, Quantizer::builder::<bf16, F>().build(&rig.context)?);
        SHAPES.into_iter().try_for_each(|shape| {
            equals_its_parts(&rig, &norm, &quantizer, shape).with_context(|| format!("{shape:?}"))
        })
    };
    let trial = backend.trial(&format!("norm::fused_with_{name}"), None, run);
    trial.compiling(move || Ok(builder().precompile(backend.target(), tempdir()?)?))
}

fn equals_its_parts<F: Calibrated>(
    rig: &Rig,
    norm: &RmsNorm<bf16, F>,
    quantizer: &Quantizer<bf16, F>,
    shape @ [rows, cols]: [usize; 2],
) -> Result<()> {
    let (stream, inputs) = (&rig.stream, Inputs::new(rig, shape)?);
    let (mut apart, mut fused) =
        (Quantized::zeros(stream, rows + 3, cols)?, Quantized::zeros(stream, rows + 3, cols)?);
    let [y, sum] = inputs.normalize(rig, true)?;
    F::quantizer(quantizer.quantize(MatRef::row_major(&y, rows, cols)?, &mut apart))
        .launch(stream)?;

    let ((x, _, weight), mut hidden) = (inputs.views()?, inputs.buffers[1].try_clone()?);
    let call = F::norm(norm.quantize(x, weight, EPSILON, &mut fused));
    call.accumulate(MatMut::row_major(&mut hidden, rows, cols)?).launch(stream)?;

    let (apart, fused) = (apart.download(stream)?, fused.download(stream)?);
    ensure!(fused.values() == apart.values(), "the values differ");
    ensure!(fused.scales() == apart.scales(), "the scales differ");
    ensure!(
        rig.download(&hidden)?[..rows * cols] == rig.download(&sum)?[..rows * cols],
        "the sums differ"
    );
    Ok(())
}
