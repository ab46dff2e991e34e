//! The elementwise kernel between cuBLASLt's two products, compiled at run time.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::{
    CudaFunction, CudaStream, CudaView, CudaViewMut, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::{Ptx, result, sys};
use cutlass_rs::half::bf16;

/// The elements in a 16-byte load.
pub const CHUNK: usize = 8;
const THREADS: u32 = 256;

pub struct Swiglu {
    stream: Arc<CudaStream>,
    function: CudaFunction,
}

impl Swiglu {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let (major, minor) = stream.context().compute_capability()?;
        let cubin = compile(include_str!("swiglu.cu"), &format!("sm_{major}{minor}"))?;
        let module = stream.context().load_module(Ptx::from_binary(cubin))?;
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

/// A cubin, because a driver refuses the PTX of an NVRTC that is newer than itself.
fn compile(source: &str, architecture: &str) -> Result<Vec<u8>> {
    let source = CString::new(source)?;
    let program = result::create_program(&source, None)?;
    // SAFETY: the program is live until it is destroyed at the end, its log ends in a NUL, and the
    // cubin gets as many bytes as NVRTC asks for.
    unsafe {
        if result::compile_program(program, &[format!("--gpu-architecture={architecture}")])
            .is_err()
        {
            let log = result::get_program_log(program)?;
            bail!("NVRTC failed: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy());
        }
        let mut len = 0;
        sys::nvrtcGetCUBINSize(program, &mut len).result()?;
        let mut cubin = vec![0u8; len];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
        result::destroy_program(program)?;
        Ok(cubin)
    }
}
