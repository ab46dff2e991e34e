//! Why a tuning was refused.

use std::io;
use std::path::PathBuf;

use cutlass_rs_spec::select::Shape;

/// A tuning could not be saved, read or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum TuningError {
    /// The file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },

    /// The file is not a whole tuning.
    #[error("{} is not a tuning file, or is damaged: {cause}", path.display())]
    #[non_exhaustive]
    Damaged { path: PathBuf, cause: String },

    /// The file was written by a later version.
    #[error("{} has format {found}, and this version of cutlass-rs reads up to format {supported}", path.display())]
    #[non_exhaustive]
    UnknownFormat { path: PathBuf, found: u64, supported: u32 },

    /// The timings are of another model of GPU.
    #[error("the tuning is for {tuned_on}, and this device is {this}; tune again")]
    #[non_exhaustive]
    ForeignDevice { tuned_on: String, this: String },

    /// The timings are of another type of `Gemm`, or lack its fixed configuration.
    #[error("the tuning is for another type of Gemm, and has no kernel like {kernel}; tune again")]
    #[non_exhaustive]
    ForeignKernels { kernel: String },

    /// A plan is one that its kernel cannot run.
    #[error("the tuning's plan for {shape} has {cause}")]
    #[non_exhaustive]
    BadPlan { shape: Shape, cause: String },
}
