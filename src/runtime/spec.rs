//! Which arguments each kind of kernel is given.

use cutlass_rs_spec::{Instantiation, KernelSpec, QuantizerSpec, SetupSpec};

use super::abi::{Arguments, ProductArguments, QuantizerArguments};

/// The description of a kernel that can be found and launched.
pub(crate) trait Spec: Instantiation {
    type Arguments: Arguments;
}

impl Spec for KernelSpec {
    type Arguments = ProductArguments;
}

impl Spec for SetupSpec {
    type Arguments = ProductArguments;
}

impl Spec for QuantizerSpec {
    type Arguments = QuantizerArguments;
}
