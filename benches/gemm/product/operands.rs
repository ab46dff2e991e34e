//! Random operands for one shape, and what their product should be.

use std::collections::HashMap;
use std::f64::consts::FRAC_2_PI;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, DevicePtr};
use cutlass_rs::Shape;
use cutlass_rs::config::{DataType, Order};
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::{Noise, Number};
use cutlass_rs_support::bench::verify::{Exact, Expected, ROUNDING};
use cutlass_rs_support::cublaslt::{Addresses, Problem};

use super::scales::Scales;

/// In elements. It gives every operand the alignment of a separate allocation.
const ALIGNMENT: usize = 256;

/// With FP8, the buffers have room for cuBLASLt to round M and N up to a multiple of this.
pub const FP8_PADDING: usize = 16;

/// X, several copies of W, a bias and Y. Both sides use them. A batch shares only the bias.
pub struct Operands<'a, T, D> {
    pub problem: Problem,
    /// Enough that a copy has left L2 before its next turn, as a model's weights have.
    pub weight_copies: usize,
    pub noise: &'a Noise<T>,
    pub inputs: InputBuffer<T>,
    pub bias: CudaSlice<D>,
    pub y: CudaSlice<D>,
}

/// X, and then each W, at multiples of `ALIGNMENT`.
pub struct InputBuffer<T> {
    buffer: CudaSlice<T>,
    x_len: usize,
    w_len: usize,
}

impl<T> InputBuffer<T> {
    pub fn x(&self) -> CudaView<'_, T> {
        self.buffer.slice(..self.x_len)
    }

    pub fn w(&self, copy: usize) -> CudaView<'_, T> {
        let start = self.x_len + copy * self.w_len;
        self.buffer.slice(start..start + self.w_len)
    }
}

impl<'a, T: Number, D: Number> Operands<'a, T, D> {
    pub fn new(harness: &Harness, noise: &'a Noise<T>, problem: Problem) -> Result<Self> {
        let Shape { m, n, k, batch, .. } = problem.shape;
        let weight_copies = harness.copies(batch * n * k * size_of::<T>());
        let padding = if problem.input == DataType::E4m3 { FP8_PADDING } else { 1 };
        let [m_room, n_room] = [m, n].map(|extent| extent.next_multiple_of(padding));
        let [x_len, w_len] =
            [m_room, n_room].map(|rows| (batch * rows * k).next_multiple_of(ALIGNMENT));
        let buffer = noise.buffer(x_len + weight_copies * w_len)?;
        let bias: Vec<_> = (0..n).map(|col| D::nearest(bias(col))).collect();
        Ok(Self {
            problem,
            weight_copies,
            noise,
            inputs: InputBuffer { buffer, x_len, w_len },
            bias: harness.stream.clone_htod(&bias)?,
            y: harness.stream.alloc_zeros(batch * m_room * n_room)?,
        })
    }

    pub fn stream(&self) -> &'a Arc<CudaStream> {
        self.noise.stream()
    }

    /// Those of this call, without any scales.
    pub fn addresses(&self, call: usize) -> Addresses {
        let stream = self.stream();
        Addresses {
            x: self.inputs.x().device_ptr(stream).0,
            w: self.inputs.w(call % self.weight_copies).device_ptr(stream).0,
            y: self.y.device_ptr(stream).0,
            bias: self.bias.device_ptr(stream).0,
            ..Addresses::default()
        }
    }

    /// The result of the first call, with the scales and the epilogue of `problem`.
    pub fn expected(&self, problem: &Problem) -> Expected {
        let Shape { m, n, k, batch, .. } = self.problem.shape;
        let scales = problem.scale_modes.map(Scales::pair);
        let numbers = |side: usize, row: usize| {
            let (start, step) = match (side, self.problem.b_order) {
                (0, _) => (row * k, 1),
                (_, Order::ColMajor) => (self.inputs.x_len + row * k, 1),
                (_, Order::RowMajor) => (self.inputs.x_len + row / n * n * k + row % n, n),
            };
            let values = (0..k).map(|col| self.noise.at(start + col * step).widen());
            Vec::from_iter(values.enumerate().map(|(col, value)| {
                value * scales.map_or(1.0, |scales| scales[side].of_element(row, col))
            }))
        };
        // Fast accumulation cuts each of K terms to 2⁻¹³ of the sum so far, and those errors add at
        // random. Four times that is 6% at K = 14336, and a wrong scale is off by about 30%.
        let truncation = if problem.fast_accumulation { (k as f64).sqrt() / 2048.0 } else { 0.0 };
        // The checked elements share a few rows of each, and decoding those takes most of the time.
        let [mut x_rows, mut w_rows] = [HashMap::new(), HashMap::new()];
        Expected::new([batch * m, n], ROUNDING + truncation, |row, col| {
            let x = x_rows.entry(row).or_insert_with_key(|&row| numbers(0, row));
            let w = w_rows.entry(row / m * n + col).or_insert_with_key(|&row| numbers(1, row));
            let sum = Exact::dot(x.iter().copied(), w.iter().copied());
            if problem.bias_gelu {
                Exact { value: gelu_tanh(sum.value + f64::from(bias(col))), ..sum }
            } else {
                sum
            }
        })
    }

    /// Clears Y, runs `call`, and checks Y, whose rows are then `ld` apart.
    pub fn verify(
        &mut self,
        expected: &Expected,
        ld: usize,
        call: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.stream().memset_zeros(&mut self.y)?;
        call(self)?;
        expected.check(&self.y, ld)
    }
}

/// From -1 to 1, and exact in every type.
fn bias(col: usize) -> f32 {
    (col * 13 % 33) as f32 / 16.0 - 1.0
}

fn gelu_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}
