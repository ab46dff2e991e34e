//! Compiling and running C++ statements.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use cutlass_rs_build::{Compiler, run};

const PRELUDE: &str = "\
#include <cute/tensor.hpp>
using namespace cute;
";

/// Ends each statement's output. CuTe never prints it.
const SEPARATOR: char = '@';

static COMPILER: LazyLock<Compiler> = LazyLock::new(|| {
    let bundled = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../third_party/cutlass");
    Compiler::new(Vec::new(), &bundled).unwrap_or_else(|error| panic!("{error}"))
});

/// What each statement prints.
pub fn print_each(statements: impl Iterator<Item = String>) -> Vec<String> {
    let lines: Vec<_> =
        statements.map(|line| format!("  {line}; putchar('{SEPARATOR}');\n")).collect();
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    // A `.cc` file goes straight to the host's compiler, with CUDA's headers on its path.
    let source = format!("{PRELUDE}int main() {{\n{}}}\n", lines.concat());
    fs::write(folder.join("cases.cc"), source).unwrap();
    // nvcc hands its arguments to a shell, so it gets no user's path.
    symlink(COMPILER.cutlass_include(), folder.join("include")).unwrap();

    let mut nvcc = COMPILER.nvcc().command();
    nvcc.current_dir(folder).args(["-std=c++17", "-O0", "-Iinclude", "cases.cc", "-o", "cases"]);
    nvcc.args(["--cudart=none", "--cudadevrt=none", "--no-device-link"]);
    let output = run(&mut nvcc)
        .and_then(|_| run(&mut Command::new(folder.join("cases"))))
        .unwrap_or_else(|error| panic!("{error}"));

    let printed: Vec<_> = output.split_terminator(SEPARATOR).map(str::to_owned).collect();
    assert_eq!(printed.len(), lines.len(), "{output}");
    printed
}
