//! Precompiled folders as version 0.1.0 wrote them, around the host code in `fixtures/format1.cc`.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cutlass_rs::config::Target;
use cutlass_rs_build::digest;
use serde_json::json;
use tempfile::TempDir;

use crate::recorder::{self, journal, shared_object};

const SYMBOL: &str = "cutlass_rs_unit_format1";

static HOST_CODE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = include_str!("fixtures/format1.cc");
    let path = shared_object("format1.so", source, |nvcc| nvcc.arg(&*recorder::PATH));
    fs::read(path).unwrap()
});

/// A folder with one unit, which holds `kernels`.
pub fn folder(target: Target, kernels: &[impl ToString]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    add_unit(folder.path(), "release", target, kernels);
    folder
}

/// Returns the unit's own folder.
pub fn add_unit(
    parent: &Path,
    revision: &str,
    target: Target,
    kernels: &[impl ToString],
) -> PathBuf {
    let (target, kernels) =
        (target.to_string(), Vec::from_iter(kernels.iter().map(ToString::to_string)));
    let unit = parent.join(digest(&kernels));
    fs::create_dir(&unit).unwrap();
    let write = |name: &str, contents: &[u8]| {
        fs::write(unit.join(name), contents).unwrap();
        let fields = [ARCH, &target, SYMBOL].into_iter().chain(kernels.iter().map(String::as_str));
        digest(fields.map(str::as_bytes).chain([contents]))
    };
    let manifest = json!({
        "format": 1, "host": ARCH, "target": target, "revision": revision, "symbol": SYMBOL,
        "kernels": kernels,
        "files": {
            "kernels.cubin": write("kernels.cubin", b"\x7fELF"),
            "kernels.so": write("kernels.so", &HOST_CODE),
        },
    });
    fs::write(unit.join("manifest.json"), manifest.to_string()).unwrap();
    unit
}

/// The arguments that format 1's kernels have been given since the journal was last read.
pub fn calls() -> Vec<String> {
    let is_call = |line: &String| line.starts_with("format1") || line.starts_with("listed");
    journal().into_iter().filter(is_call).collect()
}
