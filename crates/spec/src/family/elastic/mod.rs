//! This crate's persistent Hopper kernel, whose tile, cluster and schedule are chosen for each call.

mod cost;
mod narrow_cost;
mod partition;

pub(crate) use cost::FITTED;
pub(crate) use narrow_cost::FITTED as NARROW_FITTED;

use super::common::grouped;
use super::common::wgmma;
use super::{Block, Family, Features, Outputs};
use crate::cpp::{Cpp, constant, packing};
use crate::packing::{Code, Offset, Packing, RECORD_DEPTH};
use crate::resources::{WARPGROUP, min};
use crate::rules::{Verdict, options, types};
use crate::select::{
    Candidate, Case, Estimate, Hardware, Partition, Problem, Raster, Shape, Swizzle, Tiling,
};
use crate::shared_memory::{BARRIER_PAIR, Extent, most_stages, row_bytes, shared_capacity};
use crate::{Abilities, Config, DataType, KernelSpec, Order, Scaling, Schedule, Signature};

/// The rows of one `wgmma`.
const ATOM_ROWS: u32 = 64;
const CONSUMERS: u32 = 2;
/// A chunk of accumulators is an atom's rows by this many tokens.
const CHUNK_TOKENS: u32 = 32;
/// The chunks of D that each consumer has room for in shared memory.
const RING_BUFFERS: u32 = 3;
/// The bytes of each line of a stage.
const SPAN_BYTES: u32 = 128;

/// What bounds a tile.
struct Limits {
    /// Those that one consumer takes.
    atoms: u32,
    tokens: u32,
    /// The registers that a mainloop has for its sums and scales, in halves of a chunk.
    half_chunks: u32,
    /// The elements of K in one step.
    depth: u32,
}

impl Limits {
    const fn of(signature: Signature) -> Self {
        let Some(packing) = signature.packing else {
            return Self { atoms: 3, tokens: 256, half_chunks: 25, depth: signature.a.per_span() };
        };
        // Three stages of a record's depth must fit. Expanding takes registers for each atom's
        // scales, and ptxas serializes wgmma if it is short of them.
        let (atoms, tokens) = match packing {
            Packing { offset: Offset::Minimum, .. } => (1, 160),
            Packing { code: Code::U4 | Code::U8, .. } if packing.groups() > 1 => (1, 192),
            _ => (2, 192),
        };
        Self { atoms, tokens, half_chunks: 16, depth: RECORD_DEPTH }
    }
}

pub(crate) struct Elastic;

impl Elastic {
    /// A linear layer's. `wgmma` also transposes 16-bit weights.
    pub const fn takes_layouts(signature: Signature) -> bool {
        matches!((signature.a_order, signature.d_order), (Order::RowMajor, Order::RowMajor))
            && (matches!(signature.b_order, Order::ColMajor) || signature.b.bits() == 16)
    }

    pub const fn normalize(_: &mut Signature, config: &mut Config) {
        config.swapped = true;
    }

