//! A product computed in `f64`, with a bound on how far each of a kernel's elements may be from it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use anyhow::{Result, bail};
use cutlass_rs::config::{Arch, DataType, Scaling, Signature};
use cutlass_rs::{Activation, Shape};
use cutlass_rs_spec::packing::Offset;

use crate::oracle::host_matrix::HostMatrix;
use crate::oracle::number::{is_rounding_of, power_of_two};

/// The number at a matrix, a row and a column.
pub type Elements<'a> = &'a dyn Fn([usize; 3]) -> f64;

pub struct Reference<'a> {
    pub signature: Signature,
    pub shape: Shape,
    pub a: Elements<'a>,
    /// B's transpose.
    pub weights: Elements<'a>,
    /// A sum's error, as a fraction of the sum of its terms' magnitudes.
    pub sum_error: f64,
    /// A power of two.
    pub alpha: f64,
    pub bias: Option<&'a [f64]>,
    pub activation: Activation,
    /// It takes the activation's place.
    pub swiglu_limit: Option<f64>,
    /// `beta·C`. A gated product adds it to the sums.
    pub addend: Elements<'a>,
    /// A power of two.
    pub output_scale: f64,
}

/// The [`Reference::sum_error`] of `k` terms that have any values.
pub fn sum_error(signature: Signature, arch: Arch, k: usize) -> f64 {
    // Two scales are multiplied together, and then into the sum.
    let roundings = k + 2 + if signature.scaling == Scaling::Unscaled { 0 } else { 2 };
    let in_tensor_cores = match signature.a {
        // Both factors are rounded first.
        DataType::Tf32 => 2.0 * power_of_two(-11),
        // A narrow weight may be rounded to the activations' type. So may the middle of its group,
        // twice, which is about as large.
        a if signature.packing.is_some() => {
            let has_minimums = signature.packing.is_some_and(|is| is.offset == Offset::Minimum);
            let roundings = if has_minimums { 3.0 } else { 1.01 };
            roundings * power_of_two(if a == DataType::Bf16 { -8 } else { -11 })
        }
        // An instruction's 32 products, its addend and its result are each cut to 14 bits of the
        // largest. An accurate sum starts afresh after four instructions.
        DataType::E4m3 | DataType::E5m2 if arch == Arch::Sm90 => {
            let run = if signature.fast_accumulation { k } else { k.min(128) };
            (run.div_ceil(32) * 34) as f64 * power_of_two(-13)
        }
        _ => 0.0,
    };
    roundings as f64 * rounding_error(signature) + in_tensor_cores
}

/// Of one operation. In `f32` it may truncate, and in `f64` the reference rounds as much again.
fn rounding_error(signature: Signature) -> f64 {
    power_of_two(if signature.a == DataType::F64 { -51 } else { -23 })
}

/// A number that the kernel knows to within `error`.
#[derive(Clone, Copy, Debug)]
struct Bounded {
    value: f64,
    error: f64,
}

