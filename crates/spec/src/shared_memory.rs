//! The model of shared memory. It mirrors the layout of the kernels' C++ structs to the byte.

use crate::resources::{
    accumulator_stages, consumers_per_tile, epilogue_tile, epilogue_warps_along_n, min,
};
use crate::staging::{StagedTile, swizzle_span};
use crate::{Arch, KernelSpec, Order, Scaling, Schedule};

/// A pipeline stage has a full and an empty barrier, of 8 bytes each.
const BARRIER_PAIR: u64 = 16;

/// The most dynamic shared memory that a block can have. For sm80 kernels, on any supported GPU.
pub(crate) const fn shared_capacity(spec: &KernelSpec) -> u32 {
    1024 * if matches!(spec.arch(), Arch::Sm80) { 99 } else { 227 }
}

pub(crate) const fn stage_bytes(spec: &KernelSpec) -> u32 {
    let (config, signature) = (spec.config(), spec.template_signature());
    let bits =
        config.block_rows() * signature.a.bits() + config.staged_columns() * signature.b.bits();
    config.tile.k / 8 * bits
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
    let (config, stages) = (spec.config(), stages as u64);
    let operands = Extent::new(stages * stage_bytes(spec) as u64, mainloop_alignment(spec));
    let (scales, vectors) = (block_scales(spec, stages), vectors(spec));
    let (rows, columns) = (config.tile.m as u64, config.tile.n as u64);
    let mainloop = operands.then(scales);
    if spec.signature().grouped {
        // On sm90, each warp that stores has room to trade its results.
        let warps =
            if matches!(spec.arch(), Arch::Sm90) { 4 * consumers_per_tile(spec) } else { 0 };
        let epilogue = vectors.then(Extent::new(warps as u64 * 1056, 16));
        return grouped_overhead(spec, stages) + epilogue.then(mainloop).bytes;
    }
    // The barriers that order the warps, and the tile scheduler's state.
    let other_barriers = match config.schedule {
        Schedule::Multistage => {
            return max(operands.bytes, rows * (columns + 8) * number_bytes(spec)) + vectors.bytes;
        }
        Schedule::Decode => {
            let tile = max(operands.bytes, (rows + 4) * columns * 4);
            return tile + vectors.bytes + stages * BARRIER_PAIR + scales.bytes;
        }
        Schedule::WarpSpecialized => 0,
        Schedule::Pingpong => 64,
        Schedule::Cooperative => 32,
        Schedule::OneSm | Schedule::TwoSm => {
            let accumulators = accumulator_stages(spec) as u64;
            if spec.is_blockwise() {
                // The scales have a pipeline of their own, and the scheduler's is deeper.
                (stages + accumulators) * BARRIER_PAIR + 52 + 48 * (accumulators + 1)
            } else {
                accumulators * BARRIER_PAIR + 132
            }
        }
    };
    let (epilogue, source_stages) = epilogue_storage(spec);
    let barriers = Extent::new((stages + source_stages as u64) * BARRIER_PAIR + other_barriers, 16);
    match config.schedule {
        Schedule::WarpSpecialized => mainloop.or(epilogue).then(barriers).bytes,
        _ => barriers.then(epilogue.then(mainloop)).bytes,
    }
}

/// A grouped kernel's barriers, its scheduler's tiles, and the TMA descriptors that it edits.
const fn grouped_overhead(spec: &KernelSpec, stages: u64) -> u64 {
    const DESCRIPTOR: u64 = 128;
    let pipelines = (stages + accumulator_stages(spec) as u64) * BARRIER_PAIR;
    let (others, editors) = match spec.config().schedule {
        Schedule::Pingpong => (320, 1),
        Schedule::Cooperative => (288, 1),
        _ if spec.is_blockwise() => (stages * BARRIER_PAIR + 116, 1),
        // Four warps edit descriptors ahead of the one that loads.
        _ => (644, 5),
    };
    // The epilogue has none, and is padded to the size of one.
    let descriptors = if spec.signature().scaling.is_micro() { 5 } else { 3 };
    (pipelines + others).next_multiple_of(DESCRIPTOR) + editors * descriptors * DESCRIPTOR
}

