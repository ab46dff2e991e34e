//! What the compiler and the cache need to know of any kernel.

use std::fmt::Display;

/// One instantiation of a C++ kernel family. It prints as the kernel's name.
pub trait Instantiation: Display + Copy + PartialEq + Sync {
    /// The start of the kernel's file. Kernels with the same prelude can share a file.
    fn cpp_prelude(&self) -> String;

    /// Defines a C++ type that has the kernel's name.
    fn cpp_definition(&self) -> String;
}
