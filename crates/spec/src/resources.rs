//! The resource model. It mirrors the layout of CUTLASS's `SharedStorage` structs to the byte.

use std::fmt;

use crate::staging::{StagedTile, swizzle_span};
use crate::{Arch, DataType, KernelSpec, Order, Schedule};

pub(crate) const TENSOR_MEMORY_COLUMNS: u32 = 512;
pub(crate) const WARPGROUP: u32 = 128;
/// A pipeline stage has a full and an empty barrier, of 8 bytes each.
const BARRIER_PAIR: u64 = 16;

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
            Arch::Sm90 => rows_per_consumer(spec) * config.tile.n / WARPGROUP,
            Arch::Sm100 => 0,
        };
        let accumulator_stages = accumulator_stages(spec);
        Self {
            threads: threads(spec),
            stage_bytes: stage_bytes(spec),
            shared_bytes: shared_bytes(spec, spec.stages()) as u32,
            accumulator_registers,
            register_split: match (config.schedule.is_persistent(), accumulator_registers) {
                (false, _) => None,
                (true, ..208) => Some((40, 232)),
                (true, _) => Some((24, 240)),
            },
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

/// The most dynamic shared memory that a block can have. For sm80 kernels, on any supported GPU.
pub(crate) const fn shared_capacity(spec: &KernelSpec) -> u32 {
    1024 * if matches!(spec.arch(), Arch::Sm80) { 99 } else { 227 }
}

const fn threads(spec: &KernelSpec) -> u32 {
    match spec.config().schedule {
        Schedule::Multistage => {
            let (rows, columns) = warp_tile(spec);
            32 * (spec.config().tile.m / rows) * (spec.config().tile.n / columns)
        }
        Schedule::WarpSpecialized | Schedule::OneSm | Schedule::TwoSm => 2 * WARPGROUP,
        Schedule::Pingpong | Schedule::Cooperative => 3 * WARPGROUP,
        Schedule::Decode => consumers_per_tile(spec) * WARPGROUP + 32,
    }
}

/// The part of an sm80 tile that one warp computes.
pub(crate) const fn warp_tile(spec: &KernelSpec) -> (u32, u32) {
    let tile = spec.config().tile;
    (if matches!(spec.signature().a, DataType::F32) { 32 } else { tile.m / 2 }, tile.n / 2)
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

const fn accumulator_stages(spec: &KernelSpec) -> u32 {
    let config = spec.config();
    match spec.arch() {
        Arch::Sm80 | Arch::Sm90 => 0,
        Arch::Sm100 => min(4, 128 * TENSOR_MEMORY_COLUMNS / (config.block_rows() * config.tile.n)),
    }
}

const fn stage_bytes(spec: &KernelSpec) -> u32 {
    let (config, signature) = (spec.config(), spec.template_signature());
    config.tile.k
        * (config.block_rows() * signature.a.bytes()
            + config.staged_columns() * signature.b.bytes())
}

pub(crate) const fn default_stages(spec: &KernelSpec) -> u32 {
    match (spec.arch(), spec.config().load_bytes) {
        // cp.async moves at least 4 bytes. Below that, loads pass through two sets of registers.
        (Arch::Sm80, ..4) => 2,
        (Arch::Sm80, _) => min(4, most_stages(spec)),
        _ => most_stages(spec),
    }
}

/// The deepest pipeline that fits in shared memory.
pub(crate) const fn most_stages(spec: &KernelSpec) -> u32 {
    let mut stages = shared_capacity(spec) / stage_bytes(spec);
    while stages > 0
        && (shared_bytes(spec, stages) > shared_capacity(spec) as u64
            || !StagedTile::b(spec).stages_fit_period(stages))
    {
        stages -= 1;
    }
    stages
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
    let (rows, n) = (config.block_rows(), config.tile.n);
    let (rows, preferred_columns): (u32, u32) = match config.schedule {
        Schedule::Multistage | Schedule::Decode => return (rows, n),
        Schedule::WarpSpecialized | Schedule::Pingpong => (64, 32),
        Schedule::Cooperative => (128, 32),
        Schedule::OneSm | Schedule::TwoSm => match (signature.source, signature.d.bytes()) {
            (false, _) => (rows, if rows > 64 { 32 } else { 64 }),
            (true, 4) => (rows, if rows > 64 && n <= 128 { 16 } else { 32 }),
            (true, _) => (rows, if n <= 128 { 32 } else { 64 }),
        },
    };
    if matches!(spec.arch(), Arch::Sm90) && n < preferred_columns {
        (rows, n)
    } else {
        (rows, 1 << (n | preferred_columns).trailing_zeros())
    }
}

/// The size and alignment of a C++ struct.
#[derive(Clone, Copy)]
struct Extent {
    bytes: u64,
    align: u64,
}

impl Extent {
    const fn new(bytes: u64, align: u64) -> Self {
        Self { bytes: bytes.next_multiple_of(align), align }
    }

    /// A struct of `self` followed by `next`.
    const fn then(self, next: Self) -> Self {
        let bytes = self.bytes.next_multiple_of(next.align) + next.bytes;
        Self::new(bytes, max(self.align, next.align))
    }

    /// A union of the two.
    const fn or(self, other: Self) -> Self {
        Self::new(max(self.bytes, other.bytes), max(self.align, other.align))
    }
}

/// `sizeof(SharedStorage)` with this many stages.
pub(crate) const fn shared_bytes(spec: &KernelSpec, stages: u32) -> u64 {
    let mainloop = Extent::new(stages as u64 * stage_bytes(spec) as u64, mainloop_alignment(spec));
    let config = spec.config();
    let (epilogue, source_stages) =
        if config.direct_store { (Extent::new(1, 1), 0) } else { epilogue_storage(spec) };
    let load_barriers = (stages as u64 + source_stages as u64) * BARRIER_PAIR;
    // The barriers that order the warps, and the tile scheduler's state.
    let other_barriers = match config.schedule {
        Schedule::Multistage => return max(mainloop.bytes, sm80_epilogue_bytes(spec)),
        Schedule::Decode => {
            let sums = (config.tile.m + 4) * config.tile.n * 4;
            return max(mainloop.bytes, sums as u64) + load_barriers;
        }
        Schedule::WarpSpecialized => {
            return mainloop.or(epilogue).then(Extent::new(load_barriers, 16)).bytes;
        }
        Schedule::Pingpong => 64,
        Schedule::Cooperative => 32,
        Schedule::OneSm | Schedule::TwoSm => 132 + accumulator_stages(spec) as u64 * BARRIER_PAIR,
    };
    Extent::new(load_barriers + other_barriers, 16).then(epilogue.then(mainloop)).bytes
}

/// Eight rows of accumulators for each row of warps, padded, and double-buffered.
const fn sm80_epilogue_bytes(spec: &KernelSpec) -> u64 {
    2 * 16 * (spec.config().tile.n as u64 + 8) * 4
}

const fn mainloop_alignment(spec: &KernelSpec) -> u64 {
    match (spec.loads_a_into_registers(), spec.template_signature().b_is_k_major()) {
        (false, _) => 128,
        (true, false) => 256,
        (true, true) => 1024,
    }
}

/// The epilogue's buffers, and the depth of its pipeline for C.
const fn epilogue_storage(spec: &KernelSpec) -> (Extent, u32) {
    let (config, signature) = (spec.config(), spec.template_signature());
    let (rows, columns) = epilogue_tile(spec);
    let subtiles = config.block_rows() / rows * (config.tile.n / columns);
    let store_stages = min(subtiles, 2);
    let (source_stages, buffers) = match (signature.source, subtiles) {
        (false, _) => (min(subtiles, 4), store_stages),
        // C and D share their buffers, and need one more than the stores in flight.
        (true, ..=2) => (store_stages + 1, store_stages + 1),
        (true, _) => (min(subtiles, 4), min(subtiles, 4)),
    };
    let contiguous = match signature.d_order {
        Order::ColMajor => rows,
        Order::RowMajor if columns == config.tile.n => columns,
        Order::RowMajor => columns / epilogue_warps_along_n(spec),
    };
    // On sm100, M-major f32 has a swizzle of four lines instead of eight.
    let short_swizzle = matches!(
        (spec.arch(), signature.d_order, signature.d.bytes()),
        (Arch::Sm100, Order::ColMajor, 4)
    );
    let align = if short_swizzle { 4 } else { 8 } * swizzle_span(contiguous * signature.d.bytes());
    let bytes = buffers * rows * columns * signature.d.bytes();
    // The fusion callbacks' storage is empty, which in C++ still takes a byte.
    (Extent::new(bytes as u64 + 1, align as u64), source_stages)
}

pub(crate) const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}

const fn max(a: u64, b: u64) -> u64 {
    if a > b { a } else { b }
}
