//! A kernel in a context, and the one place where kernels are launched.

use std::ffi::CString;
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID as Id};
use cudarc::driver::{DriverError, result};
use cutlass_rs_spec::ClusterShape;
use cutlass_rs_spec::select::MAX_GRID_YZ;

use super::abi::{Arguments, Driver, Launch};
use super::device::{Device, release};
use super::module::Code;
use super::queue::Queue;
use crate::{Error, Result};

/// The most blocks in a cluster, unless a kernel asks for more.
const PORTABLE_CLUSTER: u32 = 8;

/// What a launch needs to know besides the kernel's own parameters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaunchStyle {
    pub cluster: ClusterShape,
    /// Whether the kernel may start while the previous one finishes.
    pub is_dependent: bool,
    /// Whether blocks that share tiles may wait for any other, and not just for earlier ones.
    pub is_persistent: bool,
    /// Whether they do so through the context's scratch memory.
    pub uses_scratch: bool,
    /// Whether a grid of no more blocks than there are SMs gets an SM for each. Otherwise those that
    /// start early would crowd onto the SMs that the previous kernel leaves first.
    pub spreads: bool,
    /// Whether a grid of no blocks means that there is nothing to do, rather than a fault.
    pub may_be_empty: bool,
    /// If the whole grid must be resident at once, the most blocks that can be.
    pub cooperative_limit: Option<u32>,
}

