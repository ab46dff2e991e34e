//! The elementwise kernel between cuBLASLt's two products, compiled at run time.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{
    CudaFunction, CudaStream, CudaView, CudaViewMut, LaunchConfig, PushKernelArg,
};
use cutlass_rs::half::bf16;
use cutlass_rs_support::nvrtc;

/// The elements in a 16-byte load.
pub const CHUNK: usize = 8;
const THREADS: u32 = 256;

pub struct Swiglu {
    stream: Arc<CudaStream>,
    function: CudaFunction,
}

impl Swiglu {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let module = nvrtc::load(stream.context(), include_str!("swiglu.cu"))?;
        Ok(Self { stream: stream.clone(), function: module.load_function("swiglu")? })
    }

    /// `hidden = silu(gate) · up`, where a row of `wide` is `cols` gates and then their ups.
    pub fn launch(
        &self,
        wide: &CudaView<'_, bf16>,
        hidden: &mut CudaViewMut<'_, bf16>,
        cols: usize,
    ) -> Result<()> {
        let len = hidden.len();
        ensure!(
            wide.len() == 2 * len && len.is_multiple_of(cols) && cols.is_multiple_of(CHUNK),
            "the activation needs whole rows of whole chunks"
        );
        let chunks = i32::try_from(len / CHUNK).context("too many activations")?.cast_unsigned();
        let row_chunks = (cols / CHUNK) as u32;
        let config = LaunchConfig {
            grid_dim: (chunks.div_ceil(THREADS), 1, 1),
            block_dim: (THREADS, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut launch = self.stream.launch_builder(&self.function);
        launch.arg(wide).arg(hidden).arg(&chunks).arg(&row_chunks);
        // SAFETY: those are the kernel's parameters, and it stays within the lengths checked above.
        unsafe { launch.launch(config) }?;
        Ok(())
    }
}
