//! The cost model: how long the SMs, L2 and memory would each take if nothing else held them up.
//!
//! The costs are in SM cycles, and the `fit` example fits them to timings.

use std::fmt;

use super::{Hardware, Raster, Shape, Swizzle, Tiling};
use crate::{Arch, KernelSpec};

fitted! {
    /// What a step along K costs whatever its size.
    STEP = 31.0;
    /// Busy tensor cores draw enough power to hold the clock this far below its highest.
    THROTTLING = 1.35;
    BYTE_INTO_AN_SM = 0.0155;
    /// For each SM's share of L2's bandwidth.
    BYTE_FROM_L2 = 0.0215;
    /// Clusters that follow one another along their own direction share nothing that they do not multicast.
    WITH_NO_SHARING = 1.1;
    /// Hopper's TMA is slower to fill a row with zeros than to load it.
    OVERHANG_PENALTY = 1.9;
}

/// A family's own terms.
pub(crate) struct Costs {
    /// An SM's multiplications in a cycle, times the bytes of an element.
    pub rate: f32,
    /// The cycles in a step along K that go to promoting partial sums.
    pub promotion: f32,
    /// The least that such a step takes.
    pub least_step: f32,
    /// How many times the weights come from memory.
    pub weight_passes: f32,
    /// The cycles of the launch, and of the epilogues that no mainloop hides.
    pub exposed: f32,
}

impl Costs {
    pub fn new(rate: f32, exposed: f32) -> Self {
        Self { rate, promotion: 0.0, least_step: 0.0, weight_passes: 1.0, exposed }
    }
}

/// Cycles of the highest clock, for these of busy tensor cores.
pub(crate) fn throttled(cycles: f32) -> f32 {
    cycles * THROTTLING.get()
}

pub(crate) fn when(applies: bool, cycles: f32) -> f32 {
    if applies { cycles } else { 0.0 }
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

/// What an estimate is made of.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub spec: &'a KernelSpec,
    pub tiling: &'a Tiling,
    pub raster: Raster,
    pub swizzle: Swizzle,
    pub shape: Shape,
    pub hardware: &'a Hardware,
}

impl Case<'_> {
    /// From the cycles of the SMs and of L2, the bytes through memory, and the cycles that nothing hides.
    pub fn estimate(&self, compute: f32, l2: f32, memory_bytes: f32, exposed: f32) -> Estimate {
        let Hardware { megahertz, bytes_per_microsecond, .. } = *self.hardware;
        let (compute, l2, memory) =
            (compute / megahertz, l2 / megahertz, memory_bytes / bytes_per_microsecond);
        let total = overlapped([compute, l2, memory]) + exposed / megahertz;
        let waves = self.tiling.blocks as f32 / self.tiling.slots as f32;
        Estimate { waves, compute, l2, memory, total }
    }

    /// For a kernel that multiplies its configuration's whole tile at each step.
    pub fn with_fixed_tile(&self, costs: Costs) -> Estimate {
        let Self { spec, tiling, raster, hardware, .. } = *self;
        let sharing =
            if tiling.runs_along_cluster(spec, raster) { WITH_NO_SHARING.get() } else { 1.0 };
        let l2 = sharing * l2_bytes(spec, tiling) * BYTE_FROM_L2.get() / hardware.sm_count as f32;
        self.estimate(
            compute_cycles(spec, tiling, &costs),
            l2,
            self.memory_bytes(costs.weight_passes),
            costs.exposed,
        )
    }

    /// If the weights come from memory this many times, and the rest once.
    pub fn memory_bytes(&self, weight_passes: f32) -> f32 {
        let Shape { m, n, k, batch } = self.shape;
        let [m, n, k, batch] = [m, n, k, batch].map(|extent| extent as f32);
        let signature = self.spec.signature();
        let [a, d] = [signature.a, signature.d].map(|element| element.bits() as f32);
        let b = signature.weight_bits();
        let outputs = m * n / signature.columns_per_output() as f32;
        batch * ((m * a + n * weight_passes * b) * k + outputs * d) / 8.0
    }
}

/// The longest time, and somewhat more as others come close to it.
pub(crate) fn overlapped<const N: usize>(times: [f32; N]) -> f32 {
    times.map(|time| f64::from(time).powi(4)).iter().sum::<f64>().sqrt().sqrt() as f32
}

/// The bytes in a step along K of one row of the template's A, and of one column of its B.
fn step_bytes(kernel: &KernelSpec) -> [f32; 2] {
    let inputs = kernel.template_signature().inputs();
    inputs.map(|input| (kernel.config().tile.k * input.data_type.bits() / 8) as f32)
}

fn compute_cycles(kernel: &KernelSpec, tiling: &Tiling, costs: &Costs) -> f32 {
    let (config, [a, b]) = (kernel.config(), step_bytes(kernel));
    let multiply = throttled((config.block_rows() * config.tile.n) as f32 * a.max(b) / costs.rate);
    let loaded = tiling.partition.rows as f32 * a + tiling.partition.columns as f32 * b;
    let has_penalty = !matches!(kernel.arch(), Arch::Sm100 | Arch::Sm120);
    let overhang = when(has_penalty, OVERHANG_PENALTY.get() * tiling.overhang);
    let load = loaded * BYTE_INTO_AN_SM.get() * (1.0 + overhang);
    let step = STEP.get() + overlapped([multiply, load, costs.promotion, costs.least_step]);
    tiling.waves() as f32 * tiling.steps as f32 * step
}

fn l2_bytes(kernel: &KernelSpec, tiling: &Tiling) -> f32 {
    // Multicast reads once for all the blocks that share a tile.
    let (cluster, [a, b]) = (kernel.config().cluster, step_bytes(kernel));
    let step = tiling.partition.rows as f32 * a / cluster.n as f32
        + tiling.partition.columns as f32 * b / cluster.m as f32;
    tiling.blocks as f32 * tiling.steps as f32 * step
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
