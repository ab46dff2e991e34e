//! How tests run one GPU's kernels on another.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use cutlass_rs_spec::{ComputeCapability, KernelSpec};

/// Replaces the description of the device, and each kernel's device code.
///
/// # Safety
/// Each image must be a whole cubin whose kernel of the spec's name takes the real kernel's
/// parameters, and touches only the memory that the real one would.
pub unsafe trait StandIn: Debug + Send + Sync + RefUnwindSafe {
    /// The compute capability to claim.
    fn compute_capability(&self) -> ComputeCapability;
    /// The number of SMs to claim.
    fn sm_count(&self) -> u32;
    /// The cubin to load.
    fn image(&self, spec: &KernelSpec) -> Vec<u8>;
    /// The address of a function like `cuTensorMapEncodeTiled`, given that of the driver's own.
    fn encode_tiled(&self, real: usize) -> usize;
    /// Shared memory that the images need after the kernel's own.
    fn extra_shared_bytes(&self) -> u32;
}
