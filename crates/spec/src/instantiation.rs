//! What the compiler and the cache need to know of any kernel.

use std::fmt::{self, Display};

use crate::Arch;

/// One instantiation of a C++ kernel family. It prints as the kernel's name.
pub trait Instantiation: Display + Copy + PartialEq + Sync {
    /// The arguments that the kernel reads, if it is compiled now.
    const LAYOUT: ArgumentLayout;

    /// The start of the kernel's file. Kernels with the same prelude can share a file.
    fn cpp_prelude(&self) -> String;

    /// Defines a C++ type that has the kernel's name.
    fn cpp_definition(&self) -> String;

    /// The tensor-core instructions that it needs.
    fn instructions(&self) -> Arch {
        Arch::Sm80
    }

    /// Whether compiling it takes longer than parsing its prelude.
    fn is_slow_to_compile(&self) -> bool {
        false
    }
}

/// One version of the struct that a kernel's host half reads. Manifests store its name, so a layout
/// that has been released is never changed or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArgumentLayout {
    /// The struct's name, in Rust and in C++.
    pub arguments: &'static str,
    /// Each version appends fields to the one before, so its struct serves the earlier ones too.
    pub version: u32,
}

impl ArgumentLayout {
    /// That of products, and of the setup kernels of grouped ones.
    pub const PRODUCT: Self = Self { arguments: "ProductArguments", version: 1 };
    /// That of quantizers.
    pub const QUANTIZER: Self = Self { arguments: "QuantizerArguments", version: 1 };
    /// That of a user's whole kernel.
    pub const CUSTOM: Self = Self { arguments: "CustomArguments", version: 1 };
    /// That of the kernel that packs narrow weights.
    pub const PACK: Self = Self { arguments: "PackArguments", version: 1 };
    /// That of the kernel that gathers columns for act-order.
    pub const GATHER: Self = Self { arguments: "GatherArguments", version: 1 };
    /// That of attention's kernels.
    pub const ATTENTION: Self = Self { arguments: "AttentionArguments", version: 1 };
    /// That of RMS norms.
    pub const NORM: Self = Self { arguments: "NormArguments", version: 1 };
    /// That of the kernels that route tokens to experts.
    pub const ROUTING: Self = Self { arguments: "RoutingArguments", version: 1 };

    /// The layout with this name, if it is a current one or an earlier version of one.
    pub fn named(name: &str) -> Option<Self> {
        [
            Self::PRODUCT,
            Self::QUANTIZER,
            Self::CUSTOM,
            Self::PACK,
            Self::GATHER,
            Self::ATTENTION,
            Self::NORM,
            Self::ROUTING,
        ]
        .into_iter()
        .flat_map(|current| (1..=current.version).map(move |version| Self { version, ..current }))
        .find(|layout| layout.to_string() == name)
    }

    /// Whether a kernel that was compiled for `compiled` can be given a struct of this layout.
    pub fn serves(self, compiled: Self) -> bool {
        self.arguments == compiled.arguments && self.version >= compiled.version
    }
}

impl Display for ArgumentLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.arguments, self.version)
    }
}
