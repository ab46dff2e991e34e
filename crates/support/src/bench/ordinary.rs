//! A kernel that knows nothing of dependent launch, as most of an engine's kernels do not.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig};
use cudarc::nvrtc::Ptx;

/// It does no work, so that it adds as little as it can to both sides' times.
const PTX: &str = "
.version 7.0
.target sm_80
.address_size 64
.visible .entry ordinary() { ret; }
";

/// It starts only when the kernel before it has finished, so no call can overlap the last one.
pub struct OrdinaryKernel(CudaFunction);

impl OrdinaryKernel {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        Ok(Self(context.load_module(Ptx::from_src(PTX))?.load_function("ordinary")?))
    }

    pub fn launch(&self, stream: &CudaStream) -> Result<()> {
        let warp = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (32, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: it has no parameters, and touches no memory.
        unsafe { stream.launch_builder(&self.0).launch(warp) }?;
        Ok(())
    }
}