    pub const fn features(_: &KernelSpec) -> Features {
        Features {
            uses_tma: true,
            is_persistent: true,
            splits_k: true,
            shares_sms: false,
            chooses_tile: true,
            has_stream_k: false,
            gates_when_swapped: true,
            follows_traversal: true,
            prefetches: true,
            invariant_for: Outputs::Aligned,
            default_stage_limit: u32::MAX,
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        let (config, signature) = (spec.config(), spec.signature());
        attempt!(types::for_tma_mainloop(spec));
        attempt!(grouped::refuse(spec));
        attempt!(options::check(spec));
        require!(
            Self::takes_layouts(signature),
            OperandLayout,
            "the elastic kernel takes a row-major A and D, and unless the inputs have 16 bits a \
             column-major B; use Pingpong",
        );
        require!(
            !config.direct_store,
            Alignment,
            "the elastic kernel stores by TMA; remove DirectStore"
        );
        let ((m, n), depth) = (nominal_tile(signature), Limits::of(signature).depth);
        require!(
            config.tile.m == m && config.tile.n == n && config.tile.k == depth,
            TileM,
            "each call chooses the elastic kernel's tile, and its name has the one that fills its \
             registers; use #x#x#",
            m,
            n,
            depth,
        );
        require!(
            config.cluster.m == 1 && config.cluster.n == 1,
            ClusterSize,
            "each call chooses the elastic kernel's cluster; use 1x1",
        );
        require!(
            spec.stages() == most_stages(spec),
            Stages,
            "the elastic kernel always has as many stages as fit; use #",
            most_stages(spec),
        );
        Ok(())
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        Block {
            threads: (CONSUMERS + 1) * WARPGROUP,
            accumulator_registers: Limits::of(spec.signature()).half_chunks / 2
                * ATOM_ROWS
                * CHUNK_TOKENS
                / WARPGROUP,
            register_split: Some((40, 232)),
            accumulator_stages: 0,
        }
    }

    /// It takes all that there is, whatever the tile.
    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let tile = spec.config().tile;
        let excess = (stages * tile_bytes(spec, tile.m, tile.n) as u64)
            .saturating_sub(pipeline_bytes(spec) as u64);
        shared_capacity(spec) as u64 + excess
    }
}

impl Family for Elastic {
    fn cluster_multiples(_: &KernelSpec) -> &'static [u32] {
        &[1, 2, 3, 4, 6, 8, 12, 16]
    }

    fn cpp(spec: &KernelSpec) -> Cpp {
        let limits = Limits::of(spec.signature());
        let members = vec![
            packing(spec.signature()),
            constant("kBlockwise", spec.is_blockwise()),
            constant("kPromotes", wgmma::promotes(spec.signature())),
            constant("kTokenStep", token_step(spec)),
            constant("kMostStages", stage_limit(spec)),
            constant("kPipelineBytes", pipeline_bytes(spec)),
            constant("kMostAtoms", limits.atoms),
            constant("kWidestTile", limits.tokens),
            constant("kHalfChunks", limits.half_chunks),
            constant("kChunkTokens", CHUNK_TOKENS),
            constant("kRingBuffers", RING_BUFFERS),
        ];
        let widths = Vec::from_iter((8..=256).step_by(8));
        wgmma::cpp("gemm/sm90/elastic/kernel", "elastic::Kernel", &widths, members)
    }

    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        let (m, n) = nominal_tile(signature);
        let serves = wgmma::serves(abilities, signature)
            && Self::takes_layouts(signature)
            && !signature.grouped;
        Vec::from_iter(
            serves.then(|| Config::new(Schedule::Elastic, m, n, Limits::of(signature).depth)),
        )
    }

    fn partitions(candidate: &Candidate, problem: &Problem, visit: impl FnMut(Partition)) {
        partition::promising(candidate, problem, visit);
    }

    fn admits(candidate: &Candidate, problem: &Problem, partition: Partition) -> bool {
        partition::is_legal(candidate, problem, partition)
    }

    fn stages(spec: &KernelSpec, tiling: &Tiling) -> u32 {
        partition::stages(spec, tiling)
    }

    fn grid_y(_: &KernelSpec, tiling: &Tiling) -> u64 {
        (tiling.partition.cluster.n * tiling.partition.splits).into()
    }

    /// All the tokens pass over each tile of the weights, unless they are too many for L2. Then a band
    /// of them does, which is wide enough to make a wave square.
    fn traversal(
        spec: &KernelSpec,
        tiling: &Tiling,
        shape: Shape,
        hardware: &Hardware,
    ) -> (Raster, Swizzle) {
        let Partition { rows, columns, cluster, .. } = tiling.partition;
        let token_bytes = shape.k as f32 * spec.signature().a.bytes() as f32;
        let fitting = hardware.l2_bytes / 4.0 / token_bytes;
        let square = ((hardware.sm_count * rows * columns) as f32).sqrt();
        let band = fitting.max(square) / (columns * cluster.n) as f32;
        if tiling.waves() == 1 || tiling.clusters_n as f32 <= 1.3 * band {
            return (Raster::AlongM, Swizzle::Off);
        }
        let nearest = Swizzle::ALL.iter().rfind(|&&swizzle| f32::from(swizzle as u8) <= 1.4 * band);
        (Raster::AlongN, nearest.copied().unwrap_or(Swizzle::Off))
    }

    /// Up to half of L2. The kernel stops prefetching as soon as the previous one ends.
    fn prefetch_steps(spec: &KernelSpec, tiling: &Tiling, hardware: &Hardware) -> u32 {
        let Partition { rows, splits, .. } = tiling.partition;
        let readers = (tiling.blocks_m * u64::from(splits)).min(tiling.slots);
        let bytes_per_step = readers * u64::from(row_bytes(spec, rows));
        (hardware.l2_bytes as u64 / 2 / bytes_per_step).min(tiling.steps) as u32
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        cost::estimate(case)
    }
}

