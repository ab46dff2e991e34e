//! What a kernel of `cutlass-rs` is, and which kernels can exist.
//!
//! Everything here is plain data and pure functions. The rules are `const fn`, so one copy of them
//! serves both the compiler and the running program. Use this crate through `cutlass_rs::config`.

#![forbid(unsafe_code)]

// These come first, as they define macros.
#[macro_use]
mod fitted;
#[macro_use]
mod rules;
#[macro_use]
mod family;

#[doc(hidden)]
pub mod attention;
pub mod catalogue;
mod config;
mod cpp;
mod data_type;
mod gpu;
mod instantiation;
mod kernel;
mod layouts;
mod name;
mod named;
mod norm;
#[doc(hidden)]
pub mod packing;
mod plain_kernel;
mod quantizer;
mod resources;
mod routing;
mod scheme;
pub mod select;
mod setup;
mod shared_memory;
mod signature;
mod staging;
mod target;
pub mod typed;
mod violation;

pub use config::{ClusterShape, Config, Schedule, TileShape};
pub use data_type::DataType;
#[doc(hidden)]
pub use family::Features;
pub use gpu::Gpu;
#[doc(hidden)]
pub use instantiation::{ArgumentLayout, Instantiation};
pub use kernel::KernelSpec;
pub use layouts::SharedLayouts;
pub use name::ParseConfigError;
#[doc(hidden)]
pub use named::Named;
#[doc(hidden)]
pub use norm::NormSpec;
pub use packing::{ParseFormatError, WeightFormat};
#[doc(hidden)]
pub use plain_kernel::{GatherSpec, PackSpec};
#[doc(hidden)]
pub use quantizer::{Pass, QuantizerSpec};
pub use resources::Resources;
#[doc(hidden)]
pub use routing::{RoutingSpec, RoutingStep};
#[doc(hidden)]
pub use scheme::Scheme;
#[doc(hidden)]
pub use setup::SetupSpec;
pub use signature::{Order, Scaling, Signature};
#[doc(hidden)]
pub use target::Abilities;
pub use target::{Arch, ComputeCapability, Target};
pub use violation::{Rule, Violation};
