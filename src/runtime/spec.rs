//! Which arguments each kind of kernel is given.

use std::fmt::Display;

use cutlass_rs_build::{Compiler, Unit};
use cutlass_rs_spec::attention::AttentionSpec;
use cutlass_rs_spec::{
    Arch, GatherSpec, Instantiation, KernelSpec, Named, NormSpec, PackSpec, QuantizerSpec,
    RoutingSpec, SetupSpec, Target,
};

use super::abi::attention::AttentionArguments;
use super::abi::layer::{NormArguments, RoutingArguments};
use super::abi::weights::{GatherArguments, PackArguments};
use super::abi::{Arguments, ProductArguments, QuantizerArguments};
use crate::ToolchainError;

/// The description of a kernel that can be found and launched. It prints as the kernel's name.
pub(crate) trait Spec: Display {
    type Arguments: Arguments;

    /// What the compiler and the cache take.
    fn instantiation(&self) -> impl Instantiation;
}

/// One type of the crate's own specs, for code that has only kernels' names.
pub(super) struct Kind {
    /// What the kernel of this name needs, if it is of this kind.
    pub instructions: fn(&str) -> Option<Arch>,
    /// Units that hold those of the kernels that are of this kind.
    pub gather: Gather,
}

type Gather = fn(&Compiler, &[&str], Target) -> Result<Vec<Unit>, ToolchainError>;

impl Kind {
    const fn of<K: Named>() -> Self {
        Self {
            instructions: |name| Some(K::named(name)?.instructions()),
            gather: |compiler, names, target| {
                let specs = Vec::from_iter(names.iter().copied().filter_map(K::named));
                compiler.gather(&specs, target)
            },
        }
    }
}

macro_rules! specs {
    ($($spec:ty: $arguments:ty),+) => {
        $(impl Spec for $spec {
            type Arguments = $arguments;

            fn instantiation(&self) -> impl Instantiation {
                *self
            }
        })+

        pub(super) const KINDS: &[Kind] = &[$(Kind::of::<$spec>()),+];
    };
}

specs! {
    KernelSpec: ProductArguments,
    SetupSpec: ProductArguments,
    QuantizerSpec: QuantizerArguments,
    PackSpec: PackArguments,
    GatherSpec: GatherArguments,
    AttentionSpec: AttentionArguments,
    NormSpec: NormArguments,
    RoutingSpec: RoutingArguments
}