/// The tile of two atoms for each consumer, if it takes that many.
const fn nominal_tile(signature: Signature) -> (u32, u32) {
    let atoms = min(2, Limits::of(signature).atoms);
    (CONSUMERS * atoms * ATOM_ROWS, most_tokens(signature, atoms))
}

/// For a consumer of this many atoms. A promoting mainloop's partial sum takes the registers of one
/// more, and the tokens' blockwise scales those of half of one.
const fn most_tokens(signature: Signature, atoms: u32) -> u32 {
    let halves = 2 * (atoms + wgmma::promotes(signature) as u32)
        + matches!(signature.scaling, Scaling::Blockwise) as u32;
    let limits = Limits::of(signature);
    min(limits.half_chunks / halves * CHUNK_TOKENS, limits.tokens)
}

/// Most of the instructions for i8 come only in every other width, and the loops that expand narrow
/// weights are slow to compile.
const fn token_step(spec: &KernelSpec) -> u32 {
    let signature = spec.signature();
    if matches!(signature.a, DataType::I8) || signature.packing.is_some() { 16 } else { 8 }
}

/// Each stage has barriers, and perhaps blockwise scales, whatever its size.
const fn stage_limit(spec: &KernelSpec) -> u32 {
    if spec.is_blockwise() { 8 } else { 16 }
}

/// The lines that a stage has for each token.
const fn slabs(spec: &KernelSpec) -> u32 {
    spec.config().tile.k / spec.signature().a.per_span()
}

/// The size of a stage of any tile. Its tokens start at a whole period of their swizzle.
const fn tile_bytes(spec: &KernelSpec, rows: u32, columns: u32) -> u32 {
    row_bytes(spec, rows).next_multiple_of(8 * SPAN_BYTES) + columns * slabs(spec) * SPAN_BYTES
}

const fn ring_bytes(spec: &KernelSpec) -> u32 {
    let signature = spec.signature();
    let row = ATOM_ROWS / signature.columns_per_output() * signature.d.bytes();
    CONSUMERS * RING_BUFFERS * CHUNK_TOKENS * row
}

/// What the epilogue's buffers and vectors, the scales and the barriers leave for the stages.
const fn pipeline_bytes(spec: &KernelSpec) -> u32 {
    let signature = spec.signature();
    let atoms = Limits::of(signature).atoms;
    let (channels, tokens) = (atoms * ATOM_ROWS, most_tokens(signature, 1));
    let factors = if signature.scaling.has_row_scales() { channels + tokens } else { 1 };
    let vectors = Extent::new(4 * (channels + factors + 1) as u64, 16).bytes;
    let channel_scales = CONSUMERS * atoms * signature.columns_per_output();
    let scales = if spec.is_blockwise() { tokens + channel_scales } else { 0 };
    let per_stage = Extent::new(4 * scales as u64, 16).bytes + BARRIER_PAIR;
    let per_consumer = vectors + BARRIER_PAIR + 8 * RING_BUFFERS as u64;
    let others =
        stage_limit(spec) as u64 * per_stage + CONSUMERS as u64 * per_consumer + BARRIER_PAIR;
    shared_capacity(spec) - ring_bytes(spec) - others.next_multiple_of(1024) as u32
}