impl LaunchStyle {
    pub fn unclustered(is_dependent: bool) -> Self {
        Self {
            cluster: ClusterShape { m: 1, n: 1 },
            is_dependent,
            is_persistent: false,
            uses_scratch: false,
            spreads: false,
            may_be_empty: false,
            cooperative_limit: None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct LoadedKernel<A: 'static> {
    /// The address of some zero bytes that live as long as the kernel.
    pub zeros: u64,
    /// That of the context's scratch memory, if the kernel can use it.
    pub scratch: u64,
    code: Code<A>,
    driver: Driver,
    function: sys::CUfunction,
    threads: u32,
    shared_bytes: u32,
    /// At least as many, and too many for two blocks to share an SM.
    exclusive_bytes: u32,
    sm_count: u32,
}

// SAFETY: the driver allows a `CUfunction` to be used from any thread, and nothing here changes.
unsafe impl<A> Send for LoadedKernel<A> {}
// SAFETY: as for `Send`.
unsafe impl<A> Sync for LoadedKernel<A> {}

impl<A: Arguments> LoadedKernel<A> {
    /// Loads `code` into the context of `device`, which is current.
    pub fn new(code: Code<A>, device: &Device, extra_shared_bytes: u32) -> Result<Self> {
        use sys::CUresult::*;
        let image = code.image;
        Self::load(code, device, extra_shared_bytes).map_err(|error| {
            // A driver often runs a later toolkit's code, so the versions only explain a refusal.
            let is_of_code = matches!(
                error.0,
                CUDA_ERROR_INVALID_IMAGE
                    | CUDA_ERROR_NO_BINARY_FOR_GPU
                    | CUDA_ERROR_INVALID_SOURCE
                    | CUDA_ERROR_UNSUPPORTED_PTX_VERSION
                    | CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER
                    | CUDA_ERROR_NOT_SUPPORTED
                    | CUDA_ERROR_NOT_FOUND
            );
            let has = release(device.driver.version);
            match image.toolkit() {
                Some(needs) if is_of_code && has < needs => Error::DriverTooOld { has, needs },
                _ => error.into(),
            }
        })
    }

    fn load(code: Code<A>, device: &Device, extra_shared_bytes: u32) -> Result<Self, DriverError> {
        let library = code.image.library()?;
        let symbol =
            CString::new(code.name.as_str()).expect("a kernel's name is letters, digits and '_'");
        let traits = code.traits();
        let shared_bytes = traits.shared_bytes + extra_shared_bytes;
        let exclusive_bytes = shared_bytes.max(device.shared_bytes_per_sm / 2 + 1);
        let zeros = code.image.global(c"cutlass_rs_zeros")?;
        let (mut kernel, mut function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each handle comes from the call before, and each pointer is to a live local.
        unsafe {
            sys::cuLibraryGetKernel(&mut kernel, library, symbol.as_ptr()).result()?;
            sys::cuKernelGetFunction(&mut function, kernel).result()?;
            let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            sys::cuFuncSetAttribute(function, limit, exclusive_bytes as i32).result()?;
        }
        let (driver, threads, sm_count) = (device.driver, traits.threads, device.hardware.sm_count);
        Ok(Self {
            zeros,
            scratch: 0,
            code,
            driver,
            function,
            threads,
            shared_bytes,
            exclusive_bytes,
            sm_count,
        })
    }

    /// Allows such clusters, and says how many the device runs at once, at one block an SM.
    pub fn active_clusters(&self, cluster: ClusterShape) -> Result<u32> {
        if cluster.blocks() == 1 {
            return Ok(self.sm_count);
        }
        self.clusters_with(cluster, self.exclusive_bytes)
    }

    /// How many blocks the device runs at once in such clusters, with as many on an SM as fit.
    pub fn resident_blocks(&self, cluster: ClusterShape) -> Result<u32> {
        Ok(match cluster.blocks() {
            1 => self.blocks_per_sm()? * self.sm_count,
            blocks => self.clusters_with(cluster, self.shared_bytes)? * blocks,
        })
    }

    fn clusters_with(&self, cluster: ClusterShape, shared_bytes: u32) -> Result<u32> {
        if cluster.blocks() > PORTABLE_CLUSTER {
            let allowed = Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            // SAFETY: the function is loaded.
            unsafe { sys::cuFuncSetAttribute(self.function, allowed, 1) }.result()?;
        }
        let mut attributes = [cluster_attribute(cluster)];
        let config = sys::CUlaunchConfig {
            sharedMemBytes: shared_bytes,
            ..self.launch_config([cluster.m, cluster.n, 1], ptr::null_mut(), &mut attributes)
        };
        let mut clusters = 0;
        // SAFETY: the function is loaded, and `config` points at `attributes`, which outlive the call.
        match unsafe { sys::cuOccupancyMaxActiveClusters(&mut clusters, self.function, &config) } {
            sys::CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => clusters = 0,
            status => status.result()?,
        }
        Ok(clusters as u32)
    }

    /// Refuses a call that has `feature`, if the kernel would ignore the arguments that describe it.
    pub fn check_reads(&self, version: u32, feature: &'static str) -> Result<()> {
        if self.code.version < version {
            return Err(Error::KernelTooOld { kernel: self.code.name.clone(), feature });
        }
        Ok(())
    }

    /// How many of its blocks an SM holds.
    pub fn blocks_per_sm(&self) -> Result<u32> {
        let (threads, bytes) = (self.threads as i32, self.shared_bytes as usize);
        // SAFETY: the function is loaded.
        let blocks = unsafe {
            result::occupancy::max_active_block_per_multiprocessor(self.function, threads, bytes)
        }?;
        Ok(blocks as u32)
    }

    pub fn workspace_bytes(&self, arguments: &A) -> usize {
        self.code.host.workspace_bytes(arguments)
    }

    /// Enqueues the kernel.
    ///
    /// # Safety
    /// `queue` is from the kernel's device. `arguments` have passed its family's checks, and their
    /// memory outlives the kernel.
    pub unsafe fn launch(&self, arguments: &A, queue: Queue<'_>, style: LaunchStyle) -> Result<()> {
        let LaunchStyle { cluster, is_dependent, is_persistent, uses_scratch, .. } = style;
        let mut launch = Launch::EMPTY;
        // SAFETY: the device gave `encode_tiled`, and the caller vouches for the arguments.
        unsafe { self.code.host.prepare(arguments, &self.driver, &mut launch) };
        if launch.driver_error != 0 {
            log::error!("cuTensorMapEncodeTiled returned {}", launch.driver_error);
            return Err(DriverError(sys::CUresult::CUDA_ERROR_INVALID_VALUE).into());
        }
        let grid @ [x, y, z] = launch.grid;
        if style.may_be_empty && grid.contains(&0) {
            return Ok(());
        }
        let is_whole_clusters = x.is_multiple_of(cluster.m) && y.is_multiple_of(cluster.n);
        if y.max(z) > MAX_GRID_YZ || !is_whole_clusters {
            return Err(Error::BadGrid { grid, cluster, limit: MAX_GRID_YZ });
        }
        let blocks = u64::from(x) * u64::from(y * z);
        if let Some(limit) = style.cooperative_limit.filter(|&limit| blocks > limit.into()) {
            return Err(Error::GridNotResident { blocks, limit });
        }

        let uses_counters = launch.clear_bytes > 0;
        if uses_counters {
            // SAFETY: the range lies in the workspace, whose size was checked.
            unsafe {
                result::memset_d8_async(launch.clear_address, 0, launch.clear_bytes, queue.handle())
            }?;
        }
        let mut ordering = attribute(Id::CU_LAUNCH_ATTRIBUTE_IGNORE);
        if style.cooperative_limit.is_some() || uses_scratch || (uses_counters && is_persistent) {
            // A block may wait for any other, so two such grids that each held part of the GPU
            // would wait for ever. sm100's blocks wait only for ones that started earlier.
            ordering = attribute(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
            ordering.value.cooperative = 1;
        } else if is_dependent && !uses_counters {
            ordering = attribute(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
            ordering.value.programmaticStreamSerializationAllowed = 1;
        }
        // A cluster of one block launches sooner as no cluster.
        let clustered = cluster.blocks() > 1;
        let mut attributes = [ordering, cluster_attribute(cluster)];
        let mut config = self.launch_config(
            launch.grid,
            queue.handle(),
            &mut attributes[..=usize::from(clustered)],
        );
        if style.spreads && blocks <= self.sm_count.into() {
            config.sharedMemBytes = self.exclusive_bytes;
        }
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

impl<A> fmt::Debug for LoadedKernel<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.code.name)
    }
}