impl Reference<'_> {
    pub fn compare(&self, d: &HostMatrix) -> Result<()> {
        let is_wrong = |&(position, Bounded { value, error }): &_| {
            !is_rounding_of(d.data_type, d.get(position), value, error)
        };
        let mut wrong = self.elements(d.placement.cols).filter(is_wrong);
        let Some((position, expected)) = wrong.next() else { return Ok(()) };
        let (count, got) = (1 + wrong.count(), d.get(position));
        bail!("{count} elements of D are wrong. At {position:?}, {got} should be {expected:?}")
    }

    /// The elements of a D that has `columns`, before they are rounded to its type.
    pub fn values(&self, columns: usize) -> impl Iterator<Item = ([usize; 3], f64)> {
        self.elements(columns).map(|(position, element)| (position, element.value))
    }

    fn elements(&self, columns: usize) -> impl Iterator<Item = ([usize; 3], Bounded)> {
        let Shape { m, n, k, batch, .. } = self.shape;
        (0..batch).flat_map(move |matrix| {
            let b_rows: Vec<Vec<f64>> = (0..k)
                .map(|inner| (0..n).map(|col| (self.weights)([matrix, col, inner])).collect())
                .collect();
            (0..m).flat_map(move |row| {
                let sums = self.biased_sums([matrix, row], &b_rows);
                let positions = (0..columns).map(move |col| [matrix, row, col]);
                positions.map(move |position| (position, self.finish(&sums, position)))
            })
        })
    }

    /// One row of `alpha·A·B + bias`.
    fn biased_sums(&self, [matrix, row]: [usize; 2], b_rows: &[Vec<f64>]) -> Vec<Bounded> {
        let n = self.shape.n;
        let (mut sums, mut errors) = (vec![0.0; n], vec![0.0; n]);
        for (inner, b_row) in b_rows.iter().enumerate() {
            let factor = self.alpha * (self.a)([matrix, row, inner]);
            let terms = sums.iter_mut().zip(b_row);
            if self.signature.a == DataType::B1Xor {
                terms.for_each(|(sum, &b)| *sum += f64::from(factor != b));
            } else {
                terms.for_each(|(sum, b)| *sum += factor * b);
            }
            if self.sum_error > 0.0 {
                let factor = self.sum_error * factor;
                errors.iter_mut().zip(b_row).for_each(|(error, b)| *error += (factor * b).abs());
            }
        }
        let bias = |col: usize| self.bias.map_or(0.0, |bias| bias[col]);
        let biased = |col| match self.rounded(sums[col] + bias(col), errors[col]) {
            sum if self.signature.gated && self.signature.source => {
                self.rounded(sum.value + (self.addend)([matrix, row, col]), sum.error)
            }
            sum => sum,
        };
        (0..n).map(biased).collect()
    }

    fn finish(&self, sums: &[Bounded], position @ [_, _, col]: [usize; 3]) -> Bounded {
        let Bounded { value, error } = if self.signature.gated {
            let place = col / 8 * 16 + col % 8;
            let (mut gate, mut up) = (sums[place], sums[place + 8]);
            if let Some(limit) = self.swiglu_limit {
                gate.value = gate.value.clamp(f64::NEG_INFINITY, limit);
                up = self.rounded(up.value.clamp(-limit, limit) + 1.0, up.error);
            }
            let gate = self.activate(gate);
            let error = gate.error * (up.value.abs() + up.error) + gate.value.abs() * up.error;
            self.rounded(gate.value * up.value, error)
        } else {
            self.activate(sums[col])
        };
        let addend = if self.signature.gated { 0.0 } else { (self.addend)(position) };
        self.rounded(value / self.output_scale + addend, error / self.output_scale)
    }

    fn activate(&self, sum @ Bounded { value: x, error }: Bounded) -> Bounded {
        let sigmoid = |logit: f64| 1.0 / (1.0 + (-logit).exp());
        let fraction = match self.activation {
            _ if self.swiglu_limit.is_some() => sigmoid(1.702 * x),
            Activation::Identity => return sum,
            Activation::Relu => return Bounded { value: if x < 0.0 { 0.0 } else { x }, error },
            Activation::Gelu => erfc(-x * FRAC_1_SQRT_2) / 2.0,
            Activation::GeluTanh => sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))),
            Activation::Silu => sigmoid(x),
            other => unimplemented!("{other:?} has no reference"),
        };
        // None of these is steeper.
        const SLOPE: f64 = 1.13;
        let own_error = match self.signature.a {
            // CUDA's `normcdf` is within 5 units in the last place, and `exp` within 2.
            DataType::F32 | DataType::F64 => 8.0 * rounding_error(self.signature),
            _ => 3e-6,
        };
        Bounded { value: x * fraction, error: SLOPE * error + own_error * (x.abs() + error) }
    }

    /// The result of one operation, which rounds unless it is exact and fits.
    fn rounded(&self, value: f64, error: f64) -> Bounded {
        let is_exact = error == 0.0 && f64::from(value as f32) == value;
        let rounding =
            if is_exact { 0.0 } else { rounding_error(self.signature) * (value.abs() + error) };
        Bounded { value, error: error + rounding }
    }
}

// SAFETY: this is the C library's declaration, and the function takes any number.
unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}
