//! The resource model. It mirrors the layout of CUTLASS's `SharedStorage` structs to the byte.

use std::fmt;

use crate::staging::{StagedTile, swizzle_span};
use crate::{Arch, KernelSpec, Order, Schedule};

/// The most dynamic shared memory that an sm90 or sm100 block can have.
pub(crate) const SHARED_CAPACITY: u32 = 227 * 1024;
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
        let shares_registers =
            matches!(config.schedule, Schedule::Pingpong | Schedule::Cooperative);
        let accumulator_registers = match spec.arch() {
            Arch::Sm90 => rows_per_consumer(spec) * config.tile.n / WARPGROUP,
            Arch::Sm100 => 0,
        };
        let accumulator_stages = accumulator_stages(spec);
        Self {
            threads: if shares_registers { 3 * WARPGROUP } else { 2 * WARPGROUP },
            stage_bytes: stage_bytes(spec),
            shared_bytes: shared_bytes(spec, spec.stages()) as u32,
            accumulator_registers,
            register_split: match (shares_registers, accumulator_registers) {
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

/// The rows of the tile that one sm90 consumer warpgroup accumulates.
pub(crate) const fn rows_per_consumer(spec: &KernelSpec) -> u32 {
    let config = spec.config();
    if matches!(config.schedule, Schedule::Cooperative) { config.tile.m / 2 } else { config.tile.m }
}

const fn accumulator_stages(spec: &KernelSpec) -> u32 {
    let config = spec.config();
    match spec.arch() {
        Arch::Sm90 => 0,
        Arch::Sm100 => min(4, 128 * TENSOR_MEMORY_COLUMNS / (config.block_rows() * config.tile.n)),
    }
}

const fn stage_bytes(spec: &KernelSpec) -> u32 {
    let (config, signature) = (spec.config(), spec.template_signature());
    config.tile.k
        * (config.block_rows() * signature.a.bytes()
            + config.staged_columns() * signature.b.bytes())
}

/// The deepest pipeline that fits in shared memory.
pub(crate) const fn most_stages(spec: &KernelSpec) -> u32 {
    let mut stages = SHARED_CAPACITY / stage_bytes(spec);
    while stages > 0
        && (shared_bytes(spec, stages) > SHARED_CAPACITY as u64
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
    let (epilogue, source_stages) = epilogue_storage(spec);
    let load_barriers = (stages as u64 + source_stages as u64) * BARRIER_PAIR;
    // The barriers that order the warps, and the tile scheduler's state.
    let other_barriers = match spec.config().schedule {
        Schedule::WarpSpecialized => {
            return mainloop.or(epilogue).then(Extent::new(load_barriers, 16)).bytes;
        }
        Schedule::Pingpong => 64,
        Schedule::Cooperative => 32,
        Schedule::OneSm | Schedule::TwoSm => 132 + accumulator_stages(spec) as u64 * BARRIER_PAIR,
    };
    Extent::new(load_barriers + other_barriers, 16).then(epilogue.then(mainloop)).bytes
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
