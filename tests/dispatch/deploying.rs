//! Kernels compiled ahead of time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cutlass_rs::config::{Cluster, OneSm, Sm100, StreamK, Target, Tile};
use cutlass_rs::half::bf16;
use cutlass_rs::{Builder, Error, Gemm, LinearLayouts, MatMut, MatRef, ToolchainError, WithSource};
use tempfile::TempDir;

use crate::recorder::{self, buffer, context, journal};

type NotBuiltIn = StreamK<Sm100<OneSm, Tile<128, 64, 64>, Cluster<1, 1>>>;

fn builder() -> Builder<Gemm<bf16, bf16, LinearLayouts, WithSource>, NotBuiltIn> {
    Gemm::builder::<bf16>().with_source().config()
}

/// A folder with an awkward name, and the unit inside it.
fn precompiled() -> (TempDir, PathBuf) {
    let folder = tempfile::Builder::new().prefix("it's $HOME, ").tempdir().unwrap();
    builder().precompile(Target::Sm100a, &folder).unwrap();
    let mut entries = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    (folder, entries.find(|path| path.is_dir()).unwrap())
}

fn build_from(folder: &Path) -> Result<(), Error> {
    builder().precompiled(folder).forbid_compiling().build(&context(100)).map(drop)
}

/// Runs this same test again, where there is no nvcc, no CUTLASS and no cache.
#[test]
fn a_program_runs_with_no_toolchain() {
    if env::var_os(recorder::COMPILED).is_some() {
        let context = context(100);
        let gemm = builder().build(&context).unwrap_or_else(|error| panic!("{error}"));
        let (input, mut output) = (buffer(&context, 1 << 20), buffer(&context, 1 << 30));
        let x = MatRef::row_major(&input, 64, 64).unwrap();
        gemm.matmul(x, x.t(), MatMut::row_major(&mut output, 64, 64).unwrap())
            .launch(&context.default_stream())
            .unwrap();
        assert!(journal().last().unwrap().starts_with("launch"));
        return;
    }
    let ((folder, _), empty) = (precompiled(), tempfile::tempdir().unwrap());
    let run_with = |kernels: &Path| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "deploying::a_program_runs_with_no_toolchain"]).env_clear();
        child.env(recorder::COMPILED, &*recorder::PATH).env("CUTLASS_RS_KERNELS", kernels);
        child.envs(["PATH", "HOME", "CUTLASS_DIR"].map(|variable| (variable, empty.path())));
        child.env("NVCC", empty.path().join("nvcc"));
        String::from_utf8(child.output().unwrap().stdout).unwrap()
    };
    let (with_kernels, without) = (run_with(folder.path()), run_with(empty.path()));
    assert!(with_kernels.contains("1 passed"), "{with_kernels}");
    assert!(without.contains("precompile it and set CUTLASS_RS_KERNELS"), "{without}");
    assert_eq!(fs::read_dir(&empty).unwrap().count(), 0);
}

#[test]
fn a_damaged_file_is_refused_and_precompiling_again_mends_it() {
    for file in ["kernels.so", "kernels.cubin", "manifest.json"] {
        let (folder, unit) = precompiled();
        let bytes = fs::read(unit.join(file)).unwrap();
        fs::write(unit.join(file), &bytes[..bytes.len() / 2]).unwrap();
        let error = build_from(folder.path()).unwrap_err();
        assert!(matches!(error, Error::Toolchain(ToolchainError::Damaged { .. })), "{error}");
        builder().precompile(Target::Sm100a, &folder).unwrap();
        build_from(folder.path()).unwrap();
    }
}

#[test]
fn a_manifest_may_be_reformatted_but_not_newer() {
    let (folder, unit) = precompiled();
    let manifest = fs::read_to_string(unit.join("manifest.json")).unwrap();
    fs::write(unit.join("manifest.json"), manifest.replace('\n', "\r\n\t")).unwrap();
    build_from(folder.path()).unwrap();
    fs::write(unit.join("manifest.json"), manifest.replace("\"format\": 2", "\"format\": 3"))
        .unwrap();
    let error = build_from(folder.path()).unwrap_err().to_string();
    assert!(
        error.contains("has format 3, and this version of cutlass-rs reads formats up to 2"),
        "{error}"
    );
}

#[test]
fn a_folder_that_does_not_exist_is_named() {
    let error = build_from(Path::new("no/such/folder")).unwrap_err().to_string();
    assert!(error.starts_with("no/such/folder: "), "{error}");
}
