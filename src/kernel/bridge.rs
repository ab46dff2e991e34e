//! The C++ `Kernel` interface.

pub(crate) use ffi::Kernel;

#[cxx::bridge(namespace = "cutlass_rs")]
#[allow(clippy::missing_safety_doc, reason = "cxx hides the section from clippy")]
mod ffi {
    // SAFETY: `traits` and `workspace_bytes` only do arithmetic, and throw nothing.
    unsafe extern "C++" {
        include!("cutlass_rs/common/kernel.h");

        type Arguments = crate::kernel::abi::Arguments;
        type Launch = crate::kernel::abi::Launch;
        type Traits = crate::kernel::abi::Traits;

        /// The host half of a kernel.
        type Kernel;

        fn traits(self: &Kernel) -> Traits;

        fn workspace_bytes(self: &Kernel, arguments: &Arguments) -> usize;

        /// # Safety
        /// `arguments.encode_tiled` is the address of `cuTensorMapEncodeTiled`.
        unsafe fn prepare(self: &Kernel, arguments: &Arguments, launch: &mut Launch);
    }
}

// SAFETY: a `Kernel` has no fields, and its hooks keep their state in a thread-local.
unsafe impl Sync for Kernel {}
