//! The kernels under test, compiled all together before the first test needs one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result};
use cutlass_rs::config::{Arch, DataType, KernelSpec, Target};
use cutlass_rs::internal::compiler;
use cutlass_rs::precompile;
use cutlass_rs_build::{Artifact, map_in_parallel};
use cutlass_rs_emulator::{Emulator, isolate};
use cutlass_rs_spec::catalogue;

use crate::backend::Backend;
use crate::{planted, samples};

/// Names a folder that `--prepare` has filled, as in a bundle.
pub const PREPARED: &str = "CUTLASS_RS_TEST_KERNELS";

pub fn built_in(arch: Arch) -> Vec<KernelSpec> {
    [DataType::Bf16, DataType::F16]
        .into_iter()
        .flat_map(|element| catalogue::built_in(arch, element))
        .collect()
}

pub fn under_test(arch: Arch) -> Vec<KernelSpec> {
    let mut kernels = built_in(arch);
    let extra: Vec<_> = samples::accepted()
        .into_iter()
        .filter(|spec| spec.arch() == arch && !kernels.contains(spec))
        .collect();
    kernels.extend(extra);
    kernels
}

/// The sample from this line of the table.
pub fn sample(line: &str) -> KernelSpec {
    let (signature, config) = samples::parse(line)[0];
    KernelSpec::new(signature, config).expect("a sample is legal")
}

pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        env::var_os(PREPARED).map(PathBuf::from).unwrap_or_else(|| {
            let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gpu-test-kernels");
            let backends: Vec<_> =
                Backend::ALL.iter().copied().filter(|backend| backend.is_available()).collect();
            eprintln!("compiling the kernels under test; the first time, this takes minutes");
            prepare(&folder, &backends).unwrap_or_else(|error| panic!("{error:#}"));
            folder
        })
    });
    &FOLDER
}

/// Gives a bundle every backend's kernels, and CUTLASS for any that it has to compile.
pub fn prepare_bundle(bundle: &Path) -> Result<()> {
    fs::create_dir(bundle.join("cutlass"))?;
    std::os::unix::fs::symlink(compiler()?.cutlass_include(), bundle.join("cutlass/include"))?;
    prepare(&bundle.join("test-kernels"), Backend::ALL)
}

fn prepare(folder: &Path, backends: &[Backend]) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    for backend in backends {
        precompile(&under_test(backend.arch()), backend.target(), folder.join("precompiled"))?;
    }
    if !backends.contains(&Backend::Sm100Emulated) {
        return Ok(());
    }

    let mut jobs = planted::sources(folder)?;
    for spec in under_test(Arch::Sm100) {
        jobs.push((folder.join("emulated"), spec, ptx(&spec)?));
    }
    let emulator = Emulator::new(compiler()?.nvcc())?;
    let lower = |(parent, spec, ptx): &(PathBuf, KernelSpec, String)| -> Result<()> {
        fs::create_dir_all(parent)?;
        let cubin = emulator.assemble(ptx).with_context(|| format!("lowering {spec}"))?;
        Ok(fs::write(parent.join(format!("{spec}.cubin")), cubin)?)
    };
    map_in_parallel(&jobs, lower).into_iter().collect()
}

/// The PTX that the real sm100 kernel was assembled from.
pub fn ptx(spec: &KernelSpec) -> Result<String> {
    let unit = compiler()?.gather(&[*spec], Target::Sm100a)?.remove(0);
    isolate(&String::from_utf8(unit.read(Artifact::Ptx)?)?, &spec.to_string())
}
