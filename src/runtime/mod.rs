//! What every operation stands on: the device, and finding, loading, checking and launching kernels.

pub(crate) mod abi;
mod builder;
mod built_in;
pub(crate) mod checks;
mod device;
mod finder;
mod list;
mod loaded;
mod module;
mod placed;
mod queue;
mod report;
mod scratch;
mod spec;
mod stand_in;
mod toolchain;
mod values;

pub(crate) use builder::Options;
pub use builder::{Automatic, Builder};
pub use built_in::built_in_kernels;
pub(crate) use device::{Device, in_context};
pub use device::{gpu_count, target_of};
pub(crate) use finder::{Finder, Sources};
pub use list::KernelList;
pub(crate) use loaded::{LaunchStyle, LoadedKernel};
pub(crate) use module::Code;
pub(crate) use placed::{Placed, Workspace};
pub(crate) use queue::Queue;
pub use report::OffsetReport;
pub(crate) use spec::Spec;
pub use stand_in::StandIn;
pub(crate) use toolchain::{compiler, require, require_clusters, require_portable_input};
pub use toolchain::{precompile, ship};
pub(crate) use values::{Value, Values};
