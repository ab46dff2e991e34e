//! NVIDIA's libraries, which cudarc loads at their first call. It panics if one is missing.

use anyhow::{Result, ensure};

#[derive(Clone, Copy)]
pub enum Library {
    Cublas,
    CublasLt,
}

impl Library {
    pub fn require(self) -> Result<()> {
        // SAFETY: their initializers are meant to run when they are loaded.
        let (name, file, is_present) = unsafe {
            match self {
                Self::Cublas => ("cuBLAS", "libcublas.so", cudarc::cublas::sys::is_culib_present()),
                Self::CublasLt => {
                    ("cuBLASLt", "libcublasLt.so", cudarc::cublaslt::sys::is_culib_present())
                }
            }
        };
        ensure!(is_present, "{file} was not found; install {name}, or add it to LD_LIBRARY_PATH");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{UnwindSafe, catch_unwind};

    use super::*;
    use crate::nvrtc;

    /// `outcome` must name `file` if a call into the library would panic, and succeed if it would not.
    fn assert_guards<T, U>(outcome: Result<T>, file: &str, call: impl Fn() -> U + UnwindSafe) {
        match catch_unwind(call) {
            Ok(_) => assert_eq!(outcome.err().map(|error| error.to_string()), None),
            Err(_) => assert!(outcome.is_err_and(|error| error.to_string().starts_with(file))),
        }
    }

    #[test]
    fn a_missing_library_is_named() {
        use cudarc::{cublas, cublaslt};

        // SAFETY: each only loads its library.
        unsafe {
            assert_guards(Library::Cublas.require(), "libcublas.so", || cublas::sys::culib());
            assert_guards(Library::CublasLt.require(), "libcublasLt.so", || cublaslt::sys::culib());
            let compiled = nvrtc::compile("__global__ void kernel() {}", "sm_90");
            assert_guards(compiled, "libnvrtc.so", || cudarc::nvrtc::sys::culib());
        }
    }
}
