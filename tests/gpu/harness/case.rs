//! One problem's operands, on the host and on the device, and the check of its result.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use cutlass_rs::config::{Arch, DataType, Signature};
use cutlass_rs::{Activation, Operand, Shape};

use crate::harness::destination::{Destination, TENSOR_SCALE, UNWRITTEN};
use crate::harness::erased::{Bias, Call, Options};
use crate::harness::factor::DeviceMatrix;
use crate::oracle::format::{Decoded, Sharing};
use crate::oracle::host_input::HostInput;
use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::operands::Operands;
use crate::oracle::problem::{Problem, Source, Values};
use crate::oracle::quantized_reference;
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
    /// `None` if C is D, or if there is none.
    device_c: Option<DeviceMatrix>,
    device_d: Destination,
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
        let is_apart = types.source && !in_place;
        let device_c = is_apart.then(|| DeviceMatrix::upload(stream, &c)).transpose()?;
        let device_d = Destination::upload(stream, &d)?;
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
        let routed = offsets.windows(2).map(|pair| pair[0]..pair[1]);
        let mut experts = routed.enumerate().filter(|(_, rows)| !rows.is_empty());
        let whole = self.d.placement;
        let device_d = match &self.device_d {
            Destination::Numbers(matrix) => matrix,
            Destination::Nvfp4(quantized) => {
                let mut unrounded = HostMatrix::filled(DataType::F32, whole, |_| UNWRITTEN.into());
                for (expert, rows) in experts {
                    self.with_reference(arch, expert, rows.clone(), |reference| {
                        for ([_, row, col], value) in reference.values(whole.cols) {
                            unrounded.set([0, rows.start + row, col], value);
                        }
                    });
                }
                let stored = Decoded::new(&quantized.download(stream)?, Sharing::Nvfp4)?;
                return quantized_reference::verify(&unrounded, &stored, Some(TENSOR_SCALE));
            }
        };
        self.d.bytes = stream.clone_dtoh(&device_d.bytes)?;
        stream.synchronize()?;
        let placed = |rows: &Range<usize>| Placement {
            offset: Placement { batch: 1, ..whole }.index(0, rows.start, 0),
            rows: rows.len(),
            ..whole
        };
        experts.try_for_each(|(expert, rows)| {
            self.d.placement = placed(&rows);
            self.with_reference(arch, expert, rows, |reference| reference.compare(&self.d))
                .with_context(|| format!("expert {expert}"))
        })?;
        self.d.placement = placed(&(offsets[0]..offsets[offsets.len() - 1]));
        let trespasses = self.d.trespasses();
        ensure!(trespasses == 0, "{trespasses} bytes around D were written");
        Ok(())
    }

    /// Calls `read` with the reference for an expert's rows.
    fn with_reference<T>(
        &self,
        arch: Arch,
        expert: usize,
        rows: Range<usize>,
        read: impl FnOnce(&Reference<'_>) -> T,
    ) -> T {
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
            shape: Shape::new(rows.len(), n, shape.k).batched(shape.batch),
            a: &|position| self.a.get(down(rows.start, position)),
            weights: &|position| self.weights.get(down(expert * n, position)),
            sum_error: if sums_round { sum_error(*types, arch, shape.k) } else { 0.0 },
            alpha: (self.options.alpha * device_alpha).into(),
            bias: self.bias.as_ref().map(|bias| &bias[expert * n..]),
            activation: fusion.activation.unwrap_or(usual_activation),
            swiglu_limit: fusion.swiglu_limit.filter(|_| types.gated).map(f64::from),
            addend: &|position| match beta {
                0.0 => 0.0,
                _ => f64::from(*beta) * self.c.get(down(rows.start, position)),
            },
            output_scale: fusion.output_scale.unwrap_or(1.0).into(),
        };
        read(&reference)
    }
}
