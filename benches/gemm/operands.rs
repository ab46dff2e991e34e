//! Random operands for one shape, and the check of a result against them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use cutlass_rs::internal::weight_copies;
use cutlass_rs::{Gemm, Inputs, MatMut, MatRef, Output, Shape};
use num_traits::{Float, NumCast};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// Inputs whose A, B and D all hold one type of number.
pub trait Uniform: Inputs<A = Self::Number, B = Self::Number, Output = Self::Number> {
    type Number: Output + Float;
}

impl<T: Output + Float, I: Inputs<A = T, B = T, Output = T>> Uniform for I {
    type Number = T;
}

/// Normal numbers that repeat with a prime period, so that gigabytes of them cost only copies.
pub struct Noise<T> {
    host: Vec<T>,
    device: CudaSlice<T>,
}

impl<T: Output + Float> Noise<T> {
    const PERIOD: usize = 4_194_301;

    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let samples = SmallRng::seed_from_u64(0).sample_iter::<f32, _>(StandardNormal);
        let host: Vec<T> = samples.filter_map(NumCast::from).take(Self::PERIOD).collect();
        Ok(Self { device: stream.clone_htod(&host)?, host })
    }

    fn buffer(&self, len: usize) -> Result<CudaSlice<T>> {
        let stream = self.device.stream();
        let mut buffer = stream.alloc_zeros(len)?;
        for start in (0..len).step_by(Self::PERIOD) {
            let count = Self::PERIOD.min(len - start);
            stream.memcpy_dtod(
                &self.device.slice(..count),
                &mut buffer.slice_mut(start..start + count),
            )?;
        }
        Ok(buffer)
    }

    fn at(&self, index: usize) -> f64 {
        self.host[index % Self::PERIOD].to_f64().unwrap_or(f64::NAN)
    }
}

/// X, several copies of W, and Y.
pub struct Operands<'a, T> {
    pub shape: Shape,
    /// Enough that a copy has left L2 before its next turn, as a model's weights have.
    pub weight_copies: usize,
    noise: &'a Noise<T>,
    /// X, and then each W, at multiples of `ALIGNMENT`.
    inputs: CudaSlice<T>,
    y: CudaSlice<T>,
    workspace: CudaSlice<u8>,
}

/// In elements. It gives every operand the alignment of a separate allocation.
const ALIGNMENT: usize = 256;

impl<'a, T: Output + Float> Operands<'a, T> {
    pub fn new(noise: &'a Noise<T>, shape: Shape, workspace_bytes: usize) -> Result<Self> {
        let stream = noise.device.stream();
        let l2_bytes = stream.context().attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        let weight_copies = weight_copies(shape.n * shape.k * size_of::<T>(), l2_bytes);
        let inputs = noise.buffer(weight_offset(shape, weight_copies))?;
        Ok(Self {
            shape,
            weight_copies,
            noise,
            inputs,
            y: stream.alloc_zeros(shape.m * shape.n)?,
            workspace: stream.alloc_zeros(workspace_bytes.max(1))?,
        })
    }

    pub fn stream(&self) -> &'a Arc<CudaStream> {
        self.noise.device.stream()
    }

    /// The addresses of X, of the W for this call, and of Y.
    pub fn addresses(&self, call: usize) -> [u64; 3] {
        let (inputs, y) =
            (self.inputs.device_ptr(self.stream()).0, self.y.device_ptr(self.stream()).0);
        let w = weight_offset(self.shape, call % self.weight_copies) * size_of::<T>();
        [inputs, inputs + w as u64, y]
    }

    /// Launches `gemm` with the W for this call.
    pub fn launch<I: Uniform<Number = T>>(&mut self, gemm: &Gemm<I>, call: usize) -> Result<()> {
        let (Shape { m, n, k, .. }, stream) = (self.shape, self.stream());
        let w = self.inputs.slice(weight_offset(self.shape, call % self.weight_copies)..);
        let (x, w) = (MatRef::row_major(&self.inputs, m, k)?, MatRef::row_major(&w, n, k)?);
        let y = MatMut::row_major(&mut self.y, m, n)?;
        Ok(gemm.matmul(x, w.t(), y).workspace(&mut self.workspace).launch(stream)?)
    }

    /// Clears Y, runs `call` with the first W, and compares a spread of elements with `f64` sums.
    pub fn verify(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (Shape { m, n, k, .. }, stream) = (self.shape, self.stream());
        stream.memset_zeros(&mut self.y)?;
        call(self)?;
        let w = weight_offset(self.shape, 0);
        let spread = |extent: usize, count: usize| {
            (0..count).map(move |step| step * (extent - 1) / (count - 1))
        };
        for row in spread(m, 6) {
            let got = stream.clone_dtoh(&self.y.slice(row * n..(row + 1) * n))?;
            for col in spread(n, 12) {
                let exact: f64 = (0..k)
                    .map(|i| self.noise.at(row * k + i) * self.noise.at(w + col * k + i))
                    .sum();
                let got = got[col].to_f64().unwrap_or(f64::NAN);
                // Sums are about √K in size. This allows bf16's rounding of them, and of split partial sums.
                let bound = (exact.abs() + (k as f64).sqrt()) / 64.0;
                ensure!(
                    (got - exact).abs() <= bound,
                    "Y[{row}, {col}] is {got}, and should be {exact}"
                );
            }
        }
        Ok(())
    }
}

fn weight_offset(Shape { m, n, k, .. }: Shape, copy: usize) -> usize {
    (m * k).next_multiple_of(ALIGNMENT) + copy * (n * k).next_multiple_of(ALIGNMENT)
}
