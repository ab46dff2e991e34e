//! A process and a folder for each test, since the toolchain reads the environment.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use cutlass_rs_build::{Compiler, Error, Header, Nvcc, settings};

const IS_CHILD: &str = "CUTLASS_RS_TEST_SANDBOX";

pub const VERSION_HEADER: &str =
    "#define CUTLASS_MAJOR 4\n#define CUTLASS_MINOR 3\n#define CUTLASS_PATCH 5\n";

/// Runs `test` in a new process, in an empty folder whose `bin` comes first on `PATH`.
///
/// It has the real nvcc, and an empty `cache` and `cutlass`, unless `variables` say otherwise.
/// `{root}` in a value stands for the folder.
pub fn sandboxed(variables: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os(IS_CHILD).is_some() {
        write_cutlass("cutlass");
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).current_dir(root).env(IS_CHILD, "1");
    for variable in settings::all() {
        child.env_remove(variable);
    }
    child.env("PATH", format!("{root}/bin:{}", env::var("PATH").unwrap()));
    child.env(settings::NVCC, Nvcc::locate().unwrap().command().get_program());
    child.env(settings::CACHE, "cache").env(settings::CUTLASS_DIR, "cutlass");
    child.envs(variables.iter().map(|(name, value)| (name, value.replace("{root}", root))));
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("test result: ok. 1 passed"), "{report}");
}

pub fn write(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn write_script(path: &str, body: &str) {
    write(path, &format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// An nvcc that only knows its version.
pub fn write_nvcc(path: &str, version: &str) {
    write_script(path, &format!("echo 'Cuda compilation tools, release {version}, V{version}'"));
}

/// The least that passes for CUTLASS.
pub fn write_cutlass(folder: &str) {
    write(format!("{folder}/include/cutlass/version.h"), VERSION_HEADER);
    write(format!("{folder}/include/cute/layout.hpp"), "");
}

/// A compiler whose headers are the least that a unit needs.
pub fn compiler() -> Result<Compiler, Error> {
    let device = "#define CUTLASS_RS_ENTRY(name, Family) \
                  extern \"C\" __global__ void name(int* out) { *out = Family::kValue; }\n";
    let host = "extern \"C\" {
        static void** __cudaRegisterFatBinary(void*) { return nullptr; }
        static void __cudaRegisterFatBinaryEnd(void**) {}
        static void __cudaUnregisterFatBinary(void**) {}
        static char __cudaInitModule(void**) { return 0; }
        }
        namespace cutlass_rs {
        struct CustomArguments;
        template <class...> const void* host_kernel(std::size_t) { return nullptr; }
        }\n";
    let headers = [("device_unit", device), ("host_unit", host)].map(|(name, text)| Header {
        path: format!("cutlass_rs/common/{name}.h"),
        text: text.to_owned(),
    });
    Compiler::new(headers.into(), Path::new("no-bundled-copy"))
}
