//! One problem's operands, on the host and on the device, and the check of its result.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use cutlass_rs::config::{Arch, DataType, Signature};
use cutlass_rs::{Activation, Operand, Shape};

use crate::harness::erased::{Bias, Call, Options};
use crate::harness::factor::DeviceMatrix;
use crate::oracle::host_input::HostInput;
use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::operands::Operands;
use crate::oracle::problem::{Problem, Source, Values};
use crate::oracle::reference::{Reference, sum_error};

// Powers of two, so that integer problems stay exact.
const ALPHA: f32 = 0.5;
const BETA: f32 = -2.0;
/// It brings short sums to where the activations differ.
const DEVICE_ALPHA: f32 = 0.125;

pub struct Case {
    types: Signature,
    problem: Problem,
    a: HostInput,
    weights: HostInput,
    bias: Option<Vec<f64>>,
    c: HostMatrix,
    d: HostMatrix,
    beta: f32,
    /// `None` if C is D.
    device_c: Option<DeviceMatrix>,
    device_d: DeviceMatrix,
    options: Options,
}

impl Case {
    /// B and the bias hold `experts` times the problem's N.
    pub fn new(
        types: Signature,
        problem: Problem,
        experts: usize,
        stream: &Arc<CudaStream>,
    ) -> Result<Self> {
        let mut operands = Operands::new(types, &problem, experts);
        let (a, weights) = (operands.input(Operand::A), operands.input(Operand::B));
        let fusion = problem.fusion;
        let bias = fusion.bias.map(|_| operands.bias());
        let in_place = types.source && problem.source == Source::InPlace;
        let (c, beta) = match problem.source {
            Source::Separate if types.source => (operands.filled(Operand::C), BETA),
            Source::InPlace if types.source => (operands.filled(Operand::D), BETA),
            _ => (operands.poisoned(Operand::C), 0.0),
        };
        let d = if in_place { c.clone() } else { operands.poisoned(Operand::D) };

        let scalar =
            |value: Option<f32>| value.map(|value| stream.clone_htod(&[value])).transpose();
        let options = Options {
            alpha: if types.d == DataType::I32 { 1.0 } else { ALPHA },
            device_alpha: scalar(fusion.device_alpha.then_some(DEVICE_ALPHA))?,
            bias: (fusion.bias.zip(bias.as_deref()))
                .map(|(element, bias)| Bias::upload(stream, element, bias))
                .transpose()?,
            activation: fusion.activation,
            swiglu_limit: fusion.swiglu_limit,
            output_scale: scalar(fusion.output_scale)?,
        };
        let device_c = (!in_place).then(|| DeviceMatrix::upload(stream, &c)).transpose()?;
        let device_d = DeviceMatrix::upload(stream, &d)?;
        Ok(Self { types, problem, a, weights, bias, c, d, beta, device_c, device_d, options })
    }

    pub fn call(&mut self) -> Call<'_> {
        Call {
            a: &self.a,
            weights: &self.weights,
            c: self.device_c.as_ref(),
            d: &mut self.device_d,
            beta: self.beta,
            options: &self.options,
        }
    }

    /// Compares each expert's rows of D with the reference. Nothing else may have been written.
    pub fn verify(mut self, arch: Arch, offsets: &[usize], stream: &Arc<CudaStream>) -> Result<()> {
        self.d.bytes = stream.clone_dtoh(&self.device_d.bytes)?;
        stream.synchronize()?;
        let whole = self.d.placement;
        let rows = |first: usize, end: usize| Placement {
            offset: Placement { batch: 1, ..whole }.index(0, first, 0),
            rows: end - first,
            ..whole
        };
        for (expert, pair) in offsets.windows(2).enumerate().filter(|(_, pair)| pair[0] < pair[1]) {
            self.d.placement = rows(pair[0], pair[1]);
            self.compare(arch, expert, pair[0]).with_context(|| format!("expert {expert}"))?;
        }
        self.d.placement = rows(offsets[0], offsets[offsets.len() - 1]);
        let trespasses = self.d.trespasses();
        ensure!(trespasses == 0, "{trespasses} bytes around D were written");
        Ok(())
    }

    /// D is placed at the expert's rows, which start at `first_row`.
    fn compare(&self, arch: Arch, expert: usize, first_row: usize) -> Result<()> {
        let (Self { types, beta, .. }, Problem { shape, fusion, values, .. }) =
            (self, self.problem);
        let sums_round =
            values == Values::Normal && types.a != DataType::I8 && types.d != DataType::I32;
        let usual_activation = if types.gated { Activation::Silu } else { Activation::Identity };
        let device_alpha = if fusion.device_alpha { DEVICE_ALPHA } else { 1.0 };
        let n = self.problem.channels(*types);
        let down = |rows: usize, [matrix, row, col]: [usize; 3]| [matrix, rows + row, col];
        let reference = Reference {
            signature: *types,
            shape: Shape::new(self.d.placement.rows, n, shape.k).batched(shape.batch),
            a: &|position| self.a.get(down(first_row, position)),
            weights: &|position| self.weights.get(down(expert * n, position)),
            sum_error: if sums_round { sum_error(*types, arch, shape.k) } else { 0.0 },
            alpha: (self.options.alpha * device_alpha).into(),
            bias: self.bias.as_ref().map(|bias| &bias[expert * n..]),
            activation: fusion.activation.unwrap_or(usual_activation),
            swiglu_limit: fusion.swiglu_limit.filter(|_| types.gated).map(f64::from),
            addend: &|position| match beta {
                0.0 => 0.0,
                _ => f64::from(*beta) * self.c.get(down(first_row, position)),
            },
            output_scale: fusion.output_scale.unwrap_or(1.0).into(),
        };
        reference.compare(&self.d)
    }
}
