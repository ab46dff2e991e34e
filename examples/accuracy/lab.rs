//! The device, the samples, and each side's way to multiply them.

use std::sync::Arc;

use anyhow::{Context, Result};
use cutlass_rs::config::{
    Arch, ComputeCapability, Config, KernelSpec, Schedule, Signature, Target,
};
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream, DevicePtr};
use cutlass_rs::{Gemm, Inputs, MatMut, MatRef};
use cutlass_rs_support::cublaslt::{Addresses, CublasLt, Problem};
use tempfile::TempDir;

use crate::sample::{M, N, Sample};

const DEPTHS: [usize; 6] = [128, 512, 2048, 8192, 32768, 65536];
/// A tile's K is one line of shared memory.
const LINE_BITS: u32 = 128 * 8;

pub struct Lab {
    pub stream: Arc<CudaStream>,
    pub library: CublasLt,
    pub samples: [Sample; DEPTHS.len()],
    target: Target,
    kernels: TempDir,
}

impl Lab {
    /// Compiles the kernels for `signatures` together, which is far quicker than one at each `build`.
    pub fn new(signatures: impl Iterator<Item = Signature>) -> Result<Self> {
        let stream = CudaContext::new(0)?.default_stream();
        let (major, minor) = stream.context().compute_capability()?;
        let capability = ComputeCapability { major: major.try_into()?, minor: minor.try_into()? };
        let lab = Self {
            library: CublasLt::new(&stream)?,
            samples: DEPTHS.map(Sample::new),
            target: Target::for_device(capability).with_context(|| {
                format!("there are no kernels for compute capability {capability}")
            })?,
            kernels: TempDir::new()?,
            stream,
        };
        // `build` will give the reason for any that is left out.
        let kernels: Vec<_> = signatures
            .filter(|signature| lab.target.multiplies(signature.a))
            .filter_map(|signature| KernelSpec::new(signature, lab.config(signature)?).ok())
            .collect();
        cutlass_rs::precompile(&kernels, lab.target, &lab.kernels)?;
        Ok(lab)
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// On GPUs other than Hopper and Blackwell there is none, and each call chooses its kernel.
    pub fn config(&self, signature: Signature) -> Option<Config> {
        let schedule = match self.target.arch() {
            Arch::Sm90 => Schedule::Cooperative,
            Arch::Sm100 => Schedule::OneSm,
            _ => return None,
        };
        Some(Config::new(schedule, 128, 128, LINE_BITS / signature.a.bits()))
    }

    pub fn gemm<I: Inputs>(&self) -> cutlass_rs::Result<Gemm<I, f32>> {
        let builder = Gemm::builder::<I>().output::<f32>().precompiled(self.kernels.path());
        match self.config(I::SIGNATURE) {
            Some(config) => builder.runtime_config(config).build(self.context()),
            None => builder.build(self.context()),
        }
    }

    /// `X·Wᵀ` by `gemm`.
    pub fn ours<I: Inputs>(
        &self,
        gemm: &Gemm<I, f32>,
        x: MatRef<'_, I::A>,
        w: MatRef<'_, I::B>,
    ) -> Result<Vec<f32>> {
        let mut y = self.stream.alloc_zeros(M * N)?;
        gemm.matmul(x, w.t(), MatMut::row_major(&mut y, M, N)?).launch(&self.stream)?;
        Ok(self.stream.clone_dtoh(&y)?)
    }

    /// `X·Wᵀ` by the first of cuBLASLt's algorithms that launches.
    ///
    /// # Safety
    /// `problem` is M×N with an output of `f32`, and `inputs` has its X, W and scales.
    pub unsafe fn cublaslt(&self, problem: &Problem, inputs: Addresses) -> Result<Vec<f32>> {
        let y = self.stream.alloc_zeros::<f32>(M * N)?;
        let addresses = Addresses { y: self.address(&y), ..inputs };
        let plan = self.library.plan(problem, &addresses)?;
        // SAFETY: the caller vouches for the inputs, and Y has the problem's type and shape.
        let launches = |&algorithm: &usize| unsafe { plan.launch(algorithm, &addresses) }.is_ok();
        (0..plan.algorithms()).find(launches).context("none of its algorithms launches")?;
        Ok(self.stream.clone_dtoh(&y)?)
    }

    /// There is only one stream, so the buffer needs no guard to order its use.
    pub fn address<T>(&self, buffer: &impl DevicePtr<T>) -> u64 {
        buffer.device_ptr(&self.stream).0
    }
}
