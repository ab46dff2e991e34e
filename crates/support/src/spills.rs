//! How many bytes of registers a kernel may spill.

use anyhow::{Context, Result};
use cutlass_rs::config::KernelSpec;
use cutlass_rs_build::{Artifact, Unit};

use crate::samples::kernel;

/// The kernels that are known to spill, each with the most that it may. No other sample may spill.
const KNOWN: [(&str, u32); 8] = [
    ("sm90_cooperative_128x64x32_c2x1_streamk tf32 f32  crc source", 164),
    ("sm90_pingpong_128x192x64_c1x2           bf16 bf16 rcr source", 48),
    // nvcc 13.2 keeps 16 bytes of the warps that CUTLASS limits to 48 registers in memory. 13.0 keeps none.
    ("sm100_2sm_256x128x128_c2x1              e4m3 e4m3 rcr blockwise gated grouped", 76),
    ("sm120_blockscaled_128x128x256_c1x1         e2m1 bf16 rcr nvfp4 source", 40),
    ("sm120_blockscaled_256x128x128_c1x1         e2m1 e2m1 rcr nvfp4 gated", 48),
    ("sm120_blockscaled_128x128x128_c1x1_swapped e5m2*e2m1 f16 rcc mx source", 4),
    ("sm120_blockscaled_128x128x128_c1x1         e4m3*e2m1 bf16 rcr mx gated grouped", 60),
    ("sm120_blockscaled_128x128x128_c1x1         e2m1 e2m1 rcr nvfp4 gated grouped", 60),
];

/// The rules count a thread's accumulators, and set 32 registers aside for all else. That is an
/// estimate, which a random epilogue can pass. To spill as much again shows that they miscounted.
pub const RANDOM_LIMIT: u32 = 32 * 4;

pub fn known() -> impl Iterator<Item = KernelSpec> {
    KNOWN.into_iter().map(|(line, _)| kernel(line))
}

/// The limit of `spec`, if it is known to spill.
pub fn known_limit(spec: &KernelSpec) -> Option<u32> {
    KNOWN.into_iter().find(|(line, _)| kernel(line) == *spec).map(|(_, bytes)| bytes)
}

/// The bytes of spill stores that ptxas reported.
pub fn measure(unit: &Unit, spec: &KernelSpec) -> Result<u32> {
    let report = String::from_utf8(unit.read(Artifact::Report)?)?;
    let count = || {
        let section = report.split_once(&format!("Function properties for {spec}\n"))?.1;
        section.split_once(" bytes spill stores")?.0.rsplit(' ').next()?.parse().ok()
    };
    count().context("ptxas reported no count of spills")
}
