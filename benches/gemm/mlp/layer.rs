//! One MLP's operands, and the checks of its results.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs::Shape;
use cutlass_rs::half::bf16;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::{Noise, Number};
use cutlass_rs_support::bench::verify::{Exact, Expected, ROUNDING, download_row};

/// With 4096 inputs, gates are then about 1, where SiLU bends, and the output is like the residual.
const WEIGHT_DEVIATION: f32 = 1.0 / 64.0;

pub struct Noises {
    pub activations: Noise<bf16>,
    weights: Noise<bf16>,
}

impl Noises {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let (activations, weights) =
            (Noise::new(stream, 1.0)?, Noise::new(stream, WEIGHT_DEVIATION)?);
        Ok(Self { activations, weights })
    }
}

/// `Y = (silu(X·Gᵀ) · X·Uᵀ)·Dᵀ + R`. Both sides use these buffers.
pub struct Layer<'a> {
    /// M tokens, N intermediate columns and K hidden ones.
    pub shape: Shape,
    noises: &'a Noises,
    pub x: CudaSlice<bf16>,
    pub residual: CudaSlice<bf16>,
    /// Copies of G followed by U, enough that each has left L2 before its next turn.
    pub gate_ups: Vec<CudaSlice<bf16>>,
    /// Copies of D, likewise.
    pub downs: Vec<CudaSlice<bf16>>,
    pub hidden: CudaSlice<bf16>,
    pub y: CudaSlice<bf16>,
}

impl<'a> Layer<'a> {
    pub fn new(harness: &Harness, noises: &'a Noises, shape: Shape) -> Result<Self> {
        let Shape { m, n, k, .. } = shape;
        // Each product is also timed alone, so the smaller weight sets the number.
        let copies = harness.copies(n * k * size_of::<bf16>());
        let weights = |len| (0..copies).map(|_| noises.weights.buffer(len)).collect::<Result<_>>();
        Ok(Self {
            shape,
            noises,
            x: noises.activations.buffer(m * k)?,
            residual: noises.activations.buffer(m * k)?,
            gate_ups: weights(2 * n * k)?,
            downs: weights(k * n)?,
            hidden: harness.stream.alloc_zeros(m * n)?,
            y: harness.stream.alloc_zeros(m * k)?,
        })
    }

    pub fn stream(&self) -> &'a Arc<CudaStream> {
        self.noises.weights.stream()
    }

    pub fn copies(&self) -> usize {
        self.downs.len()
    }

    /// The product that makes the gates and the ups.
    pub fn wide_shape(&self) -> Shape {
        Shape::new(self.shape.m, 2 * self.shape.n, self.shape.k)
    }

    pub fn down_shape(&self) -> Shape {
        Shape::new(self.shape.m, self.shape.k, self.shape.n)
    }

    /// The gates, and to their right the ups.
    pub fn expected_wide(&self) -> Expected {
        let Shape { m, n, .. } = self.wide_shape();
        Expected::new([m, n], ROUNDING, |row, col| self.wide(row, col))
    }

    /// What Y should be, given what `hidden` holds now.
    pub fn expected_y(&self) -> Result<Expected> {
        let Shape { m, n, k, .. } = self.shape;
        let hidden: HashMap<_, _> = Expected::rows(m)
            .map(|row| Ok((row, download_row(&self.hidden, row, n)?)))
            .collect::<Result<_>>()?;
        Ok(Expected::new([m, k], ROUNDING, |row, col| {
            let hidden = hidden[&row].iter().map(|number| number.widen());
            let sum = Exact::dot(hidden, self.noises.weights.run(col * n, n));
            Exact { value: sum.value + self.noises.activations.at(row * k + col).widen(), ..sum }
        }))
    }

    /// Clears the results, runs the whole layer with `call`, and checks them.
    pub fn verify(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (Shape { m, n, k, .. }, stream) = (self.shape, self.stream());
        stream.memset_zeros(&mut self.hidden)?;
        stream.memset_zeros(&mut self.y)?;
        call(self)?;
        let hidden = Expected::new([m, n], ROUNDING, |row, col| {
            let (gate, up) = (self.wide(row, col), self.wide(row, n + col));
            let silu = gate.value / (1.0 + (-gate.value).exp());
            Exact {
                value: silu * up.value,
                size: gate.size * up.value.abs() + silu.abs() * up.size,
            }
        });
        hidden.check(&self.hidden, n).context("the activations")?;
        self.expected_y()?.check(&self.y, k).context("the output")
    }

    fn wide(&self, row: usize, col: usize) -> Exact {
        let (Noises { activations, weights }, k) = (self.noises, self.shape.k);
        Exact::dot(activations.run(row * k, k), weights.run(col * k, k))
    }
}
