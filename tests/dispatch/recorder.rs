//! Puts `driver.cc` in the real driver's place.

use std::ffi::{CStr, c_char};
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, fs};

use cudarc::driver::CudaContext;
use cutlass_rs::internal::compiler;
use cutlass_rs::{Element, RawBuffer, Result};
use libloading::Library;

/// Names the compiled driver, for a child process that has no compiler.
pub const COMPILED: &str = "CUTLASS_RS_TEST_DRIVER";

pub static PATH: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os(COMPILED).map_or_else(compile, PathBuf::from));

// SAFETY: the library has no initializers. cudarc later asks for "libcuda.so", and the loader answers
// with this one because of its soname.
static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new(&*PATH) }.unwrap());

fn compile() -> PathBuf {
    let soname = "-Xlinker=-soname=libcuda.so";
    shared_object("recording-driver.so", include_str!("driver.cc"), |nvcc| nvcc.arg(soname))
}

/// Compiles host code into the tests' temporary folder.
pub fn shared_object(
    name: &str,
    source: &str,
    link: impl FnOnce(&mut Command) -> &mut Command,
) -> PathBuf {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("source.cc"), source).unwrap();
    let mut nvcc = compiler().unwrap().nvcc().command();
    nvcc.args(["-std=c++17", "--shared", "--cudart=none", "--cudadevrt=none", "--no-device-link"]);
    nvcc.args(["-Xcompiler=-fPIC", "source.cc", "-o", name]);
    cutlass_rs_build::run(link(&mut nvcc).current_dir(&folder)).unwrap();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::rename(folder.path().join(name), &path).unwrap();
    path
}

/// A context on a device of this compute capability, such as 100.
pub fn context(capability: usize) -> Arc<CudaContext> {
    LazyLock::force(&DRIVER);
    CudaContext::new(capability).unwrap()
}

/// What this thread has asked of the driver since it last looked.
pub fn journal() -> Vec<String> {
    // SAFETY: the function has this type, and its string lives until this thread calls it again.
    let text = unsafe {
        CStr::from_ptr(DRIVER
            .get::<unsafe extern "C" fn() -> *const c_char>("take_journal")
            .unwrap()())
    };
    text.to_str().unwrap().lines().map(str::to_owned).collect()
}

/// A buffer that is as long as any test needs.
pub fn buffer<T: Element>(context: &Arc<CudaContext>, address: u64) -> RawBuffer<T> {
    vector(context, address, 1 << 44)
}

pub fn vector<T: Element>(context: &Arc<CudaContext>, address: u64, len: usize) -> RawBuffer<T> {
    // SAFETY: this driver runs no kernel, so nothing touches the memory.
    unsafe { RawBuffer::new(context, address, len) }
}

/// Asserts too that nothing has been enqueued since the journal was last read.
#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T>, message: &str) {
    assert_eq!(outcome.unwrap_err().to_string(), message);
    let enqueued =
        journal().into_iter().find(|line| line.starts_with("launch") || line.starts_with("clear"));
    assert_eq!(enqueued, None);
}
