//! Which arguments each kind of kernel is given.

use std::fmt::Display;

use cutlass_rs_spec::attention::AttentionSpec;
use cutlass_rs_spec::{GatherSpec, Instantiation, KernelSpec, PackSpec, QuantizerSpec, SetupSpec};

use super::abi::attention::AttentionArguments;
use super::abi::weights::{GatherArguments, PackArguments};
use super::abi::{Arguments, ProductArguments, QuantizerArguments};

/// The description of a kernel that can be found and launched. It prints as the kernel's name.
pub(crate) trait Spec: Display {
    type Arguments: Arguments;

    /// What the compiler and the cache take.
    fn instantiation(&self) -> impl Instantiation;
}

macro_rules! specs {
    ($($spec:ty: $arguments:ty),+) => {$(
        impl Spec for $spec {
            type Arguments = $arguments;

            fn instantiation(&self) -> impl Instantiation {
                *self
            }
        }
    )+};
}

specs! {
    KernelSpec: ProductArguments,
    SetupSpec: ProductArguments,
    QuantizerSpec: QuantizerArguments,
    PackSpec: PackArguments,
    GatherSpec: GatherArguments,
    AttentionSpec: AttentionArguments
}
