//! What is asked of the driver once, so that a launch need ask nothing.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute};
use cudarc::driver::{CudaContext, result};
use cutlass_rs_spec::select::Hardware;
use cutlass_rs_spec::{Arch, ComputeCapability, Target};

use super::abi::Driver;
use crate::{Error, Result};

/// The first with `cuLibraryLoadData` and TMA.
const OLDEST_DRIVER: (u32, u32) = (12, 0);

/// The number of GPUs. Unlike cudarc, it returns zero instead of panicking if there is no driver.
pub fn gpu_count() -> usize {
    // SAFETY: the driver's initializers are meant to run when it is loaded, as cudarc is about to.
    let driver = unsafe { libloading::Library::new("libcuda.so.1") };
    let count = driver.ok().and_then(|_loaded| CudaContext::device_count().ok());
    count.map_or(0, |count| count as usize)
}

/// The target whose code a context's device runs.
///
/// # Errors
/// If there are no kernels for the device, or its driver is too old.
pub fn target_of(context: &Arc<CudaContext>) -> Result<Target> {
    in_context(context, || Device::query(context))?.target(None)
}

/// A GPU, and the context through which it is used.
#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub context: Arc<CudaContext>,
    pub name: String,
    pub capability: ComputeCapability,
    pub hardware: Hardware,
    pub driver: Driver,
    pub shared_bytes_per_sm: u32,
}

impl Device {
    pub fn query(context: &Arc<CudaContext>) -> Result<Self> {
        let (major, minor) = context.compute_capability()?;

        let mut driver_version = 0;
        let mut encode_tiled: *mut c_void = ptr::null_mut();
        // SAFETY: it writes only through the pointer that it is given.
        unsafe { sys::cuDriverGetVersion(&mut driver_version) }.result()?;
        // cudarc would panic at the first function that such a driver lacks.
        if release(driver_version) < OLDEST_DRIVER {
            return Err(Error::DriverTooOld { has: release(driver_version), needs: OLDEST_DRIVER });
        }
        // SAFETY: likewise, and the name is a C string.
        unsafe {
            let name = c"cuTensorMapEncodeTiled".as_ptr();
            sys::cuGetProcAddress_v2(name, &mut encode_tiled, 12000, 0, ptr::null_mut())
                .result()?;
        }
        if encode_tiled.is_null() {
            sys::CUresult::CUDA_ERROR_NOT_FOUND.result()?;
        }
        Ok(Self {
            context: context.clone(),
            name: context.name()?,
            capability: ComputeCapability { major: major as u32, minor: minor as u32 },
            hardware: hardware(context)?,
            driver: Driver { encode_tiled: encode_tiled as usize, version: driver_version },
            shared_bytes_per_sm: context.attribute(
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )? as u32,
        })
    }

    /// The target whose code this device runs. It must run kernels of `arch`, if one is given.
    pub fn target(&self, arch: Option<Arch>) -> Result<Target> {
        let (device, capability) = (self.name.clone(), self.capability);
        match (Target::for_device(capability), arch) {
            (Some(target), _) if arch.is_none_or(|arch| target.runs(arch)) => Ok(target),
            (_, Some(arch)) => Err(Error::WrongArchitecture { arch, device, capability }),
            (_, None) => Err(Error::UnsupportedDevice { device, capability }),
        }
    }
}

/// CUDA's major and minor version, from a driver's number such as 12080.
pub(super) fn release(version: i32) -> (u32, u32) {
    (version as u32 / 1000, version as u32 % 1000 / 10)
}

fn hardware(context: &CudaContext) -> Result<Hardware> {
    use CUdevice_attribute::*;
    let number = |attribute| context.attribute(attribute).map(|value| value as f32);
    let transfers_per_microsecond = 2e-3 * number(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
    Ok(Hardware {
        sm_count: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
        megahertz: 1e-3 * number(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        // An integrated GPU may report no memory clock. None is slower than this.
        bytes_per_microsecond: (transfers_per_microsecond
            * number(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
            / 8.0)
            .max(5e4),
        l2_bytes: number(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
    })
}

/// Runs `work` with `context` current on this thread.
///
/// cudarc keeps the failure of an earlier destructor in the context, and fails the next call with
/// it, even one that should have ordered two streams. That failure is set aside for its owner.
pub(crate) fn in_context<T>(context: &CudaContext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let stale = context.check_err();
    // SAFETY: the handle is valid while `context` lives.
    let bound = unsafe { result::ctx::set_current(context.cu_ctx()) };
    let outcome = bound.map_err(Error::from).and_then(|()| work());
    context.record_err(stale);
    outcome
}
