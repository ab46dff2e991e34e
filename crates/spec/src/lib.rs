//! What a kernel of `cutlass-rs` is, and which kernels can exist.
//!
//! Everything here is plain data and pure functions. The rules are `const fn`, so one copy of them
//! serves both the compiler and the running program. Use this crate through `cutlass_rs::config`.

#![forbid(unsafe_code)]

pub mod catalogue;
mod config;
mod cpp;
mod kernel;
mod name;
mod resources;
mod rules;
pub mod select;
mod signature;
mod staging;
mod target;
pub mod typed;
mod violation;

pub use config::{ClusterShape, Config, Schedule, TileShape};
pub use kernel::KernelSpec;
pub use name::ParseConfigError;
pub use resources::Resources;
pub use signature::{DataType, Order, Signature};
pub use target::{Arch, ComputeCapability, Target};
pub use violation::{Rule, Violation};
