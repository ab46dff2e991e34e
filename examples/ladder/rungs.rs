//! Everything that can be timed: the ladder's own kernels, and then the library's.

use std::sync::Arc;

use anyhow::Result;
use cutlass_rs::cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cutlass_rs::cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cutlass_rs::half::bf16;
use cutlass_rs::{Error, Gemm, MatMut, MatRef};

use crate::steps::{GRANULE, Kernel, OneSmStep, STEPS, TwoSmStep};

/// The steps index with an `int`.
pub const LARGEST_SIDE: usize = 32768;

const ONE_SM: &str = "sm100-1sm";
const TWO_SM: &str = "sm100-2sm";
const AUTOMATIC: &str = "library";

pub fn names() -> impl Iterator<Item = &'static str> {
    STEPS.iter().map(|step| step.name).chain([ONE_SM, TWO_SM, AUTOMATIC])
}

pub enum Rung {
    Step(Kernel),
    Library(Gemm<bf16>),
}

/// Why this GPU cannot run a rung.
pub struct Skipped(pub String);

impl Rung {
    pub fn build(name: &str, context: &Arc<CudaContext>) -> Result<Result<Self, Skipped>> {
        let (library, (major, minor)) = (Gemm::builder::<bf16>(), context.compute_capability()?);
        let built = match STEPS.iter().find(|step| step.name == name) {
            Some(step) if !step.runs_on.contains(&major) => {
                let (first, last) = step.runs_on.clone().into_inner();
                let reason = format!(
                    "it needs compute capability {first}.0 to {last}.x, not {major}.{minor}"
                );
                return Ok(Err(Skipped(reason)));
            }
            Some(step) => {
                let source =
                    step.source(context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?);
                // SAFETY: the host code only makes descriptors, and divides by constants.
                unsafe { step.builder().build(&source, context) }.map(Self::Step)
            }
            None => match name {
                ONE_SM => library.config::<OneSmStep>().build(context),
                TWO_SM => library.config::<TwoSmStep>().build(context),
                _ => library.build(context),
            }
            .map(Self::Library),
        };
        match built {
            Err(refusal @ Error::WrongArchitecture { .. }) => Ok(Err(Skipped(refusal.to_string()))),
            built => Ok(Ok(built?)),
        }
    }

    /// Enqueues `Y = X·Wᵀ` for squares of this side.
    pub fn launch(
        &self,
        side: usize,
        [x, w]: [&CudaSlice<bf16>; 2],
        y: &mut CudaSlice<bf16>,
        stream: &CudaStream,
    ) -> Result<()> {
        assert!(side.is_multiple_of(GRANULE) && side <= LARGEST_SIDE);
        assert!([x.len(), w.len(), y.len()] == [side * side; 3]);
        match self {
            Self::Step(kernel) => {
                let side = side as i32;
                // SAFETY: each buffer is a square of whole tiles, and a step keeps to its tiles.
                unsafe { kernel.launch((x, w, y, side, side, side), stream) }?;
            }
            Self::Library(gemm) => {
                let (x, w) = (MatRef::row_major(x, side, side)?, MatRef::row_major(w, side, side)?);
                gemm.matmul(x, w.t(), MatMut::row_major(y, side, side)?).launch(stream)?;
            }
        }
        Ok(())
    }
}
