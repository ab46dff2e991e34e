//! The toolchain, the driver and the GPU.

use std::env::consts::{ARCH, OS};
use std::path::Path;
use std::sync::Arc;
use std::{env, thread};

use anyhow::{Context, Result};
use cutlass_rs::config::Target;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::cudarc::driver::sys::{self, CUdevice_attribute};
use cutlass_rs::internal::compiler;
use cutlass_rs::weights::Packer;
use cutlass_rs_build::{Cache, settings};

use crate::values;

pub fn host() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    format!("cutlass-rs {} on {ARCH} {OS}, with {cores} cores", env!("CARGO_PKG_VERSION"))
}

/// Those that steer the library.
pub fn variables() -> String {
    let is_read = |name: &str| {
        name.starts_with("CUTLASS_RS_") || name == "CXX" || settings::all().any(|it| it == name)
    };
    let set = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_read));
    let mut set = Vec::from_iter(set.map(|(name, value)| format!("{}={value:?}", name.display())));
    set.sort();
    if set.is_empty() { "none are set".to_owned() } else { set.join(" ") }
}

pub fn cache() -> Result<String> {
    Ok(Cache::locate()?.folder().display().to_string())
}

pub fn toolchain() -> Result<String> {
    let (compiler, cutlass) = compiler().map(|it| (it.nvcc(), it.cutlass_include().display()))?;
    let command = compiler.command();
    let path = Path::new(command.get_program()).display();
    Ok(format!("nvcc {} at {path}, and CUTLASS in {cutlass}", compiler.version()))
}

/// Has nvcc and its host compiler make a small kernel, unless the cache has it.
pub fn compiling(target: Target) -> Result<String> {
    Packer::builder().precompile(target, tempfile::tempdir()?)?;
    Ok(format!("a small kernel for {target} is compiled"))
}

/// The GPU with this number, its target, and a description of it and its driver.
pub fn gpu(ordinal: usize) -> Result<(Arc<CudaContext>, Target, String)> {
    let context = values::device(ordinal)?;
    let (major, minor) = context.compute_capability()?;
    let sms = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    let mut driver = 0;
    // SAFETY: it writes only through the pointer that it is given.
    unsafe { sys::cuDriverGetVersion(&mut driver) }.result()?;
    let description = format!(
        "{}, with compute capability {major}.{minor}, {sms} SMs and a driver for CUDA {}.{}",
        context.name()?,
        driver / 1000,
        driver % 1000 / 10,
    );
    let target = cutlass_rs::target_of(&context).with_context(|| description.clone())?;
    Ok((context, target, description))
}
