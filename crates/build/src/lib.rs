//! Turns kernel specs into machine code, for `cutlass-rs`'s build script and for its run time.
//!
//! This crate is an implementation detail of `cutlass-rs`. Only [`Error`] is stable.

#![forbid(unsafe_code)]

mod compiler;
mod cutlass;
mod digest;
mod error;
mod generate;
mod nvcc;
mod parallel;
mod process;
mod publish;
pub mod settings;
mod unit;

pub use compiler::{Compiler, Header};
pub use digest::digest;
pub use error::{At, Error};
pub use nvcc::Nvcc;
pub use parallel::map_in_parallel;
pub use process::run;
pub use unit::{Artifact, Unit};
