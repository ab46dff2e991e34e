//! The environment variables that steer the toolchain.

use std::env;
use std::path::{self, PathBuf};

use crate::error::{At, Error};

/// The folder of the per-user cache.
pub const CACHE: &str = "CUTLASS_RS_CACHE";
/// Allows installing nvcc with pip when there is none.
pub const INSTALL_NVCC: &str = "CUTLASS_RS_INSTALL_NVCC";
/// Either of these forbids downloads.
pub const OFFLINE: [&str; 2] = ["CUTLASS_RS_OFFLINE", "CARGO_NET_OFFLINE"];
/// A CUTLASS checkout.
pub const CUTLASS_DIR: &str = "CUTLASS_DIR";
/// The CUDA compiler.
pub const NVCC: &str = "NVCC";
/// The C++ compiler for nvcc alone. It comes before `CXX`.
pub const HOST_COMPILER: &str = "NVCC_CCBIN";
/// The GPUs to build kernels in for. candle reads the second too, and allows only one number there.
pub const COMPUTE_CAP: [&str; 2] = ["CUTLASS_RS_COMPUTE_CAP", "CUDA_COMPUTE_CAP"];
/// The names under which a CUDA toolkit's folder is commonly given.
pub const TOOLKIT: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR"];

/// Every variable above.
pub fn all() -> impl Iterator<Item = &'static str> {
    let single = [CACHE, INSTALL_NVCC, CUTLASS_DIR, NVCC, HOST_COMPILER];
    single.into_iter().chain(OFFLINE).chain(COMPUTE_CAP).chain(TOOLKIT)
}

/// Whether `variable` is set to anything but an empty string, `0`, `false`, `no` or `off`.
pub fn is_on(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| {
        !matches!(value.trim().to_ascii_lowercase().as_str(), "" | "0" | "false" | "no" | "off")
    })
}

/// The path in `variable`, unless it is unset or empty.
pub fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(crate) fn cache_folder() -> Result<PathBuf, Error> {
    let default = || Some(dirs::cache_dir()?.join("cutlass-rs"));
    let folder = path(CACHE).or_else(default).ok_or(Error::NoCacheFolder)?;
    path::absolute(&folder).at(&folder)
}

pub(crate) fn is_offline() -> bool {
    OFFLINE.into_iter().any(is_on)
}

/// Fails if `what` may not be downloaded. `variable` is the way to supply it by hand.
pub(crate) fn require_network(what: &'static str, variable: &'static str) -> Result<(), Error> {
    if is_offline() { Err(Error::Offline { what, variable }) } else { Ok(()) }
}

/// What to do about a part of the toolchain that is not on this machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfMissing {
    /// Install it, if the variables allow that.
    Install,
    Fail,
}
