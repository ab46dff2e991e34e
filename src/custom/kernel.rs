//! A whole kernel of a user's.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::{Arch, ClusterShape, Target};

use super::{Arguments, Generated, Parameters, Source};
use crate::runtime::abi::CustomArguments;
use crate::runtime::{Device, Finder, LaunchStyle, LoadedKernel, in_context, require};
use crate::{Builder, Error, Result};

/// No GPU schedules more blocks in a cluster.
const LARGEST_CLUSTER: u32 = 16;

/// A kernel written with CuTe, which takes the [`Parameters`] `P`. The [module's page](super) says
/// what its source must define.
pub struct CustomKernel<P> {
    loaded: Arc<Loaded>,
    parameters: PhantomData<fn(P)>,
}

struct Loaded {
    device: Device,
    kernel: LoadedKernel<CustomArguments>,
    style: LaunchStyle,
    resident_blocks: u32,
}

impl<P: Parameters> CustomKernel<P> {
    /// Starts a kernel with no clusters, for any GPU. Dependent launch starts off, since it is safe
    /// only for a kernel that calls `cutlass_rs::wait_for_previous_kernel()`.
    pub fn builder() -> Builder<Self> {
        Builder::new().dependent_launch(false)
    }

    /// How many of its blocks the GPU runs at once, in whole clusters. That is the largest grid of a
    /// [cooperative](Builder::cooperative) kernel.
    pub fn resident_blocks(&self) -> u32 {
        self.loaded.resident_blocks
    }

    /// Constructs the C++ `Kernel` from `arguments`, and enqueues it. It does not allocate or
    /// synchronize, and can be captured in a CUDA graph.
    ///
    /// # Safety
    /// With these arguments the kernel must end, have no data race, stay within its buffers and its
    /// shared memory, and write only through its `*mut` parameters. If dependent launch is on, it must
    /// wait for the previous kernel before it touches them.
    ///
    /// # Errors
    /// If a buffer or the stream is of another context, or the grid is not one that can be
    /// launched, or the driver refuses a TMA descriptor. [`Error::GridNotResident`] if a cooperative
    /// kernel's grid is too large. An empty grid launches nothing.
    pub unsafe fn launch<'a>(
        &self,
        arguments: impl Arguments<'a, P>,
        stream: &CudaStream,
    ) -> Result<()> {
        let Loaded { device, kernel, style, .. } = &*self.loaded;
        let mut values = arguments.values();
        device.submit(stream, |queue| {
            let (words, _guards) = values.place(queue)?;
            // SAFETY: the queue is from the kernel's device, the guards keep the buffers alive, and the
            // caller vouches for what the kernel does with them.
            unsafe { kernel.launch(&CustomArguments { words }, queue, *style) }
        })
    }
}

impl<P: Parameters> Builder<CustomKernel<P>> {
    /// Launches the blocks in clusters of `x` by `y`. The source sees that shape as the type `Cluster`.
    pub fn cluster(mut self, x: u32, y: u32) -> Self {
        self.options.cluster = Some(ClusterShape { m: x, n: y });
        self
    }

    /// Launches the kernel only when all of its blocks can run at once, so that they can wait for one
    /// another, as in `cooperative_groups::this_grid().sync()`. A launch then refuses a grid of more than
    /// [`resident_blocks`](CustomKernel::resident_blocks). It starts after the previous kernel has ended,
    /// even where a [dependent launch](Self::dependent_launch) is allowed.
    pub fn cooperative(mut self) -> Self {
        self.options.is_cooperative = true;
        self
    }

    /// Refuses any GPU that lacks `arch`'s instructions. CuTe would compile those into a trap.
    pub fn requires(mut self, arch: Arch) -> Self {
        self.options.arch = Some(arch);
        self
    }

    /// Finds or compiles the kernel, and loads it.
    ///
    /// # Safety
    /// The source's host code runs in this process, now and at each launch, and must be sound.
    ///
    /// # Errors
    /// [`Error::Cpp`] if the source does not compile. Also if the device lacks the architecture, or
    /// room for the shared memory or the cluster.
    pub unsafe fn build(
        self,
        source: &Source,
        context: &Arc<CudaContext>,
    ) -> Result<CustomKernel<P>> {
        in_context(context, || {
            let device = Device::query(context)?;
            let target = device.target(self.options.arch)?;
            let (cluster, generated) = self.generate(source)?;
            let found = Finder::new(&self.options.sources)?.find(&[generated], target);
            let code = found.map_err(|error| source.diagnose(error))?.remove(0);

            let shared_bytes = code.traits().shared_bytes;
            let limit = context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
            if shared_bytes > limit as u32 {
                let (device, limit) = (device.name, limit as u32);
                return Err(Error::SharedMemoryTooLarge { device, shared_bytes, limit });
            }
            let kernel = LoadedKernel::new(code, &device, 0)?;
            if kernel.active_clusters(cluster)? == 0 {
                return Err(Error::ClusterTooLarge { device: device.name, cluster, shared_bytes });
            }
            let is_dependent = self.options.launches_dependently(&device);
            let resident_blocks = kernel.resident_blocks(cluster)?;
            let style = LaunchStyle {
                cluster,
                may_be_empty: true,
                cooperative_limit: self.options.is_cooperative.then_some(resident_blocks),
                ..LaunchStyle::unclustered(is_dependent)
            };
            let loaded = Arc::new(Loaded { device, kernel, style, resident_blocks });
            Ok(CustomKernel { loaded, parameters: PhantomData })
        })
    }

    /// Compiles the kernel into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU, and
    /// runs none of the source's code.
    ///
    /// # Errors
    /// [`Error::Cpp`] if the source does not compile. Otherwise as for [`precompile`](crate::precompile).
    pub fn precompile(
        &self,
        source: &Source,
        target: Target,
        folder: impl AsRef<Path>,
    ) -> Result<()> {
        require(target, self.options.arch)?;
        source.ship(&[self.generate(source)?.1], target, folder.as_ref())
    }

    fn generate(&self, source: &Source) -> Result<(ClusterShape, Generated<CustomArguments>)> {
        let cluster = self.options.cluster.unwrap_or(ClusterShape { m: 1, n: 1 });
        if !(1..=LARGEST_CLUSTER).contains(&cluster.m.saturating_mul(cluster.n)) {
            return Err(Error::BadCluster { cluster, limit: LARGEST_CLUSTER });
        }
        Ok((cluster, Generated::kernel::<P>(source, cluster)?))
    }
}

impl<P> Clone for CustomKernel<P> {
    fn clone(&self) -> Self {
        Self { loaded: self.loaded.clone(), parameters: PhantomData }
    }
}

impl<P> fmt::Debug for CustomKernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomKernel").field(&self.loaded.kernel).finish()
    }
}
