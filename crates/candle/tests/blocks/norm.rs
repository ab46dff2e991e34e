//! The RMS norm.

use anyhow::{Context, Result};
use candle_core::{D, DType, Device, Module, Tensor};
use candle_nn::VarBuilder;
use cutlass_rs_candle::{RmsNorm, rms_norm};

use crate::{Test, exact, expect, named, random, refusal};

pub const TESTS: &[Test] =
    named![a_norm_reads_any_layout_and_adds_a_residual, a_norm_refuses_other_shapes_and_types];

/// candle rounds to bf16 three more times.
const SLACK: f64 = 0.03;

pub fn formula(x: &Tensor, weight: &Tensor, eps: f64) -> Result<Tensor> {
    let x = exact(x)?;
    let root = (x.sqr()?.mean_keepdim(D::Minus1)? + eps)?.sqrt()?;
    Ok(x.broadcast_div(&root)?.broadcast_mul(&exact(weight)?)?)
}

fn a_norm_reads_any_layout_and_adds_a_residual(device: &Device) -> Result<()> {
    // No kernel takes rows of 100, or f32.
    for (size, dtype) in [(192, DType::BF16), (100, DType::BF16), (192, DType::F32)] {
        let weight = random(size, 1, device)?;
        let vb =
            VarBuilder::from_tensors([("weight".into(), weight.clone())].into(), dtype, device);
        let norm = rms_norm(size, 0.25, vb)?;
        let whole = random((3, 5, 2 * size), 2, device)?.to_dtype(dtype)?;
        let half = whole.narrow(2, size, size)?;
        let layouts = [
            half.contiguous()?,
            half.clone(),
            half.narrow(1, 4, 1)?,
            half.narrow(1, 1, 2)?,
            half.t()?.contiguous()?.t()?,
            whole.narrow(2, 3, size)?,
        ];
        for x in layouts {
            let case = || format!("{dtype:?}, {:?}", x.layout());
            expect(&norm.forward(&x)?, &formula(&x, &weight, 0.25)?, SLACK).with_context(case)?;
            let residual = random(x.shape(), 3, device)?.to_dtype(dtype)?;
            let ((normalized, sum), expected) =
                (norm.forward_add(&x, &residual)?, (exact(&x)? + exact(&residual)?)?);
            expect(&sum, &expected, 0.0).with_context(case)?;
            expect(&normalized, &formula(&expected, &weight, 0.25)?, SLACK).with_context(case)?;
        }
    }
    Ok(())
}

fn a_norm_refuses_other_shapes_and_types(device: &Device) -> Result<()> {
    let (norm, x) = (RmsNorm::new(random(64, 1, device)?, 1e-6), random((4, 64), 2, device)?);
    refusal(norm.forward(&x.narrow(1, 0, 32)?), "shape mismatch in rms-norm")?;
    refusal(norm.forward(&x.to_dtype(DType::F16)?), "dtype mismatch")?;
    refusal(norm.forward_add(&x, &x.reshape((2, 2, 64))?), "shape mismatch in add")
}
