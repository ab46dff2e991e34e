//! The resource model: threads, registers and tensor memory, and how a tile divides among them.

use std::fmt;

use crate::shared_memory::{channel_scales, shared_bytes, stage_bytes};
use crate::{Arch, DataType, KernelSpec, Scaling, Schedule};

pub(crate) const TENSOR_MEMORY_COLUMNS: u32 = 512;
pub(crate) const WARPGROUP: u32 = 128;

/// What one block of a kernel occupies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Threads in the block.
    pub threads: u32,
    /// Bytes of A and B in one pipeline stage.
    pub stage_bytes: u32,
    /// Bytes of dynamic shared memory in all.
    pub shared_bytes: u32,
    /// Registers that hold accumulators in each consumer thread. Zero on sm100.
    pub accumulator_registers: u32,
    /// Registers for each producer and each consumer thread, if the kernel uses `setmaxnreg`.
    pub register_split: Option<(u32, u32)>,
    /// Accumulator tiles that tensor memory holds at once. Zero on sm90.
    pub accumulator_stages: u32,
    /// Columns of tensor memory that those tiles fill, of 512.
    pub tensor_memory_columns: u32,
}

impl Resources {
    pub(crate) const fn of(spec: &KernelSpec) -> Self {
        let config = spec.config();
        let accumulator_registers = match spec.arch() {
            Arch::Sm80 => {
                config.tile.m * config.tile.n / threads(spec)
                    * if spec.signature().a.bytes() == 8 { 2 } else { 1 }
            }
            Arch::Sm90 => total_registers(spec) + promotion_buffers(spec) * config.tile.n / 2,
            Arch::Sm100 => 0,
        };
        let accumulator_stages = accumulator_stages(spec);
        Self {
            threads: threads(spec),
            stage_bytes: stage_bytes(spec),
            shared_bytes: shared_bytes(spec, spec.stages()) as u32,
            accumulator_registers,
            register_split: register_split(spec),
            accumulator_stages,
            tensor_memory_columns: accumulator_stages * config.block_rows() * config.tile.n / 128,
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads, {} bytes of shared memory", self.threads, self.shared_bytes)?;
        if self.accumulator_stages > 0 {
            let (stages, columns) = (self.accumulator_stages, self.tensor_memory_columns);
            write!(f, ", {stages} accumulators in {columns} columns of tensor memory")?;
        } else {
            write!(f, ", {} accumulator registers", self.accumulator_registers)?;
        }
        if let Some((producer, consumer)) = self.register_split {
            write!(f, ", setmaxnreg {producer}/{consumer}")?;
        }
        Ok(())
    }
}

const fn register_split(spec: &KernelSpec) -> Option<(u32, u32)> {
    let is_grouped = spec.signature().grouped;
    match spec.config().schedule {
        Schedule::Pingpong | Schedule::Cooperative => {
            Some(if total_registers(spec) < 208 || is_grouped { (40, 232) } else { (24, 240) })
        }
        Schedule::OneSm | Schedule::TwoSm if spec.is_blockwise() => Some((48, 256)),
        Schedule::OneSm | Schedule::TwoSm if is_grouped => Some((136, 232)),
        _ => None,
    }
}

const fn threads(spec: &KernelSpec) -> u32 {
    match spec.config().schedule {
        Schedule::Multistage => {
            let (rows, columns) = warp_tile(spec);
            32 * (spec.config().tile.m / rows) * (spec.config().tile.n / columns)
        }
        Schedule::OneSm | Schedule::TwoSm if spec.is_blockwise() || spec.signature().grouped => {
            3 * WARPGROUP
        }
        Schedule::WarpSpecialized | Schedule::OneSm | Schedule::TwoSm => 2 * WARPGROUP,
        Schedule::Pingpong | Schedule::Cooperative => 3 * WARPGROUP,
        Schedule::Decode => consumers_per_tile(spec) * WARPGROUP + 32,
    }
}

/// The part of an sm80 tile that one warp computes.
pub(crate) const fn warp_tile(spec: &KernelSpec) -> (u32, u32) {
    let config = spec.config();
    let rows = if matches!(spec.signature().a, DataType::F32) { 32 } else { config.tile.m / 2 };
    // Plain loads pass through registers, so more warps have to share a large tile.
    (rows, if config.load_bytes < 4 { 32 } else { config.tile.n / 2 })
}

/// The sm90 warpgroups that share a tile's rows.
pub(crate) const fn consumers_per_tile(spec: &KernelSpec) -> u32 {
    match (spec.config().schedule, spec.config().tile.m) {
        (Schedule::Cooperative, _) | (Schedule::Decode, 128 | 256) => 2,
        (Schedule::Decode, 192) => 3,
        _ => 1,
    }
}

pub(crate) const fn rows_per_consumer(spec: &KernelSpec) -> u32 {
    spec.config().tile.m / consumers_per_tile(spec)
}

/// The registers that hold an sm90 consumer's share of the tile.
const fn total_registers(spec: &KernelSpec) -> u32 {
    rows_per_consumer(spec) * spec.config().tile.n / WARPGROUP
}

/// How many partial sums, each of 64 rows over 128 elements of K, a consumer has in one stage.
pub(crate) const fn promoted_pieces(spec: &KernelSpec) -> u32 {
    rows_per_consumer(spec) / 64 * (spec.config().tile.k / 128)
}

/// How many of them it has under way at once.
pub(crate) const fn promotion_buffers(spec: &KernelSpec) -> u32 {
    let each = spec.config().tile.n / 2 + scale_registers(spec);
    // What a consumer's share of registers leaves for sums.
    let room = match (spec.config().schedule, consumers_per_tile(spec)) {
        (Schedule::Decode, 3) => 96,
        (Schedule::Decode, 2) => 128,
        _ => 200,
    };
    match spec.promotes() {
        false => 0,
        true if total_registers(spec) + 2 * each <= room => 2,
        true => 1,
    }
}

/// The blockwise scales that go with one partial sum.
pub(crate) const fn scale_registers(spec: &KernelSpec) -> u32 {
    match (spec.is_blockwise(), spec.config().swapped) {
        (false, _) => 0,
        (true, true) => spec.config().tile.n / 4,
        (true, false) => channel_scales(spec),
    }
}

pub(crate) const fn accumulator_stages(spec: &KernelSpec) -> u32 {
    let config = spec.config();
    if !matches!(spec.arch(), Arch::Sm100) {
        return 0;
    }
    let fitting = 128 * TENSOR_MEMORY_COLUMNS / (config.block_rows() * config.tile.n);
    match spec.signature().scaling {
        Scaling::Unscaled | Scaling::Rows => min(4, fitting),
        Scaling::Blockwise => fitting,
        // The scales need tensor memory too, so two of the widest tiles have to overlap.
        Scaling::Nvfp4 | Scaling::Mx if config.tile.n == 256 => 1,
        Scaling::Nvfp4 | Scaling::Mx => 2,
    }
}

/// A 2-SM block of 64 rows spreads them over all 128 lanes: two warps take each half of N.
pub(crate) const fn epilogue_warps_along_n(spec: &KernelSpec) -> u32 {
    let config = spec.config();
    if matches!(config.schedule, Schedule::TwoSm) && config.tile.m == 128 { 2 } else { 1 }
}

/// CUTLASS's own choice of subtile, except where that does not divide N on sm100. There CUTLASS
/// falls back to the whole tile, which wastes shared memory and sometimes fails to compile.
pub(crate) const fn epilogue_tile(spec: &KernelSpec) -> (u32, u32) {
    let (config, signature) = (spec.config(), spec.signature());
    let is_sm100 = matches!(spec.arch(), Arch::Sm100);
    let (rows, n) =
        (config.block_rows(), if is_sm100 { config.tile.n } else { spec.stored_columns() });
    let (rows, preferred_columns): (u32, u32) = match config.schedule {
        Schedule::Multistage | Schedule::Decode => return (rows, n),
        Schedule::WarpSpecialized | Schedule::Pingpong => {
            (64, if signature.d.is_fp8() && n.is_multiple_of(64) { 64 } else { 32 })
        }
        Schedule::Cooperative => (128, 32),
        // Overlapping accumulators share one subtile, and the scales need that many columns.
        _ if signature.scaling.is_micro() && n == 256 => (rows, 64),
        Schedule::OneSm | Schedule::TwoSm => match (signature.source, signature.d.bytes()) {
            (false, _) => (rows, if rows > 64 { 32 } else { 64 }),
            (true, 4) => (rows, if rows > 64 && n <= 128 { 16 } else { 32 }),
            (true, _) => (rows, if n <= 128 { 32 } else { 64 }),
        },
    };
    if !is_sm100 && n < preferred_columns {
        (rows, n)
    } else {
        (rows, 1 << (n | preferred_columns).trailing_zeros())
    }
}

pub(crate) const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}
