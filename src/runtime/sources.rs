//! Where kernels come from: a precompiled folder, the program itself, or the cache and nvcc.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use cutlass_rs_build::{At, Compiler, Header, Unit, digest, settings};
use cutlass_rs_spec::{Arch, Instantiation, KernelSpec, SetupSpec, Target};

use super::module::Code;
use super::{Spec, built_in};
use crate::{Error, Result, ToolchainError};

const PRECOMPILED: &str = "CUTLASS_RS_KERNELS";
const NO_COMPILE: &str = "CUTLASS_RS_NO_COMPILE";

/// The crate's C++, embedded so that a program can compile kernels wherever it is installed.
const HEADERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// Tells kernels precompiled by this version of the crate from those of another.
static REVISION: LazyLock<String> = LazyLock::new(|| digest(HEADERS.iter().map(|(_, text)| text)));

/// A builder's choices of where to look. The environment adds to them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    pub precompiled: Vec<PathBuf>,
    pub forbid_compiling: bool,
}

impl Sources {
    /// The code of each spec, in order. Those that need compiling are compiled together.
    pub fn find<S: Spec>(&self, specs: &[S], target: Target) -> Result<Vec<Code<S::Arguments>>> {
        let ready = |spec| match self.find_precompiled(spec, target)? {
            Some(unit) => Code::from_unit(&unit, spec),
            None => Ok(built_in::find(spec, target)),
        };
        let found: Vec<Option<_>> = specs.iter().map(ready).collect::<Result<_>>()?;
        let missing: Vec<_> = specs
            .iter()
            .zip(&found)
            .filter(|(_, code)| code.is_none())
            .map(|(spec, _)| *spec)
            .collect();
        let units = match missing.first() {
            None => Vec::new(),
            Some(spec) if self.forbid_compiling || settings::is_on(NO_COMPILE) => {
                return Err(self.unavailable(spec, target, "compiling is forbidden"));
            }
            Some(spec) => compiler()
                .map_err(|cause| self.unavailable(spec, target, &cause.to_string()))?
                .gather(&missing, target)?,
        };
        let compiled = |spec| {
            let code = units.iter().find_map(|unit| Code::from_unit(unit, spec).transpose());
            code.unwrap_or_else(|| {
                Err(self.unavailable(spec, target, "the cache changed while it was being read"))
            })
        };
        specs
            .iter()
            .zip(found)
            .map(|(spec, code)| code.map_or_else(|| compiled(spec), Ok))
            .collect()
    }

    fn unavailable(&self, spec: &impl Spec, target: Target, reason: &str) -> Error {
        let exists_for = |&other: &Target| {
            built_in::find(spec, other).is_some()
                || matches!(self.find_precompiled(spec, other), Ok(Some(_)))
        };
        let built_for = Target::ALL.iter().copied().filter(exists_for).collect();
        Error::KernelUnavailable {
            kernel: spec.to_string(),
            target,
            built_for,
            reason: reason.to_owned(),
        }
    }

    fn find_precompiled(&self, spec: &impl Instantiation, target: Target) -> Result<Option<Unit>> {
        let listed = env::var_os(PRECOMPILED).unwrap_or_default();
        let from_environment =
            env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        let mut folders = self.precompiled.iter().cloned().chain(from_environment);
        Ok(folders
            .find_map(|folder| Unit::find_precompiled(&folder, spec, target, &REVISION).transpose())
            .transpose()?)
    }
}

pub(crate) fn compiler() -> Result<&'static Compiler, ToolchainError> {
    static COMPILER: OnceLock<Compiler> = OnceLock::new();
    if let Some(compiler) = COMPILER.get() {
        return Ok(compiler);
    }
    let headers =
        HEADERS.iter().map(|&(path, text)| Header { path: path.into(), text: text.into() });
    let bundled = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/third_party/cutlass"));
    let compiler = Compiler::new(headers.collect(), bundled)?;
    Ok(COMPILER.get_or_init(|| compiler))
}

/// Compiles `kernels` for `target` into `folder`, for a program that ships without nvcc. It needs
/// no GPU, and adds to what the folder already holds.
///
/// [`Builder::kernels`](crate::Builder::kernels) says which kernels a `Gemm` needs, and
/// [`Builder::precompiled`](crate::Builder::precompiled) reads the folder.
///
/// # Errors
/// If a kernel is for another architecture, the toolchain cannot be had, or the folder cannot be
/// written.
pub fn precompile(kernels: &[KernelSpec], target: Target, folder: impl AsRef<Path>) -> Result<()> {
    require(target, kernels.iter().map(KernelSpec::arch))?;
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
