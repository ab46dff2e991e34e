//! A context and a stream for one test, with helpers for buffers of bf16.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtrMut, result};
use cutlass_rs::half::bf16;
use cutlass_rs::{Builder, Element, Epilogue, Gemm, Inputs, Layouts, Storable};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::harness::backend::Backend;

pub struct Rig {
    pub backend: Backend,
    pub context: Arc<CudaContext>,
    pub stream: Arc<CudaStream>,
}

impl Rig {
    pub fn new(backend: Backend) -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: no test shares a buffer between streams. Events between launches would hide races.
        unsafe { context.disable_event_tracking() };
        Ok(Self { backend, stream: context.new_stream()?, context })
    }

    /// A `Gemm` with no configuration.
    pub fn automatic<I: Inputs, D: Storable, L: Layouts, E: Epilogue>(
        &self,
        builder: Builder<Gemm<I, D, L, E>>,
    ) -> Result<Gemm<I, D, L, E>> {
        Ok(self.backend.supply(builder).build(&self.context)?)
    }

    pub fn upload(&self, len: usize, value: impl Fn(usize) -> f32) -> Result<CudaSlice<bf16>> {
        Ok(self
            .stream
            .clone_htod(&Vec::from_iter((0..len).map(|index| bf16::from_f32(value(index)))))?)
    }

    /// Sums of these round differently in every order.
    pub fn normal(&self, len: usize) -> Result<CudaSlice<bf16>> {
        let values: Vec<f32> =
            SmallRng::seed_from_u64(len as u64).sample_iter(StandardNormal).take(len).collect();
        self.upload(len, |index| values[index])
    }

    pub fn download(&self, buffer: &CudaSlice<bf16>) -> Result<Vec<f32>> {
        let values = self.stream.clone_dtoh(buffer)?;
        self.stream.synchronize()?;
        Ok(values.into_iter().map(f32::from).collect())
    }

    pub fn expect_all(&self, buffer: &CudaSlice<bf16>, expected: f32) -> Result<()> {
        let wrong = self.download(buffer)?.into_iter().find(|&value| value != expected);
        ensure!(wrong.is_none(), "found {wrong:?} where all should be {expected}");
        Ok(())
    }

    /// Enqueues a kernel that lets its successor start at once, and 20 ms later fills `buffer`
    /// with `value` as a bf16. Two of those make an `f32` that is within 2⁻⁷ of it.
    pub fn fill_late<T: Element>(&self, buffer: &mut CudaSlice<T>, value: f32) -> Result<()> {
        // SAFETY: any bits are a valid element, and allocations are aligned for any of them.
        let halves = unsafe { buffer.transmute_mut::<bf16>(buffer.num_bytes() / 2) };
        let buffer = &mut halves.expect("the length fits");
        // Before Hopper no kernel starts early, so an ordinary copy serves.
        if self.context.compute_capability()?.0 < 9 {
            return Ok(self
                .stream
                .memcpy_htod(&vec![bf16::from_f32(value); buffer.len()], buffer)?);
        }
        let ptx = concat!(include_str!("fill_late.ptx"), "\0");
        let (mut len, mut bits) = (buffer.len() as u64, bf16::from_f32(value).to_bits());
        let (mut address, _guard) = buffer.device_ptr_mut(&self.stream);
        let mut params = [(&raw mut address).cast(), (&raw mut len).cast(), (&raw mut bits).cast()];
        // SAFETY: the text ends in a NUL, and the kernel takes these three and writes `len` elements.
        unsafe {
            let function = result::module::get_function(
                result::module::load_data(ptx.as_ptr().cast())?,
                c"fill_late".into(),
            )?;
            Ok(result::launch_kernel(
                function,
                (1, 1, 1),
                (256, 1, 1),
                0,
                self.stream.cu_stream(),
                &mut params,
            )?)
        }
    }
}
