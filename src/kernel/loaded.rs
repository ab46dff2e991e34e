//! A kernel in a context, and the one place where kernels are launched.

use std::ffi::CString;
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID as Id};
use cudarc::driver::{CudaStream, DriverError, result};
use cutlass_rs_spec::{Arch, KernelSpec};

use super::abi::{Arguments, Launch};
use super::module::Code;
use crate::device::Device;
use crate::{Error, Operand, Result};

/// The most blocks in a grid's second and third dimensions.
const MAX_GRID_YZ: u32 = 65535;

pub(crate) struct LoadedKernel {
    pub spec: KernelSpec,
    /// How many of the kernel's clusters the device runs at once.
    pub max_active_clusters: u32,
    /// The address of 16 zero bytes that live as long as the kernel.
    pub zeros: u64,
    code: Code,
    function: sys::CUfunction,
    threads: u32,
    shared_bytes: u32,
}

// SAFETY: the driver allows a `CUfunction` to be used from any thread, and nothing here changes.
unsafe impl Send for LoadedKernel {}
// SAFETY: as for `Send`.
unsafe impl Sync for LoadedKernel {}

impl LoadedKernel {
    /// Loads `code` into the device's context, which must be current.
    pub fn new(
        spec: KernelSpec,
        code: Code,
        extra_shared_bytes: u32,
        device: &Device,
    ) -> Result<Self> {
        let library = code.image.library()?;
        let name =
            CString::new(spec.to_string()).expect("a kernel's name is letters, digits and '_'");
        let traits = code.traits();
        let shared_bytes = traits.shared_bytes + extra_shared_bytes;
        let (mut kernel, mut function, mut zeros) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: each handle comes from the call before, and each pointer is to a live local.
        unsafe {
            sys::cuLibraryGetKernel(&mut kernel, library, name.as_ptr()).result()?;
            sys::cuKernelGetFunction(&mut function, kernel).result()?;
            sys::cuLibraryGetGlobal(
                &mut zeros,
                ptr::null_mut(),
                library,
                c"cutlass_rs_zeros".as_ptr(),
            )
            .result()?;
            for (attribute, value) in [
                (Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32),
                (Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
            ] {
                sys::cuFuncSetAttribute(function, attribute, value).result()?;
            }
        }
        let mut loaded = Self {
            spec,
            max_active_clusters: 0,
            zeros,
            code,
            function,
            threads: traits.threads,
            shared_bytes,
        };
        loaded.max_active_clusters = loaded.count_active_clusters(device)?;
        Ok(loaded)
    }

    fn count_active_clusters(&self, device: &Device) -> Result<u32> {
        let cluster = self.spec.config().cluster;
        let mut attributes = [self.cluster_attribute()];
        let config =
            self.launch_config([cluster.m, cluster.n, 1], ptr::null_mut(), &mut attributes);
        let mut clusters = 0;
        // SAFETY: the function is loaded, and `config` points at `attributes`, which outlive the call.
        match unsafe { sys::cuOccupancyMaxActiveClusters(&mut clusters, self.function, &config) } {
            sys::CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => clusters = 0,
            status => status.result()?,
        }
        // CUTLASS's persistent schedulers want one block an SM, even where two would fit.
        match (clusters as u32).min(device.sm_count / cluster.blocks()) {
            0 => Err(Error::ClusterTooLarge {
                device: device.name.clone(),
                cluster,
                shared_bytes: self.shared_bytes,
            }),
            clusters => Ok(clusters),
        }
    }

    pub fn workspace_bytes(&self, arguments: &Arguments) -> usize {
        self.code.host.workspace_bytes(arguments)
    }

    /// Enqueues the kernel. With `dependent`, it may start while the previous kernel finishes.
    ///
    /// # Safety
    /// The kernel's context is current, and `stream` belongs to it. `arguments` have passed the
    /// checks in `gemm::checks`, and their memory outlives the kernel.
    pub unsafe fn launch(
        &self,
        arguments: &Arguments,
        stream: &CudaStream,
        dependent: bool,
    ) -> Result<()> {
        let mut launch = Launch {
            params: [0; _],
            grid: [0; 3],
            driver_error: 0,
            clear_address: 0,
            clear_bytes: 0,
        };
        // SAFETY: checked arguments carry the driver's own `encode_tiled`.
        unsafe { self.code.host.prepare(arguments, &mut launch) };
        if launch.driver_error != 0 {
            log::error!("cuTensorMapEncodeTiled returned {}", launch.driver_error);
            return Err(DriverError(sys::CUresult::CUDA_ERROR_INVALID_VALUE).into());
        }
        let [_, y, z] = launch.grid;
        for (what, has) in [("tiles along one side", y), ("matrices or splits", z)] {
            if has > MAX_GRID_YZ {
                return Err(Error::TooLarge {
                    operand: Operand::D,
                    what,
                    has: has.into(),
                    limit: MAX_GRID_YZ.into(),
                });
            }
        }

        let blocks_wait_for_each_other = launch.clear_bytes > 0;
        let mut ordering = attribute(Id::CU_LAUNCH_ATTRIBUTE_IGNORE);
        if blocks_wait_for_each_other {
            // SAFETY: the range lies in the workspace, whose size was checked.
            unsafe {
                result::memset_d8_async(
                    launch.clear_address,
                    0,
                    launch.clear_bytes,
                    stream.cu_stream(),
                )
            }?;
            // A persistent block may wait for any other, so two such grids that each held part of
            // the GPU would wait for ever. sm100's blocks wait only for ones that started earlier.
            if self.spec.arch() == Arch::Sm90 {
                ordering = attribute(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
                ordering.value.cooperative = 1;
            }
        } else if dependent {
            ordering = attribute(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
            ordering.value.programmaticStreamSerializationAllowed = 1;
        }
        // A cluster of one block launches sooner as no cluster.
        let clustered = self.spec.config().cluster.blocks() > 1;
        let mut attributes = [ordering, self.cluster_attribute()];
        let config = self.launch_config(
            launch.grid,
            stream.cu_stream(),
            &mut attributes[..=usize::from(clustered)],
        );
        let mut params = [launch.params.as_mut_ptr().cast()];
        // SAFETY: the kernel's own host half made its parameters and grid, from arguments that the
        // caller vouches for. The driver copies them before it returns.
        Ok(unsafe {
            sys::cuLaunchKernelEx(&config, self.function, params.as_mut_ptr(), ptr::null_mut())
        }
        .result()?)
    }

    fn cluster_attribute(&self) -> sys::CUlaunchAttribute {
        let cluster = self.spec.config().cluster;
        let mut attribute = attribute(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        attribute.value.clusterDim.x = cluster.m;
        attribute.value.clusterDim.y = cluster.n;
        attribute.value.clusterDim.z = 1;
        attribute
    }

    fn launch_config(
        &self,
        [x, y, z]: [u32; 3],
        stream: sys::CUstream,
        attributes: &mut [sys::CUlaunchAttribute],
    ) -> sys::CUlaunchConfig {
        sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: stream,
            numAttrs: attributes.len() as u32,
            attrs: attributes.as_mut_ptr(),
        }
    }
}

fn attribute(id: Id) -> sys::CUlaunchAttribute {
    // SAFETY: the struct is an enum whose zero is IGNORE, padding, and a union of plain data.
    sys::CUlaunchAttribute { id, ..unsafe { mem::zeroed() } }
}

impl fmt::Debug for LoadedKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.spec)
    }
}
