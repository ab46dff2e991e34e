//! Which nvcc and which GPUs the environment names.

use std::path::Path;

use cutlass_rs_build::{Error, Nvcc, compute_capabilities};

use crate::sandbox::{compiler, sandboxed, write_nvcc, write_script};

const EARLIER_INSTALL: &str = "cache/nvcc-13.0.88/nvidia/cu13/bin/nvcc";

/// A pip that installs a fake nvcc of the version that it is asked for.
const PIP: &str = r#"
    while [ "$1" != --target ]; do shift; done
    /bin/mkdir -p "$2/nvidia/cu13/bin"
    printf '#!/bin/sh\necho ", V%s"\n' "${3#*==}" > "$2/nvidia/cu13/bin/nvcc"
    /bin/chmod +x "$2/nvidia/cu13/bin/nvcc""#;

/// As [`sandboxed`], with no nvcc. A toolkit in the usual place cannot be hidden, and is then used.
fn without_nvcc(variables: &[(&str, &str)], test: impl FnOnce()) {
    if Path::new("/usr/local/cuda/bin/nvcc").exists() {
        return eprintln!("skipped, as /usr/local/cuda would be found first");
    }
    sandboxed(&[&[("NVCC", ""), ("PATH", "{root}/bin")], variables].concat(), || {
        write_script("bin/python3", PIP);
        test();
    });
}

#[test]
fn the_pinned_nvcc_replaces_an_earlier_install() {
    without_nvcc(&[("CUTLASS_RS_INSTALL_NVCC", "1")], || {
        write_nvcc(EARLIER_INSTALL, "13.0.88");
        write_nvcc("bin/nvcc", "11.8.89");
        assert_eq!(Nvcc::locate().unwrap().version(), "13.2.86");
    });
}

#[test]
fn an_earlier_install_serves_if_none_may_be_made() {
    without_nvcc(&[("CUTLASS_RS_INSTALL_NVCC", "1"), ("CUTLASS_RS_OFFLINE", "1")], || {
        write_nvcc(EARLIER_INSTALL, "13.0.88");
        assert_eq!(Nvcc::locate().unwrap().version(), "13.0.88");
        write_nvcc("cache/nvcc-13.2.86/nvidia/cu13/bin/nvcc", "13.2.86");
        assert_eq!(Nvcc::locate().unwrap().version(), "13.2.86");
    });
}

fn assert_refused(error: Error, parts: [&str; 2]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn nvcc_is_not_installed_where_it_could_not_run() {
    without_nvcc(&[("CUTLASS_RS_INSTALL_NVCC", "1"), ("CUTLASS_RS_CACHE", "a:b")], || {
        assert_refused(Nvcc::locate().unwrap_err(), ["/a:b/", "Set CUTLASS_RS_CACHE"]);
        assert!(!Path::new("a:b").exists());
    });
}

#[test]
fn a_toolkit_path_that_nvcc_would_mangle_is_named() {
    sandboxed(&[("NVCC", "a$b/nvcc")], || {
        write_nvcc("a$b/nvcc", "13.2.86");
        assert_refused(Nvcc::locate().unwrap_err(), ["/a$b/nvcc", "Set NVCC"]);
    });
}

#[test]
fn a_cache_path_that_a_shell_would_run_is_named() {
    sandboxed(&[("CUTLASS_RS_CACHE", "a`b")], || {
        assert_refused(compiler().unwrap_err(), ["/a`b", "Set CUTLASS_RS_CACHE"]);
    });
}

#[test]
fn nvccs_own_variable_comes_before_cxx() {
    sandboxed(&[("NVCC_CCBIN", "/for/nvcc"), ("CXX", "g++")], || {
        let command = Nvcc::locate().unwrap().command();
        assert_eq!(Vec::from_iter(command.get_args()), ["--compiler-bindir", "/for/nvcc"]);
    });
}

#[test]
fn nvcc_chooses_the_host_compiler_if_nothing_names_one() {
    sandboxed(&[("CXX", "")], || assert_eq!(Nvcc::locate().unwrap().command().get_args().len(), 0));
}

#[test]
fn native_asks_the_driver() {
    sandboxed(&[("CUTLASS_RS_COMPUTE_CAP", " "), ("CUDA_COMPUTE_CAP", "native;12")], || {
        write_script("bin/nvidia-smi", "echo 9.0; echo '[N/A]'");
        let capabilities = compute_capabilities().unwrap();
        assert_eq!(Vec::from_iter(capabilities.iter().map(ToString::to_string)), ["9.0", "12.0"]);
    });
}
