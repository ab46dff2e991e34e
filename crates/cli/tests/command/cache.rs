//! `cache`.

use std::fs;

use crate::sandbox::Sandbox;

#[test]
fn cleaning_removes_the_kernels_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "cutlass-rs kernels 1\nsm_80 pack_weights\n");
    // This folder's units have names like those of the cache's own directories.
    sandbox.output("precompile --list list --out cache/kernels");
    let others = ["cache/notes.txt", "cache/kernels/mine/a.cu", "cache/nvcc-13.2.86/nvcc"];
    others.iter().for_each(|path| sandbox.write(path, vec![0; 2_000_000]));
    let count = || fs::read_dir(sandbox.path("cache/kernels")).unwrap().count();

    let size = sandbox.output("cache size");
    assert!(size.contains("Toolchain  2.0 MB") && !size.contains("Kernels    0.0"), "{size}");
    let before = count();
    sandbox.output("cache clean");
    assert!(sandbox.output("cache").contains("Kernels    0.0 MB"));
    assert_eq!(count(), before - 1);
    assert!(others.iter().all(|path| sandbox.path(path).exists()));
    assert_eq!(sandbox.shipped("cache/kernels", cutlass_rs::config::Target::Sm80).len(), 1);
}

#[test]
fn a_cache_that_does_not_exist_is_empty_and_is_not_made() {
    let sandbox = Sandbox::new();
    assert!(sandbox.output("cache").contains("Kernels    0.0 MB"));
    assert!(sandbox.output("cache clean").starts_with("Removed 0.0 MB"));
    assert!(!sandbox.path("cache").exists());
}
