//! Runs one problem, and compares every element with the reference.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use cutlass_rs::config::DataType;
use cutlass_rs::{Activation, Operand};

use crate::erased::{AnyGemm, Bias, Call, ErasedGemm, Options};
use crate::factor::DeviceMatrix;
use crate::host_matrix::{GUARD, POISON};
use crate::operands::Operands;
use crate::problem::{Problem, Source, Values};
use crate::reference::{Reference, sum_error};

// Powers of two, so that integer problems stay exact.
const ALPHA: f32 = 0.5;
const BETA: f32 = -2.0;
/// It brings short sums to where the activations differ.
const DEVICE_ALPHA: f32 = 0.125;

pub fn check(
    ErasedGemm(gemm): &ErasedGemm,
    stream: &Arc<CudaStream>,
    problem: &Problem,
) -> Result<()> {
    let problem = problem.suited_to(gemm.signature());
    run(gemm.as_ref(), stream, &problem).with_context(|| format!("{problem:?}"))
}

fn run(gemm: &dyn AnyGemm, stream: &Arc<CudaStream>, problem: &Problem) -> Result<()> {
    let (types, Problem { shape, fusion, traversal, .. }) = (gemm.signature(), *problem);
    let mut operands = Operands::new(types, problem);
    let (a, weights) = (operands.input(Operand::A), operands.input(Operand::B));
    let bias = fusion.bias.map(|_| operands.bias());
    let in_place = types.source && problem.source == Source::InPlace;
    let (c, beta) = match problem.source {
        Source::Separate if types.source => (operands.filled(Operand::C), BETA),
        Source::InPlace if types.source => (operands.filled(Operand::D), BETA),
        _ => (operands.poisoned(Operand::C), 0.0),
    };
    let mut d = if in_place { c.clone() } else { operands.poisoned(Operand::D) };

    let (device_c, mut device_d) =
        (DeviceMatrix::upload(stream, &c)?, DeviceMatrix::upload(stream, &d)?);
    let workspace_bytes = gemm.workspace_bytes(shape, traversal)?;
    let mut workspace = stream.clone_htod(&vec![POISON; workspace_bytes + 2 * GUARD])?;
    let alpha = if types.d == DataType::I32 { 1.0 } else { ALPHA };
    let device_alpha = fusion.device_alpha.then_some(DEVICE_ALPHA);
    let scalar = |value: Option<f32>| value.map(|value| stream.clone_htod(&[value])).transpose();
    let typed_bias = fusion.bias.zip(bias.as_deref());
    let call = Call {
        a: &a,
        weights: &weights,
        c: (!in_place).then_some(&device_c),
        d: &mut device_d,
        beta,
        options: Options {
            alpha,
            device_alpha: scalar(device_alpha)?,
            bias: typed_bias
                .map(|(element, bias)| Bias::upload(stream, element, bias))
                .transpose()?,
            activation: fusion.activation,
            output_scale: scalar(fusion.output_scale)?,
        },
        traversal,
        workspace: workspace.slice_mut(GUARD..GUARD + workspace_bytes),
    };
    gemm.launch(call, stream)?;
    d.bytes = stream.clone_dtoh(&device_d.bytes)?;
    let workspace = stream.clone_dtoh(&workspace)?;
    stream.synchronize()?;

    let sums_round = problem.values == Values::Normal && types.a != DataType::I8;
    let usual_activation = if types.gated { Activation::Silu } else { Activation::Identity };
    let reference = Reference {
        signature: types,
        shape,
        a: &|position| a.get(position),
        weights: &|position| weights.get(position),
        sum_error: if sums_round { sum_error(types, gemm.arch(), shape.k) } else { 0.0 },
        alpha: (alpha * device_alpha.unwrap_or(1.0)).into(),
        bias: bias.as_deref(),
        activation: fusion.activation.unwrap_or(usual_activation),
        addend: &|position| if beta == 0.0 { 0.0 } else { f64::from(beta) * c.get(position) },
        output_scale: fusion.output_scale.unwrap_or(1.0).into(),
    };
    reference.compare(&d)?;
    let trespasses = d.trespasses();
    ensure!(trespasses == 0, "{trespasses} bytes around D were written");
    let mut around_workspace =
        workspace[..GUARD].iter().chain(&workspace[GUARD + workspace_bytes..]);
    ensure!(
        around_workspace.all(|&byte| byte == POISON),
        "bytes around the workspace were written"
    );
    Ok(())
}
