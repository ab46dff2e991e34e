//! A kernel in a context, and the one place where kernels are launched.

use std::ffi::CString;
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID as Id};
use cudarc::driver::{CudaStream, DriverError, result};
use cutlass_rs_spec::select::MAX_GRID_YZ;
use cutlass_rs_spec::{Arch, ClusterShape, KernelSpec, Schedule};

use super::abi::{Arguments, Launch};
use super::module::Code;

use crate::{Error, Operand, Result};

pub(crate) struct LoadedKernel {
    pub spec: KernelSpec,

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
    /// Loads `code` into the current context.
    pub fn new(spec: KernelSpec, code: Code, extra_shared_bytes: u32) -> Result<Self> {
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
            let set =
                |attribute, value| sys::cuFuncSetAttribute(function, attribute, value).result();
            set(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32)?;
            if spec.arch() != Arch::Sm80 {
                set(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
            }
        }
        Ok(Self { spec, zeros, code, function, threads: traits.threads, shared_bytes })
    }

    /// How many clusters the device runs at once, with no more than one block an SM.
    pub fn active_clusters(&self, splits: u32, sm_count: u32) -> Result<u32> {
        let cluster = self.cluster(splits);
        if cluster.blocks() == 1 {
            return Ok(sm_count);
        }
        let mut attributes = [cluster_attribute(cluster)];
        let config =
            self.launch_config([cluster.m, cluster.n, 1], ptr::null_mut(), &mut attributes);
        let mut clusters = 0;
        // SAFETY: the function is loaded, and `config` points at `attributes`, which outlive the call.
        match unsafe { sys::cuOccupancyMaxActiveClusters(&mut clusters, self.function, &config) } {
            sys::CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => clusters = 0,
            status => status.result()?,
        }
        Ok((clusters as u32).min(sm_count / cluster.blocks()))
    }

    /// The decode kernel's splits of K join its cluster.
    fn cluster(&self, splits: u32) -> ClusterShape {
        let config = self.spec.config();
        if config.schedule == Schedule::Decode {
            ClusterShape { n: splits, ..config.cluster }
        } else {
            config.cluster
        }
    }

    pub fn workspace_bytes(&self, arguments: &Arguments) -> usize {
        self.code.host.workspace_bytes(arguments)
    }

    /// Enqueues the kernel. With `dependent`, it may start while the previous kernel finishes.
    ///
    /// # Safety
    /// The kernel's context is current, and `stream` belongs to it. `arguments` have passed the
    /// checks in `gemm`, and their memory outlives the kernel.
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
        let cluster = self.cluster(arguments.splits as u32);
        let clustered = cluster.blocks() > 1;
        let mut attributes = [ordering, cluster_attribute(cluster)];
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

fn cluster_attribute(cluster: ClusterShape) -> sys::CUlaunchAttribute {
    let mut attribute = attribute(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    attribute.value.clusterDim.x = cluster.m;
    attribute.value.clusterDim.y = cluster.n;
    attribute.value.clusterDim.z = 1;
    attribute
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
