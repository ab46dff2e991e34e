//! The cost model: how long the SMs, L2 and memory would each take if nothing else held them up.

use std::fmt;

use super::plan::MAX_GRID_YZ;
use super::{Candidate, Hardware, Shape};
use crate::{Arch, KernelSpec, Schedule};

/// How a kernel covers a problem, in the template's own M and N.
pub(super) struct Tiling {
    pub clusters_m: u64,
    pub clusters_n: u64,
    pub blocks_m: u64,
    pub blocks_n: u64,
    /// All of them, over the batch and the splits.
    pub blocks: u64,
    pub splits: u32,
    /// Steps along K in one block.
    pub steps: u64,
    /// Blocks that run at once.
    pub slots: u64,
}

impl Tiling {
    pub fn new(candidate: &Candidate, splits: u32, shape: Shape) -> Self {
        let config = candidate.spec.config();
        let (m, n) = if config.swapped { (shape.n, shape.m) } else { (shape.m, shape.n) };
        let clusters_m = (m as u64).div_ceil((config.block_rows() * config.cluster.m).into());
        let clusters_n = (n as u64).div_ceil((config.tile.n * config.cluster.n).into());
        let (blocks_m, blocks_n) =
            (clusters_m * u64::from(config.cluster.m), clusters_n * u64::from(config.cluster.n));
        Self {
            clusters_m,
            clusters_n,
            blocks_m,
            blocks_n,
            blocks: blocks_m
                .saturating_mul(blocks_n)
                .saturating_mul(shape.batch as u64)
                .saturating_mul(splits.into()),
            splits,
            steps: (shape.k as u64).div_ceil((config.tile.k * splits).into()),
            slots: (candidate.clusters[splits as usize - 1] * config.cluster.blocks() * splits)
                .into(),
        }
    }
}

/// What the cost model expects of a plan. Times are microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The blocks' work, in units of what the device runs at once.
    pub waves: f32,
    /// The busiest SM's time to load and multiply.
    pub compute: f32,
    /// The time to bring every block its tiles from L2.
    pub l2: f32,
    /// The time to move each operand through memory once.
    pub memory: f32,
    /// The three together, with the launch and the stores that nothing hides.
    pub total: f32,
}

impl Estimate {
    pub(super) fn new(
        kernel: &KernelSpec,
        tiling: &Tiling,
        shape: Shape,
        hardware: &Hardware,
    ) -> Self {
        let (config, signature) = (kernel.config(), kernel.signature());
        let (rows, columns) = (config.block_rows() as f32, config.tile.n as f32);
        let line_bytes = (config.tile.k * signature.a.bytes()) as f32;
        let (steps, waves) = (tiling.steps as f32, tiling.blocks.div_ceil(tiling.slots) as f32);
        let multiply = rows * columns * line_bytes
            / 4096.0
            / if kernel.arch() == Arch::Sm100 { 2.0 } else { 1.0 };
        let step = multiply.max((rows + columns) * line_bytes / 48.0);
        let compute = waves * steps * step / hardware.megahertz * 1.2;
        let loaded = rows / config.cluster.n as f32 + columns / config.cluster.m as f32;
        let l2 = tiling.blocks as f32 * steps * loaded * line_bytes
            / (24.0 * hardware.sm_count as f32 * hardware.megahertz);
        let [m, n, k, batch] = [shape.m, shape.n, shape.k, shape.batch].map(|extent| extent as f32);
        let memory = batch
            * ((m + n) * k * signature.a.bytes() as f32 + m * n * signature.d.bytes() as f32)
            / hardware.bytes_per_microsecond;
        let fits = config.schedule.is_persistent()
            || (shape.batch as u64).max(tiling.blocks_n * u64::from(tiling.splits)) <= MAX_GRID_YZ;
        let direct =
            if config.direct_store && config.schedule != Schedule::Decode { 1.2 } else { 1.0 };
        let total = if fits {
            2.0 + tiling.splits as f32 * 0.3 + direct * compute.max(l2).max(memory)
        } else {
            f32::INFINITY
        };
        Self { waves: tiling.blocks as f32 / tiling.slots as f32, compute, l2, memory, total }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { waves, compute, l2, memory, total } = self;
        write!(
            f,
            "{waves:.2} waves, about {total:.1} µs: the SMs need {compute:.1}, L2 {l2:.1} and memory {memory:.1}"
        )
    }
}
