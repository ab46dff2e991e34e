//! The cost model: how long the SMs, L2 and memory would each take if nothing else held them up.
//!
//! The costs are in SM cycles. They were fitted to timings of some 70 shapes on an H100, starting
//! from a fit of some 120 on an H200.

use std::fmt;

use super::tiling::Tiling;
use super::{Hardware, Raster, Shape};
use crate::resources::{promoted_pieces, promotion_buffers};
use crate::{Arch, DataType, KernelSpec, Schedule};

const LAUNCH: f32 = 2700.0;
/// What a step along K costs whatever its size.
const STEP: f32 = 31.0;
/// Busy tensor cores draw enough power to hold the clock this far below its highest.
const THROTTLING: f32 = 1.35;
const BYTE_INTO_AN_SM: f32 = 0.0155;
/// For each SM's share of L2's bandwidth.
const BYTE_FROM_L2: f32 = 0.0215;
/// Clusters that follow one another along their own direction share nothing that they do not multicast.
const WITH_NO_SHARING: f32 = 1.1;
/// TMA is slower to fill a row with zeros than to load it.
const OVERHANG_PENALTY: f32 = 1.9;

/// One consumer's time to multiply and promote 64 rows over 128 elements of K, with no overlap.
const PROMOTED_PIECE: f32 = 70.0;
const PROMOTED_COLUMN: f32 = 3.4;
const WITH_TWO_BUFFERS: f32 = 0.5;
const WITH_BLOCK_SCALES: f32 = 1.16;

const STORED_ELEMENT: f32 = 0.043;
/// Both cooperative warpgroups stop multiplying to store.
const COOPERATIVE_ELEMENT: f32 = 0.26;
const DIRECT_ELEMENT: f32 = 0.33;
/// A grouped kernel stores whole sectors, and memory stays busy with its next weights meanwhile.
const GROUPED_ELEMENT: f32 = 0.1;

/// A decode block waits for its first stage, and stores, with nothing to overlap either.
const DECODE_LAUNCH: f32 = 4000.0;
const DECODE_ELEMENT: f32 = 0.018;
const REDUCED_ELEMENT: f32 = 0.32;
/// The blocks for a further tile of tokens lie far from the first's, and find only part of the weights in L2.
const REREAD_WEIGHTS: f32 = 0.5;
const FURTHER_SPLIT: f32 = 420.0;
/// Hidden if two blocks fit in an SM, since the next then starts while this one finishes.
const FURTHER_DECODE_WAVE: f32 = 2900.0;
const HALF_OF_AN_SM_BYTES: u32 = 113 * 1024;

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
        raster: Raster,
        shape: Shape,
        hardware: &Hardware,
    ) -> Self {
        let compute = compute_cycles(kernel, tiling) / hardware.megahertz;
        let sharing = if tiling.runs_along_cluster(kernel, raster) { WITH_NO_SHARING } else { 1.0 };
        let l2 = sharing * l2_bytes(kernel, tiling) * BYTE_FROM_L2
            / hardware.sm_count as f32
            / hardware.megahertz;
        let memory = memory_bytes(kernel, tiling, shape) / hardware.bytes_per_microsecond;
        let total =
            overlapped([compute, l2, memory]) + exposed_cycles(kernel, tiling) / hardware.megahertz;
        Self { waves: tiling.blocks as f32 / tiling.slots as f32, compute, l2, memory, total }
    }
}

/// The longest time, and somewhat more as others come close to it.
fn overlapped<const N: usize>(times: [f32; N]) -> f32 {
    times.map(|time| f64::from(time).powi(4)).iter().sum::<f64>().sqrt().sqrt() as f32
}

fn line_bytes(kernel: &KernelSpec) -> f32 {
    (kernel.config().tile.k * kernel.signature().a.bits() / 8) as f32
}

