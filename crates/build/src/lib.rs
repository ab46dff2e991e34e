//! Turns kernel specs into machine code, for `cutlass-rs`'s build script and for its run time.
//!
//! This crate is an implementation detail of `cutlass-rs`. Only [`Error`] is stable.

#![forbid(unsafe_code)]

mod build_folder;
mod cache;
mod claims;
mod compiler;
mod compute_cap;
mod cutlass;
mod digest;
mod error;
mod files;
mod generate;
mod host_compiler;
mod includes;
mod nvcc;
mod parallel;
mod process;
mod publish;
pub mod settings;
mod unit;

pub use cache::{Cache, Usage};
pub use compiler::{Compiler, Header};
pub use compute_cap::{compute_capabilities, compute_capability};
pub use digest::digest;
pub use error::{At, Error};
pub use nvcc::Nvcc;
pub use parallel::map_in_parallel;
pub use process::run;
pub use unit::{Artifact, Shipped, Unit};