/// The size of the numbers that the epilogue works in.
const fn number_bytes(spec: &KernelSpec) -> u64 {
    max(4, spec.signature().d.bytes() as u64)
}

/// A tile's part of the bias and of the row scales, with alpha and the output's scale.
const fn vectors(spec: &KernelSpec) -> Extent {
    let (tokens, channels) = spec.tokens_and_channels();
    let factors = if spec.signature().scaling.has_row_scales() { tokens + channels } else { 1 };
    Extent::new((channels + factors + 1) as u64 * number_bytes(spec), 16)
}

/// Every stage's scales along K.
const fn block_scales(spec: &KernelSpec, stages: u64) -> Extent {
    let (config, scaling) = (spec.config(), spec.signature().scaling);
    let Some(group) = scaling.group() else { return Extent::new(0, 1) };
    let groups = config.tile.k.div_ceil(group) as u64;
    let (tokens, channels) = (spec.tokens_and_channels().0 as u64, channel_scales(spec) as u64);
    match (scaling, spec.arch()) {
        (Scaling::Blockwise, Arch::Sm100) => {
            Extent::new(stages * tokens * 4, 16).then(Extent::new(stages * channels * 4, 16))
        }
        (Scaling::Blockwise, _) => {
            Extent::new(stages * (groups * (tokens + channels) * 4).next_multiple_of(16), 16)
        }
        _ => Extent::new(stages * groups * (128 + config.tile.n.next_multiple_of(128) as u64), 16),
    }
}

/// How many blockwise scales a tile's channels have, for each 128 elements of K.
pub(crate) const fn channel_scales(spec: &KernelSpec) -> u32 {
    let (channels, signature) = (spec.tokens_and_channels().1, spec.signature());
    match (spec.config().schedule, signature.gated) {
        (Schedule::Decode, _) | (Schedule::OneSm | Schedule::TwoSm, true) => channels / 8,
        _ => (channels >> (channels | 128).trailing_zeros()) * signature.columns_per_output(),
    }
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
    // An empty struct still takes a byte.
    let empty = Extent::new(1, 1);
    let is_sm100 = matches!(spec.arch(), Arch::Sm100);
    // On sm90 the vectors have barriers of their own.
    let vectors = Extent::new(vectors(spec).bytes + if is_sm100 { 0 } else { BARRIER_PAIR }, 16);
    if config.direct_store {
        // A pipeline of no stages is padded to the size of one.
        return (if is_sm100 { vectors } else { empty.then(vectors) }, 1);
    }
    let (rows, columns) = epilogue_tile(spec);
    let subtiles = config.block_rows() / rows * (spec.stored_columns() / columns);
    let store_stages = min(subtiles, 2);
    let (source_stages, buffers) = match (signature.source, subtiles) {
        (false, _) => (min(subtiles, 4), store_stages),
        // C and D share their buffers, and need one more than the stores in flight.
        (true, ..=2) => (store_stages + 1, store_stages + 1),
        (true, _) => (min(subtiles, 4), min(subtiles, 4)),
    };
    let contiguous = match signature.d_order {
        Order::ColMajor => rows,
        Order::RowMajor if columns == spec.stored_columns() => columns,
        Order::RowMajor => columns / epilogue_warps_along_n(spec),
    };
    // On sm100, M-major f32 has a swizzle of four lines instead of eight.
    let short_swizzle = matches!(
        (spec.arch(), signature.d_order, signature.d.bytes()),
        (Arch::Sm100, Order::ColMajor, 4)
    );
    let align = if short_swizzle { 4 } else { 8 } * swizzle_span(contiguous * signature.d.bytes());
    let bytes = buffers * rows * columns * signature.d.bytes();
    let buffers = Extent::new(bytes as u64, align as u64);
    // On sm100 the vectors take the place of CUTLASS's empty callbacks.
    let stock = if is_sm100 { buffers } else { buffers.then(empty) };
    (stock.then(vectors), source_stages)
}

const fn max(a: u64, b: u64) -> u64 {
    if a > b { a } else { b }
}
