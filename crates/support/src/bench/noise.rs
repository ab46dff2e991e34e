//! Random inputs.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs::Element;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// An element that the host can make and read.
pub trait Number: Element {
    fn nearest(value: f32) -> Self;
    fn widen(self) -> f64;
}

macro_rules! numbers {
    ($($number:ty: $nearest:expr),+) => {$(
        impl Number for $number {
            fn nearest(value: f32) -> Self {
                $nearest(value)
            }

            fn widen(self) -> f64 {
                self.into()
            }
        }
    )+};
}

numbers!(f16: f16::from_f32, bf16: bf16::from_f32, f32: f32::from, F8E4M3: F8E4M3::from_f32);

/// Normal numbers that repeat with a prime period, so that gigabytes of them cost only copies.
pub struct Noise<T> {
    host: Vec<T>,
    device: CudaSlice<T>,
}

impl<T: Number> Noise<T> {
    const PERIOD: usize = 4_194_301;

    /// Noises of different standard deviations are independent.
    pub fn new(stream: &Arc<CudaStream>, deviation: f32) -> Result<Self> {
        let samples = SmallRng::seed_from_u64(deviation.to_bits().into())
            .sample_iter(StandardNormal)
            .map(|sample: f32| T::nearest(deviation * sample));
        let host: Vec<T> = samples.take(Self::PERIOD).collect();
        Ok(Self { device: stream.clone_htod(&host)?, host })
    }

    pub fn stream(&self) -> &Arc<CudaStream> {
        self.device.stream()
    }

    /// The first `len` numbers, on the device.
    pub fn buffer(&self, len: usize) -> Result<CudaSlice<T>> {
        let mut buffer = self.stream().alloc_zeros(len)?;
        for start in (0..len).step_by(Self::PERIOD) {
            let count = Self::PERIOD.min(len - start);
            self.stream().memcpy_dtod(
                &self.device.slice(..count),
                &mut buffer.slice_mut(start..start + count),
            )?;
        }
        Ok(buffer)
    }

    /// The same numbers, on the host.
    pub fn first(&self, len: usize) -> impl Iterator<Item = T> {
        self.host.iter().copied().cycle().take(len)
    }

    pub fn at(&self, index: usize) -> T {
        self.host[index % Self::PERIOD]
    }

    /// `len` numbers from `start`.
    pub fn run(&self, start: usize, len: usize) -> impl Iterator<Item = f64> {
        (start..start + len).map(|index| self.at(index).widen())
    }
}
