//! The kernels under test.

use std::collections::HashSet;

use cutlass_rs::built_in_kernels;
use cutlass_rs::config::{Arch, DataType, KernelSpec, Signature, Target};
use cutlass_rs_spec::catalogue;
use cutlass_rs_support::samples;

/// Whether this program holds the kernel, which depends on how it was built.
pub fn is_built_in(spec: &KernelSpec, target: Target) -> bool {
    built_in_kernels().any(|kernel| kernel == (&spec.to_string(), target.base()))
}

/// The kernels that the default features build in.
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
    "i4 i32 rcr",
    "b1and i32 rcr",
    "b1xor i32 rcr",
    "i8 bf16 rcc scaled source",
    "e2m1 bf16 rcr nvfp4",
    "e2m1 bf16 rcr mx",
    "e4m3 bf16 rcr mx",
    "e4m3*e2m1 bf16 rcr mx",
    "e2m1 e2m1 rcr nvfp4 gated",
    "bf16 bf16 rcr w_int4_g128_bf16",
];

/// On sm100 the first has the kernels of an accurate sum, and samples cover the second.
const NOT_ON_SM100: &[&str] = &["e4m3 bf16 rcr scaled fast", "bf16 bf16 rcr source"];

/// The kernels that a `Gemm` chooses from, if `arch` has any and is tested with them.
pub fn automatic(arch: Arch, signature: Signature) -> Option<Vec<KernelSpec>> {
    let is_in = |lines: &[&str]| lines.iter().any(|line| samples::signature(line) == signature);
    let is_tested = match arch {
        Arch::Sm100 => !is_in(NOT_ON_SM100),
        // Other types have sm80's kernels.
        Arch::Sm120 => signature.scaling.is_micro(),
        _ => true,
    };
    catalogue::automatic(arch, signature).ok().filter(|_| is_in(AUTOMATIC) && is_tested)
}

/// The kernels that only a `Gemm` with no configuration needs.
pub fn only_automatic(arch: Arch) -> Vec<KernelSpec> {
    let swept = [under_test(arch), under_test(Arch::Sm80)].concat();
    let catalogues = AUTOMATIC.iter().filter_map(|line| automatic(arch, samples::signature(line)));
    without_repeats(catalogues.flatten().filter(|spec| !swept.contains(spec)))
}

pub fn without_repeats(kernels: impl IntoIterator<Item = KernelSpec>) -> Vec<KernelSpec> {
    let mut seen = HashSet::new();
    kernels.into_iter().filter(|spec| seen.insert(*spec)).collect()
}
