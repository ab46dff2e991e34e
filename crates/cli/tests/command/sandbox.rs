//! A folder with its own toolchain and cache, in which the command runs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use cutlass_rs::config::Target;
use cutlass_rs_build::{Shipped, settings};
use tempfile::TempDir;

const NVCC: &str = r#"#!/bin/sh
[ "$1" = --version ] && echo 'Cuda compilation tools, release 13.2, V13.2.86'
while [ $# -gt 0 ]; do [ "$1" = -o ] && : >"$2"; shift; done
exit 0
"#;

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::Builder::new().prefix("it's, here ").tempdir().unwrap());
        let version = "#define CUTLASS_MAJOR 4\n#define CUTLASS_MINOR 3\n#define CUTLASS_PATCH 5\n";
        sandbox.write("cutlass/include/cutlass/version.h", version);
        sandbox.write("cutlass/include/cute/layout.hpp", "");
        // A child writes it, as a file that any thread's fork holds open cannot be run.
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$0" >nvcc"#, NVCC]).current_dir(&sandbox.0);
        assert!(write.status().unwrap().success());
        fs::set_permissions(sandbox.path("nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cutlass-rs"));
        command.args(arguments.split_whitespace()).current_dir(&self.0).env_clear();
        command.env(settings::NVCC, self.path("nvcc")).env(settings::CUTLASS_DIR, "cutlass");
        command.env(settings::CACHE, "cache").env("CUDA_VISIBLE_DEVICES", "").output().unwrap()
    }

    /// What a run that succeeds prints.
    #[track_caller]
    pub fn output(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.run(arguments);
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// The run must fail with one line, which has `cause`.
    #[track_caller]
    pub fn assert_refused(&self, arguments: &str, cause: &str) {
        let Output { status, stderr, .. } = self.run(arguments);
        let message = String::from_utf8(stderr).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {message}");
        let is_plain = message.starts_with("error: ") && message.lines().count() == 1;
        assert!(is_plain && message.contains(cause), "{message}");
    }

    /// The kernels for `target` in a precompiled folder.
    pub fn shipped(&self, folder: &str, target: Target) -> BTreeSet<String> {
        let units = Shipped::list(&self.path(folder)).unwrap();
        assert!(units.iter().all(|unit| unit.open().is_ok()));
        units.iter().flat_map(|unit| unit.kernels(target)).cloned().collect()
    }
}
