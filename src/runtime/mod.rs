//! From a spec to a kernel that is ready to launch.

pub(crate) mod abi;
mod built_in;
mod loaded;
mod module;
mod sources;
mod spec;

pub use built_in::built_in_kernels;
pub(crate) use loaded::{LaunchStyle, LoadedKernel};
pub(crate) use module::Code;
pub(crate) use sources::{Sources, compiler, require};
pub use sources::{precompile, ship};
pub(crate) use spec::Spec;
