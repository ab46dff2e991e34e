//! What the planner assumes of a GPU that it cannot ask.

use std::convert::Infallible;

use super::{Candidate, Hardware};
use crate::family::Family;
use crate::{Gpu, KernelSpec, Target};

/// Hopper's SMs come in groups of 16 and 18, and a cluster lies within one. This many clusters of
/// each size fit.
const HOPPER_CLUSTERS: [u32; 16] = [132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7];

impl Target {
    /// The name of the GPU that stands for this target where none is at hand.
    pub const fn typical_gpu(self) -> &'static str {
        Gpu::typical(self).name()
    }
}

impl Hardware {
    /// That of the target's [typical GPU](Gpu::typical).
    pub fn typical(target: Target) -> Self {
        Gpu::typical(target).hardware()
    }
}

impl Candidate {
    /// `spec` on the target's [typical GPU](Gpu::typical).
    pub fn typical(spec: KernelSpec, target: Target) -> Self {
        Self::on(spec, Gpu::typical(target))
    }

    /// `spec` on `gpu`.
    #[doc(hidden)]
    pub fn on(spec: KernelSpec, gpu: Gpu) -> Self {
        let clusters = |times| {
            if spec.features().shares_sms {
                let fits = times <= blocks_per_sm(&spec, gpu);
                return Ok(if fits { times * gpu.hardware().sm_count } else { 0 });
            }
            let blocks = spec.config().cluster.blocks() * times;
            let measured =
                HOPPER_CLUSTERS.get(blocks as usize - 1).filter(|_| gpu.target() == Target::Sm90a);
            Ok::<_, Infallible>(measured.copied().unwrap_or(gpu.hardware().sm_count / blocks))
        };
        let Ok(candidate) = Self::new(spec, clusters);
        candidate
    }
}

fn blocks_per_sm(spec: &KernelSpec, gpu: Gpu) -> u32 {
    let reserved = gpu.shared_bytes_per_sm() - gpu.shared_bytes_per_block();
    let by_memory = gpu.shared_bytes_per_sm() / (spec.resources().shared_bytes + reserved);
    by_memory.min(with_family!(spec.family(), F => F::least_blocks_per_sm(spec)))
}
