//! A well-known GPU for each target, to plan for when there is none to ask.

use std::convert::Infallible;

use super::{Candidate, Hardware};
use crate::{KernelSpec, Target};

/// Hopper's SMs come in groups of 16 and 18, and a cluster lies within one. This many clusters of
/// each size fit.
const HOPPER_CLUSTERS: [u32; 16] = [132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7];

impl Target {
    /// The GPU that stands for this target where none is at hand.
    pub const fn typical_gpu(self) -> &'static str {
        self.typical().0
    }

    /// Published figures: SMs, boost clock in MHz, memory in GB/s, and L2 in MiB.
    const fn typical(self) -> (&'static str, [u32; 4]) {
        match self {
            Self::Sm80 => ("A100 SXM 80 GB", [108, 1410, 2039, 40]),
            Self::Sm87 => ("Jetson AGX Orin 64 GB", [16, 1300, 205, 4]),
            Self::Sm90a => ("H100 SXM", [132, 1980, 3352, 50]),
            Self::Sm100a => ("B200", [148, 1965, 7700, 126]),
            Self::Sm103a => ("B300", [148, 2032, 7700, 126]),
            Self::Sm110 => ("Jetson Thor", [20, 1575, 273, 32]),
            Self::Sm120 => ("RTX 5090", [170, 2407, 1792, 96]),
        }
    }
}

impl Hardware {
    /// That of the target's [typical GPU](Target::typical_gpu).
    pub fn typical(target: Target) -> Self {
        let [sm_count, megahertz, gigabytes_per_second, l2_mib] = target.typical().1;
        Self {
            sm_count,
            megahertz: megahertz as f32,
            bytes_per_microsecond: 1e3 * gigabytes_per_second as f32,
            l2_bytes: (l2_mib << 20) as f32,
        }
    }
}

impl Candidate {
    /// `spec` on the target's [typical GPU](Target::typical_gpu).
    pub fn typical(spec: KernelSpec, target: Target) -> Self {
        let clusters = |times| {
            let blocks = spec.config().cluster.blocks() * times;
            let measured =
                HOPPER_CLUSTERS.get(blocks as usize - 1).filter(|_| target == Target::Sm90a);
            Ok::<_, Infallible>(
                measured.copied().unwrap_or(Hardware::typical(target).sm_count / blocks),
            )
        };
        let Ok(candidate) = Self::new(spec, clusters);
        candidate
    }
}
