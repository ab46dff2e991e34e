//! Compiling at run time, into the cache or into a folder to ship.

use std::fs;
use std::path::Path;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use cutlass_rs_build::{At, Compiler, Header, digest};
use cutlass_rs_spec::{Arch, DataType, Instantiation, KernelSpec, SetupSpec, Target};

use crate::{Error, Result, ToolchainError};

/// The crate's C++, embedded so that a program can compile kernels wherever it is installed.
const HEADERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// Tells kernels precompiled by this version of the crate from those of another.
pub(super) static REVISION: LazyLock<String> =
    LazyLock::new(|| digest(HEADERS.iter().map(|(_, text)| text)));

static COMPILER: OnceLock<Compiler> = OnceLock::new();

/// The compiler. nvcc and CUTLASS are installed if they are missing and that is allowed.
pub(crate) fn compiler() -> Result<&'static Compiler, ToolchainError> {
    shared(Compiler::new)
}

/// The compiler, if all of it is on this machine already.
pub(super) fn installed_compiler() -> Option<&'static Compiler> {
    shared(Compiler::installed).ok()
}

fn shared(
    open: fn(Vec<Header>, &Path) -> Result<Compiler, ToolchainError>,
) -> Result<&'static Compiler, ToolchainError> {
    // Threads that start together would each hash all of CUTLASS.
    static OPENING: Mutex<()> = Mutex::new(());
    let _turn = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(compiler) = COMPILER.get() {
        return Ok(compiler);
    }
    let headers =
        HEADERS.iter().map(|&(path, text)| Header { path: path.into(), text: text.into() });
    let bundled = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/third_party/cutlass"));
    let compiler = open(headers.collect(), bundled)?;
    Ok(COMPILER.get_or_init(|| compiler))
}

/// Compiles `kernels` for `target` into `folder`, for a program that ships without nvcc. It needs
/// no GPU, and adds to what the folder already holds.
///
/// [`Builder::kernels`](crate::Builder::kernels) says which kernels a `Gemm` needs, and
/// [`Builder::precompiled`](crate::Builder::precompiled) reads the folder.
///
/// # Errors
/// If a kernel is for another architecture or of a type that the target lacks, the toolchain cannot be
/// had, or the folder cannot be written.
pub fn precompile(kernels: &[KernelSpec], target: Target, folder: impl AsRef<Path>) -> Result<()> {
    require(target, kernels.iter().map(KernelSpec::arch))?;
    for spec in kernels {
        require_portable_input(target, spec.signature().a, &target.to_string())?;
    }
    require_clusters(target, kernels, &target.to_string())?;
    ship(kernels, target, folder.as_ref())?;
    let grouped = kernels.iter().filter(|spec| spec.signature().grouped);
    ship(&Vec::from_iter(grouped.map(SetupSpec::of)), target, folder.as_ref())
}

/// Refuses the first of `arches` that `target` does not run.
pub(crate) fn require(target: Target, arches: impl IntoIterator<Item = Arch>) -> Result<()> {
    let Some(arch) = arches.into_iter().find(|&arch| !target.runs(arch)) else { return Ok(()) };
    let (device, capability) = (target.to_string(), target.compute_capability());
    Err(Error::WrongArchitecture { arch, device, capability })
}

/// Refuses a type that `mma.sync` lacks on `target`. `device` names what runs it.
pub(crate) fn require_portable_input(target: Target, input: DataType, device: &str) -> Result<()> {
    if target.abilities().multiplies(Arch::Sm80, input) {
        return Ok(());
    }
    let cause = format!("its tensor cores have no {input}");
    Err(Error::UnsupportedTypes { device: device.to_owned(), cause })
}

/// Refuses an sm80 kernel that splits K within a cluster, if `target` has none or lacks its shared memory.
pub(crate) fn require_clusters(target: Target, kernels: &[KernelSpec], device: &str) -> Result<()> {
    let (abilities, device) = (target.abilities(), device.to_owned());
    let is_lacking =
        |spec: &&KernelSpec| spec.config().clustered_splits && !abilities.has_all_for(spec);
    let Some(spec) = kernels.iter().find(is_lacking) else { return Ok(()) };
    Err(if abilities.has_clusters {
        let (shared_bytes, limit) = (spec.resources().shared_bytes, abilities.shared_bytes);
        Error::SharedMemoryTooLarge { device, shared_bytes, limit }
    } else {
        let cause = format!("it has no clusters, which {} needs", spec.config());
        Error::UnsupportedTypes { device, cause }
    })
}

/// [`precompile`] for any kind of kernel, and with no check of its architecture.
///
/// # Errors
/// If the toolchain cannot be had, or the folder cannot be written.
pub fn ship(kernels: &[impl Instantiation], target: Target, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).at(folder)?;
    for unit in compiler()?.gather(kernels, target)? {
        unit.ship(folder, &REVISION)?;
    }
    Ok(())
}
