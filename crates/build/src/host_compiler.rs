//! Choosing the C++ compiler that nvcc runs.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use crate::{Error, settings};

/// What `cc` answers when no variable names a compiler.
const UNNAMED: &str = "c++";

/// The compiler in `NVCC_CCBIN`, or else in `CXX` and its kin.
///
/// With neither, nvcc chooses: distributions give it a compiler that it supports, which `c++` may
/// not be.
pub(crate) fn locate() -> Result<Option<PathBuf>, Error> {
    let named = match settings::path(settings::HOST_COMPILER) {
        Some(path) => path,
        None => match from_cc()? {
            path if path == Path::new(UNNAMED) => return Ok(None),
            path => path,
        },
    };
    // nvcc runs in another folder, where a relative path would not do.
    Ok(Some(which::which(&named).unwrap_or(named)))
}

/// `cc` knows every spelling of the variable, and takes `ccache g++-13` apart.
fn from_cc() -> Result<PathBuf, Error> {
    // Outside a build script, Cargo is not there to tell `cc` these.
    let triple = format!("{ARCH}-unknown-linux-gnu");
    let mut build = cc::Build::new();
    build.cpp(true).host(&triple).target(&triple).opt_level(0).no_default_flags(true);
    build.inherit_rustflags(false).cargo_metadata(false).cargo_warnings(false);
    match build.try_get_compiler() {
        Ok(compiler) => Ok(compiler.path().to_owned()),
        Err(cause) => Err(Error::Tool { tool: "CXX".to_owned(), output: cause.to_string() }),
    }
}
