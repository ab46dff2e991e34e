//! The C++ `Kernel` interface, once for each operation.

pub(super) use ffi::{
    AttentionKernel, CustomKernel, GatherKernel, NormKernel, PackKernel, ProductKernel,
    QuantizerKernel, RoutingKernel,
};

use std::panic::RefUnwindSafe;

use super::attention::AttentionArguments;
use super::layer::{NormArguments, RoutingArguments};
use super::weights::{GatherArguments, PackArguments};
use super::{CustomArguments, Driver, Launch, ProductArguments, QuantizerArguments, Traits};

/// The host half of a kernel that reads `A`: pure functions from a call to the bytes of a launch.
pub(crate) trait Kernel<A>: Sync + RefUnwindSafe {
    fn traits(&self) -> Traits;

    fn workspace_bytes(&self, arguments: &A) -> usize;

    /// # Safety
    /// `driver.encode_tiled` is the address of `cuTensorMapEncodeTiled`, and each host address in
    /// `arguments` is of what its field says.
    unsafe fn prepare(&self, arguments: &A, driver: &Driver, launch: &mut Launch);
}

#[cxx::bridge(namespace = "cutlass_rs")]
#[allow(clippy::missing_safety_doc, reason = "the trait has the contract")]
mod ffi {
    // SAFETY: `traits` and `workspace_bytes` only do arithmetic, and throw nothing.
    unsafe extern "C++" {
        include!("cutlass_rs/attention/kernels.h");
        include!("cutlass_rs/common/kernel.h");
        include!("cutlass_rs/layer/kernels.h");
        include!("cutlass_rs/narrow/kernels.h");

        type AttentionArguments = crate::runtime::abi::attention::AttentionArguments;
        type NormArguments = crate::runtime::abi::layer::NormArguments;
        type RoutingArguments = crate::runtime::abi::layer::RoutingArguments;
        type GatherArguments = crate::runtime::abi::weights::GatherArguments;
        type PackArguments = crate::runtime::abi::weights::PackArguments;
        type CustomArguments = crate::runtime::abi::CustomArguments;
        type Driver = crate::runtime::abi::Driver;
        type Launch = crate::runtime::abi::Launch;
        type ProductArguments = crate::runtime::abi::ProductArguments;
        type QuantizerArguments = crate::runtime::abi::QuantizerArguments;
        type Traits = crate::runtime::abi::Traits;

        type ProductKernel;

        fn traits(self: &ProductKernel) -> Traits;
        fn workspace_bytes(self: &ProductKernel, arguments: &ProductArguments) -> usize;
        unsafe fn prepare(
            self: &ProductKernel,
            arguments: &ProductArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type QuantizerKernel;

        fn traits(self: &QuantizerKernel) -> Traits;
        fn workspace_bytes(self: &QuantizerKernel, arguments: &QuantizerArguments) -> usize;
        unsafe fn prepare(
            self: &QuantizerKernel,
            arguments: &QuantizerArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type CustomKernel;

        fn traits(self: &CustomKernel) -> Traits;
        fn workspace_bytes(self: &CustomKernel, arguments: &CustomArguments) -> usize;
        unsafe fn prepare(
            self: &CustomKernel,
            arguments: &CustomArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type PackKernel;

        fn traits(self: &PackKernel) -> Traits;
        fn workspace_bytes(self: &PackKernel, arguments: &PackArguments) -> usize;
        unsafe fn prepare(
            self: &PackKernel,
            arguments: &PackArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type AttentionKernel;

        fn traits(self: &AttentionKernel) -> Traits;
        fn workspace_bytes(self: &AttentionKernel, arguments: &AttentionArguments) -> usize;
        unsafe fn prepare(
            self: &AttentionKernel,
            arguments: &AttentionArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type GatherKernel;

        fn traits(self: &GatherKernel) -> Traits;
        fn workspace_bytes(self: &GatherKernel, arguments: &GatherArguments) -> usize;
        unsafe fn prepare(
            self: &GatherKernel,
            arguments: &GatherArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type NormKernel;

        fn traits(self: &NormKernel) -> Traits;
        fn workspace_bytes(self: &NormKernel, arguments: &NormArguments) -> usize;
        unsafe fn prepare(
            self: &NormKernel,
            arguments: &NormArguments,
            driver: &Driver,
            launch: &mut Launch,
        );

        type RoutingKernel;

        fn traits(self: &RoutingKernel) -> Traits;
        fn workspace_bytes(self: &RoutingKernel, arguments: &RoutingArguments) -> usize;
        unsafe fn prepare(
            self: &RoutingKernel,
            arguments: &RoutingArguments,
            driver: &Driver,
            launch: &mut Launch,
        );
    }
}

macro_rules! kernels {
    ($($kernel:ty: $arguments:ty),+) => {$(
        // SAFETY: a C++ `Kernel` has no fields, and its hooks keep their state in a thread-local.
        unsafe impl Sync for $kernel {}

        impl Kernel<$arguments> for $kernel {
            fn traits(&self) -> Traits {
                self.traits()
            }

            fn workspace_bytes(&self, arguments: &$arguments) -> usize {
                self.workspace_bytes(arguments)
            }

            unsafe fn prepare(&self, arguments: &$arguments, driver: &Driver, launch: &mut Launch) {
                // SAFETY: the contract is the caller's.
                unsafe { self.prepare(arguments, driver, launch) }
            }
        }
    )+};
}

kernels! {
    ProductKernel: ProductArguments,
    QuantizerKernel: QuantizerArguments,
    CustomKernel: CustomArguments,
    PackKernel: PackArguments,
    GatherKernel: GatherArguments,
    AttentionKernel: AttentionArguments,
    NormKernel: NormArguments,
    RoutingKernel: RoutingArguments
}
