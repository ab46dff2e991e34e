//! What can go wrong between a spec and its machine code.

use std::io;
use std::path::{Path, PathBuf};

use crate::settings;

/// A kernel could not be compiled, stored or read back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// There is no CUDA compiler.
    #[error(
        "nvcc was not found. Install CUDA 12.8 or later and set CUDA_HOME, or set {}=1 to have \
         pip install NVIDIA's compiler into the cache",
        settings::INSTALL_NVCC
    )]
    NvccMissing,

    /// The CUDA compiler is older than the target needs.
    #[error(
        "{} is from CUDA {}.{}, and these kernels need {}.{} or later. Set NVCC or CUDA_HOME to a \
         newer toolkit",
        path.display(), found.0, found.1, needed.0, needed.1
    )]
    #[non_exhaustive]
    NvccTooOld { path: PathBuf, found: (u32, u32), needed: (u32, u32) },

    /// A path has characters that nvcc would hand to a shell, or put in a search path, as they are.
    #[error("nvcc cannot work with the {found:?} in {}. Set {variable} to a path without it", path.display())]
    #[non_exhaustive]
    UnusablePath { path: PathBuf, found: &'static str, variable: &'static str },

    /// A list of GPUs has a word that names none.
    #[error("{word:?}, in {variable}, is not a compute capability such as 90, 10.0 or native")]
    #[non_exhaustive]
    BadComputeCap { variable: &'static str, word: String },

    /// Every way of downloading CUTLASS failed.
    #[error(
        "CUTLASS {} could not be fetched. Set {} to a copy of it\n{causes}",
        crate::cutlass::VERSION,
        settings::CUTLASS_DIR
    )]
    #[non_exhaustive]
    CutlassUnavailable { causes: String },

    /// A folder does not hold the right CUTLASS.
    #[error(
        "{} holds {found}, and CUTLASS {} is needed. Point CUTLASS_DIR at the folder above its \
         include/, or unset it to have the headers fetched",
        path.display(), crate::cutlass::VERSION
    )]
    #[non_exhaustive]
    WrongCutlass { path: PathBuf, found: String },

    /// Something would have to be downloaded, and the network is off limits.
    #[error("{what} is not on this machine, and offline mode forbids fetching it. Set {variable}")]
    #[non_exhaustive]
    Offline { what: &'static str, variable: &'static str },

    /// There is nowhere to keep the cache.
    #[error("this user has no home folder for the cache. Set {}", settings::CACHE)]
    NoCacheFolder,

    /// A tool could not start, or failed.
    #[error("{tool} failed:\n{output}")]
    #[non_exhaustive]
    Tool { tool: String, output: String },

    /// A kernel compiled, but without an optimization that it depends on.
    #[error("the kernel would run far slower than it should:\n{warning}")]
    #[non_exhaustive]
    Degraded { warning: String },

    /// A stored kernel is incomplete or has been altered.
    #[error("{} is damaged: {cause}. Delete its folder and precompile again", path.display())]
    #[non_exhaustive]
    Damaged { path: PathBuf, cause: String },

    /// A stored kernel's host code is for another kind of processor.
    #[error("{} was compiled on {found}, and this machine is {}. Precompile on the same kind", path.display(), std::env::consts::ARCH)]
    #[non_exhaustive]
    WrongProcessor { path: PathBuf, found: String },

    /// A stored kernel is in a format that this version does not know.
    #[error(
        "{} has format {found}, and this version of cutlass-rs reads formats up to {supported}. \
         Upgrade cutlass-rs, or precompile again",
        path.display()
    )]
    #[non_exhaustive]
    UnknownFormat { path: PathBuf, found: u32, supported: u32 },

    /// A stored kernel reads arguments that this version cannot give it.
    #[error(
        "{} holds kernels that read {found}, which this version of cutlass-rs cannot give them. \
         Upgrade cutlass-rs, or precompile again",
        path.display()
    )]
    #[non_exhaustive]
    UnknownLayout { path: PathBuf, found: String },

    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
}

/// Adds the path that an I/O error lacks.
pub trait At<T> {
    /// The outcome of using `path`.
    ///
    /// # Errors
    /// If `self` is one.
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