fn compute_cycles(kernel: &KernelSpec, tiling: &Tiling) -> f32 {
    let config = kernel.config();
    // An SM's multiplications in a cycle, times the bytes of an element.
    let rate = match (kernel.arch(), kernel.signature().a) {
        (_, DataType::F32 | DataType::F64) => 512.0,
        (Arch::Sm80, _) => 2048.0,
        (Arch::Sm90, _) => 4096.0,
        (Arch::Sm100, _) => 8192.0,
    };
    let multiply =
        (config.block_rows() * config.tile.n) as f32 * line_bytes(kernel) / rate * THROTTLING;
    let loaded = (tiling.rows + tiling.columns) as f32 * line_bytes(kernel);
    let load = loaded * BYTE_INTO_AN_SM * (1.0 + OVERHANG_PENALTY * tiling.overhang);
    let step = STEP + overlapped([multiply, load, promotion_cycles(kernel)]);
    tiling.waves() as f32 * tiling.steps as f32 * step
}

fn promotion_cycles(kernel: &KernelSpec) -> f32 {
    let piece = PROMOTED_PIECE + PROMOTED_COLUMN * kernel.config().tile.n as f32;
    let overlap = [0.0, 1.0, WITH_TWO_BUFFERS][promotion_buffers(kernel) as usize];
    let scales = if kernel.is_blockwise() { WITH_BLOCK_SCALES } else { 1.0 };
    promoted_pieces(kernel) as f32 * piece * overlap * scales
}

fn l2_bytes(kernel: &KernelSpec, tiling: &Tiling) -> f32 {
    // Multicast reads once for all the blocks that share a tile.
    let cluster = kernel.config().cluster;
    let lines = tiling.rows as f32 / cluster.n as f32 + tiling.columns as f32 / cluster.m as f32;
    tiling.blocks as f32 * tiling.steps as f32 * lines * line_bytes(kernel)
}

fn memory_bytes(kernel: &KernelSpec, tiling: &Tiling, shape: Shape) -> f32 {
    let [m, n, k, batch] = [shape.m, shape.n, shape.k, shape.batch].map(|extent| extent as f32);
    let signature = kernel.signature();
    let outputs = m * n / signature.columns_per_output() as f32;
    let further_passes =
        if kernel.config().schedule == Schedule::Decode { tiling.clusters_n - 1 } else { 0 };
    let lines = m + n * (1.0 + REREAD_WEIGHTS * further_passes as f32);
    batch * (lines * k * signature.a.bits() as f32 + outputs * signature.d.bits() as f32) / 8.0
}

/// The launch, and the part of each tile's ending that no mainloop hides.
fn exposed_cycles(kernel: &KernelSpec, tiling: &Tiling) -> f32 {
    let (config, waves, splits) = (kernel.config(), tiling.waves() as f32, tiling.splits as f32);
    let elements = config.block_rows() as f32 * tiling.columns as f32;
    let when = |applies: bool, cycles: f32| if applies { cycles } else { 0.0 };
    if config.schedule == Schedule::Decode {
        let per_element = DECODE_ELEMENT / splits + when(tiling.splits > 1, REDUCED_ELEMENT);
        let fills_sm = kernel.resources().shared_bytes > HALF_OF_AN_SM_BYTES;
        DECODE_LAUNCH
            + waves * (elements * per_element + (splits - 1.0) * FURTHER_SPLIT)
            + when(fills_sm, (waves - 1.0) * FURTHER_DECODE_WAVE)
    } else if kernel.signature().grouped {
        let unhidden =
            when(config.schedule == Schedule::Cooperative, (waves - 1.0) * GROUPED_ELEMENT);
        LAUNCH + elements * (STORED_ELEMENT + unhidden)
    } else {
        let per_element = STORED_ELEMENT
            + when(config.schedule == Schedule::Cooperative, (waves - 1.0) * COOPERATIVE_ELEMENT)
            + when(config.direct_store, waves * DIRECT_ELEMENT);
        LAUNCH + elements * per_element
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
