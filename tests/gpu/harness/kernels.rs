//! The kernels under test, compiled all together before the first test needs one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result};
use cutlass_rs::config::{Arch, DataType, KernelSpec, Signature, Target};
use cutlass_rs::internal::{compiler, ship};
use cutlass_rs::{built_in_kernels, precompile};
use cutlass_rs_build::{Artifact, map_in_parallel};
use cutlass_rs_emulator::{Emulator, isolate};
use cutlass_rs_spec::{SetupSpec, catalogue};
use cutlass_rs_support::samples;
use regex::Regex;

use crate::harness::backend::DEVICE;
use crate::suites::custom;
use crate::suites::grouped;
use crate::suites::planted;
use crate::suites::quantizers;

/// Names a folder that `--prepare` has filled, as in a bundle.
pub const PREPARED: &str = "CUTLASS_RS_TEST_KERNELS";

pub fn built_in(arch: Arch) -> Vec<KernelSpec> {
    [DataType::Bf16, DataType::F16]
        .into_iter()
        .flat_map(|element| catalogue::built_in(arch, element))
        .collect()
}

/// The dense kernels of `arch` that get a test of their own.
pub fn under_test(arch: Arch) -> Vec<KernelSpec> {
    let all = built_in(arch).into_iter().chain(samples::accepted());
    without_repeats(all.filter(|spec| spec.arch() == arch && !spec.signature().grouped))
}

/// The signatures that are tested with no configuration.
pub const AUTOMATIC: &[&str] = &[
    "bf16 bf16 rcr",
    "f16 f16 crc source",
    "tf32 f32 rcr",
    "f32 f32 rcr",
    "f64 f64 rrr source",
    "bf16 bf16 rcr gated",
    "bf16 bf16 rcr source",
    "e4m3 bf16 rcr scaled",
    "e4m3 bf16 rcr scaled fast",
    "e4m3 bf16 rcr blockwise",
    "i8 i32 rcc",
    "i8 bf16 rcc scaled source",
    "e2m1 bf16 rcr nvfp4",
    "e2m1 bf16 rcr mx",
    "e4m3 bf16 rcr mx",
];

/// On sm100 the first has the kernels of an accurate sum, and samples cover the second.
const NOT_ON_SM100: &[&str] = &["e4m3 bf16 rcr scaled fast", "bf16 bf16 rcr source"];

/// The kernels that a `Gemm` chooses from, if `arch` has any and is tested with them.
pub fn automatic(arch: Arch, signature: Signature) -> Option<Vec<KernelSpec>> {
    let is_in = |lines: &[&str]| lines.iter().any(|line| samples::signature(line) == signature);
    let is_tested = is_in(AUTOMATIC) && !(arch == Arch::Sm100 && is_in(NOT_ON_SM100));
    catalogue::automatic(arch, signature).ok().filter(|_| is_tested)
}

/// The kernels that only a `Gemm` with no configuration needs.
pub fn only_automatic(arch: Arch) -> Vec<KernelSpec> {
    let swept = [under_test(arch), under_test(Arch::Sm80)].concat();
    let catalogues = AUTOMATIC.iter().filter_map(|line| automatic(arch, samples::signature(line)));
    without_repeats(catalogues.flatten().filter(|spec| !swept.contains(spec)))
}

/// All that the tests run on a device of `target`.
fn needed(target: Target) -> Vec<KernelSpec> {
    let arch = target.arch();
    let dense = [under_test(arch), under_test(Arch::Sm80), only_automatic(arch)].concat();
    without_repeats(dense.into_iter().chain(grouped::under_test(arch)))
}

fn without_repeats(kernels: impl IntoIterator<Item = KernelSpec>) -> Vec<KernelSpec> {
    let mut seen = HashSet::new();
    kernels.into_iter().filter(|spec| seen.insert(*spec)).collect()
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
            eprintln!("compiling the kernels under test; the first time, this takes minutes");
            prepare(&folder, DEVICE.as_slice(), |_| true)
                .unwrap_or_else(|error| panic!("{error:#}"));
            folder
        })
    });
    &FOLDER
}

/// Gives a bundle the kernels whose names match `pattern`, for each target that it was built for, and
/// CUTLASS for any that it has to compile.
pub fn prepare_bundle(bundle: &Path, pattern: &Regex) -> Result<()> {
    fs::create_dir(bundle.join("cutlass"))?;
    std::os::unix::fs::symlink(compiler()?.cutlass_include(), bundle.join("cutlass/include"))?;
    let targets =
        Target::ALL.iter().filter(|&&target| built_in_kernels().any(|kernel| kernel.1 == target));
    let is_wanted = |name: &str| pattern.is_match(name);
    prepare(&bundle.join("test-kernels"), &Vec::from_iter(targets.copied()), is_wanted)
}

fn prepare(folder: &Path, targets: &[Target], is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let wanted = |target| {
        Vec::from_iter(needed(target).into_iter().filter(|spec| is_wanted(&spec.to_string())))
    };
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    let emulates = targets.contains(&Target::Sm90a);
    for &target in targets.iter().chain(emulates.then_some(&Target::Sm100a)) {
        precompile(&wanted(target), target, folder.join("precompiled"))?;
        if is_wanted("custom") {
            custom::precompile(target, &folder.join("precompiled"))?;
        }
    }
    for &target in targets.iter().filter(|_| is_wanted("quantizer")) {
        quantizers::precompile(target, &folder.join("precompiled"))?;
    }
    if !emulates {
        return Ok(());
    }

    // The setups are not emulated.
    let emulated = wanted(Target::Sm100a);
    let grouped = emulated.iter().filter(|spec| spec.signature().grouped);
    let setups: Vec<_> = grouped.map(SetupSpec::of).collect();
    ship(&setups, Target::Sm90a, &folder.join("precompiled"))?;
    let mut jobs = planted::sources(folder, &emulated)?;
    if is_wanted("custom") {
        jobs.extend(custom::sources(folder)?);
    }
    for spec in emulated {
        jobs.push((folder.join("emulated"), spec, ptx(&spec)?));
    }
    let emulator = Emulator::new(compiler()?.nvcc())?;
    let lower = |(parent, spec, ptx): &(PathBuf, KernelSpec, String)| -> Result<()> {
        fs::create_dir_all(parent)?;
        let cubin = emulator.assemble(spec, ptx).with_context(|| format!("lowering {spec}"))?;
        Ok(fs::write(parent.join(format!("{spec}.cubin")), cubin)?)
    };
    map_in_parallel(&jobs, lower).into_iter().collect()
}

/// The PTX that the real sm100 kernel was assembled from.
pub fn ptx(spec: &KernelSpec) -> Result<String> {
    let unit = compiler()?.gather(&[*spec], Target::Sm100a)?.remove(0);
    isolate(&String::from_utf8(unit.read(Artifact::Ptx)?)?, &spec.to_string())
}
