//! The types that have no scales.

use anyhow::Result;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Element, Gemm, Inputs, MatRef, Tf32};
use cutlass_rs_support::cublaslt::{Addresses, Problem};

use crate::lab::Lab;
use crate::sample::{M, N, Row, Sample};

pub trait Dense: Inputs<A = Self::Number, B = Self::Number> {
    type Number: Element + Into<f64>;

    /// The nearest number that the tensor cores take as it is.
    fn round(number: f32) -> Self::Number;
}

impl Dense for bf16 {
    type Number = Self;

    fn round(number: f32) -> Self {
        Self::from_f32(number)
    }
}

impl Dense for f16 {
    type Number = Self;

    fn round(number: f32) -> Self {
        Self::from_f32(number)
    }
}

impl Dense for Tf32 {
    type Number = f32;

    fn round(number: f32) -> f32 {
        const DROPPED_BITS: u32 = 13;
        f32::from_bits(
            (number.to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS << DROPPED_BITS,
        )
    }
}

pub fn measure<I: Dense>(lab: &Lab) -> Result<Vec<Row>> {
    let gemm = lab.gemm::<I>()?;
    let row = |sample: &Sample| {
        let rounded = [&sample.x, &sample.w]
            .map(|numbers| Vec::from_iter(numbers.iter().copied().map(I::round)));
        let (x, w) = (lab.stream.clone_htod(&rounded[0])?, lab.stream.clone_htod(&rounded[1])?);
        let k = sample.k;
        let ours = lab.ours(&gemm, MatRef::row_major(&x, M, k)?, MatRef::row_major(&w, N, k)?)?;

        let problem = Problem::new(Gemm::<I, f32>::SIGNATURE, sample.shape());
        let inputs = Addresses { x: lab.address(&x), w: lab.address(&w), ..Addresses::default() };
        // SAFETY: X and W are dense, and have the problem's type and shape.
        let cublaslt = unsafe { lab.cublaslt(&problem, inputs) };
        let held = rounded.map(|numbers| numbers.into_iter().map(Into::into).collect());
        Ok(sample.judge(held, &ours, cublaslt))
    };
    lab.samples.iter().map(row).collect()
}
