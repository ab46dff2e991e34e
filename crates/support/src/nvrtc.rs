//! Compiles a small kernel at run time.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cudarc::driver::{CudaContext, CudaModule};
use cudarc::nvrtc::{Ptx, result, sys};

/// `source` can include no header.
pub fn load(context: &Arc<CudaContext>, source: &str) -> Result<Arc<CudaModule>> {
    let (major, minor) = context.compute_capability()?;
    let cubin = compile(source, &format!("sm_{major}{minor}"))?;
    Ok(context.load_module(Ptx::from_binary(cubin))?)
}

/// A cubin, because a driver refuses the PTX of an NVRTC that is newer than itself.
pub fn compile(source: &str, architecture: &str) -> Result<Vec<u8>> {
    // SAFETY: NVRTC's initializers are meant to run when it is loaded.
    let is_present = unsafe { sys::is_culib_present() };
    ensure!(is_present, "libnvrtc.so was not found; install NVRTC, or add it to LD_LIBRARY_PATH");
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
