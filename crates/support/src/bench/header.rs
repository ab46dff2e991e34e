//! What every report begins with.

use std::{env, fmt};

use anyhow::Result;
use cudarc::driver::sys;
use serde::Serialize;

use super::harness::Harness;
use super::method::Method;

/// The version of the JSON layout.
const FORMAT: u32 = 4;

#[derive(Serialize)]
pub struct Header {
    format: u32,
    /// As `--mode` names it. The rest of the JSON depends on it.
    mode: &'static str,
    /// The command line, which has the set and any seed.
    arguments: Vec<String>,
    pub gpu: String,
    cuda_driver: i32,
    cublaslt: usize,
    pub dtype: String,
    #[serde(flatten)]
    pub method: Method,
}

impl Harness {
    pub fn header(&self, mode: &'static str, dtype: String) -> Result<Header> {
        let mut cuda_driver = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut cuda_driver) }.result()?;
        Ok(Header {
            format: FORMAT,
            mode,
            arguments: env::args_os().skip(1).map(|word| word.display().to_string()).collect(),
            gpu: self.context().name()?,
            cuda_driver,
            cublaslt: self.library.version(),
            dtype,
            method: self.method,
        })
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gpu, cuda_driver, cublaslt, dtype, method, .. } = self;
        let launch = if method.dependent_launch { "on" } else { "off" };
        writeln!(
            f,
            "{gpu}, driver {cuda_driver}, cuBLASLt {cublaslt}, {dtype}, dependent launch {launch}"
        )?;
        write_stand_in(f, method.stand_in)?;
        if method.ordinary_kernel {
            writeln!(f, "An ordinary kernel comes before each call, and counts in its time.")?;
        }
        if method.effort.is_quick {
            writeln!(f, "A quick run, with fewer and shorter replays: not for publishing.")?;
        }
        Ok(())
    }
}

/// Warns that the figures are a stand-in's, if there is a target.
pub fn write_stand_in(
    f: &mut fmt::Formatter<'_>,
    target: Option<impl fmt::Display>,
) -> fmt::Result {
    let Some(target) = target else { return Ok(()) };
    writeln!(
        f,
        "A stand-in for {target}: its kernels, timed on this GPU and not on one of its own."
    )
}
