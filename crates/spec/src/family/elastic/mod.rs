//! This crate's persistent kernel for Hopper and sm100, whose tile, cluster and schedule are chosen for each call.

mod cost;
mod limits;
mod narrow_cost;
mod partition;

pub(crate) use cost::FITTED;
pub(crate) use narrow_cost::FITTED as NARROW_FITTED;

use self::limits::Limits;
use super::common::grouped;
use super::common::wgmma;
use super::{Block, Family, Features, Outputs};
use crate::cpp::{Cpp, alias, constant, packing};
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, options, types};
use crate::select::{
    Candidate, Case, Estimate, Hardware, Partition, Problem, Raster, Shape, Swizzle, Tiling,
};
use crate::shared_memory::{
    BARRIER_PAIR, Extent, microscale_bytes, most_stages, row_bytes, shared_capacity,
};
use crate::{
    Abilities, Arch, Config, DataType, KernelSpec, Order, Scaling, Schedule, Signature, TileShape,
};

/// The rows of one `wgmma`.
const ATOM_ROWS: u32 = 64;
const CONSUMERS: u32 = 2;
/// A chunk of accumulators is an atom's rows by this many tokens.
const CHUNK_TOKENS: u32 = 32;
/// The chunks of D that each consumer has room for in shared memory.
const RING_BUFFERS: u32 = 3;
/// The bytes of each line of a stage.
const SPAN_BYTES: u32 = 128;
/// A chunk's sums.
const CHUNK_BYTES: u32 = ATOM_ROWS * CHUNK_TOKENS * 4;
/// NVFP4's and MX's scales come in tiles of this many rows, and so must both operands.
const MICROSCALED_SIDE: u32 = 128;

pub(crate) struct Elastic;

impl Elastic {
    /// A linear layer's. `wgmma` also transposes 16-bit weights.
    pub const fn takes_layouts(signature: Signature) -> bool {
        matches!((signature.a_order, signature.d_order), (Order::RowMajor, Order::RowMajor))
            && (matches!(signature.b_order, Order::ColMajor) || signature.b.bits() == 16)
    }

    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        // Blackwell's FP8 sums are accurate at full speed.
        signature.fast_accumulation &= matches!(config.schedule, Schedule::Elastic);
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
        require!(
            !uses_tcgen05(spec) || !spec.is_blockwise(),
            Scales,
            "on sm100 the elastic kernel takes no blockwise scales; use OneSm or TwoSm",
        );
        require!(
            !signature.stores_nvfp4(),
            Types,
            "the elastic kernel stores by TMA, and so no scales; use OneSm or TwoSm for an NVFP4 D",
        );
        require!(
            takes_gate_source(config.schedule, signature),
            Gating,
            "with narrow weights Hopper's elastic kernel takes no C for its gates; use a streaming one",
        );
        let TileShape { m, n, k: depth } = Limits::of(spec).nominal_tile();
        require!(
            config.tile.m == m && config.tile.n == n && config.tile.k == depth,
            TileM,
            "each call chooses the elastic kernel's tile, and its name has the one that fills its \
             accumulators; use #x#x#",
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
        let registers = Limits::of(spec).half_chunks / 2 * ATOM_ROWS * CHUNK_TOKENS / WARPGROUP;
        Block {
            threads: (CONSUMERS + 1) * WARPGROUP,
            accumulator_registers: if uses_tcgen05(spec) { 0 } else { registers },
            register_split: Some((40, 232)),
            accumulator_stages: uses_tcgen05(spec) as u32,
        }
    }

    /// It takes all that there is, whatever the tile.
    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let tile = spec.config().tile;
        match (stages * tile_bytes(spec, tile.m, tile.n) as u64)
            .saturating_sub(pipeline_bytes(spec) as u64)
        {
            0 => own_bytes(spec) as u64,
            excess => shared_capacity(spec) as u64 + excess,
        }
    }
}

impl Family for Elastic {
    fn cluster_multiples(_: &KernelSpec) -> &'static [u32] {
        &[1, 2, 3, 4, 6, 8, 12, 16]
    }

    fn cpp(spec: &KernelSpec) -> Cpp {
        let limits = Limits::of(spec);
        let (mainloop, header, widths) = if is_microscaled(spec) {
            ("MicroscaledTcgen05", "gemm/sm100/elastic_microscaled", Vec::new())
        } else if uses_tcgen05(spec) {
            ("Tcgen05", "gemm/sm100/elastic_mainloop", Vec::new())
        } else {
            ("Wgmma", "gemm/sm90/elastic_mainloop", Vec::from_iter((8..=256).step_by(8)))
        };
        let members = vec![
            alias("Mainloop", format!("cutlass_rs::elastic::{mainloop}")),
            constant("kSharedBytes", own_bytes(spec)),
            packing(spec.signature()),
            constant("kBlockwise", spec.is_blockwise()),
            constant("kPromotes", limits.promotes),
            constant("kTokenStep", token_step(spec)),
            constant("kMostStages", stage_limit(spec)),
            constant("kPipelineBytes", pipeline_bytes(spec)),
            constant("kMostAtoms", limits.atoms),
            constant("kWidestTile", limits.tokens),
            constant("kHalfChunks", limits.half_chunks),
            constant("kChunkTokens", CHUNK_TOKENS),
            constant("kRingBuffers", RING_BUFFERS),
        ];
        let kernel = wgmma::cpp("gemm/elastic/kernel", "elastic::Kernel", &widths, members);
        Cpp { second_header: Some(header), ..kernel }
    }

    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        use DataType::{Bf16, E2m1, E4m3, E5m2, F16, I8, Tf32};
        let (schedule, serves) = if abilities.arch == Arch::Sm100 {
            let has_type = matches!(signature.a, F16 | Bf16 | Tf32 | E4m3 | E5m2 | E2m1 | I8);
            (Schedule::ElasticTcgen05, has_type && signature.scaling != Scaling::Blockwise)
        } else {
            (Schedule::Elastic, wgmma::serves(abilities, signature))
        };
        let TileShape { m, n, k } = Limits::on(schedule.arch(), signature).nominal_tile();
        let serves = serves
            && Self::takes_layouts(signature)
            && takes_gate_source(schedule, signature)
            && !signature.grouped
            && !signature.stores_nvfp4();
        Vec::from_iter(serves.then(|| Config::new(schedule, m, n, k)))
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
        let token_bytes = shape.k as f32 * spec.signature().a.bits() as f32 / 8.0;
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

/// ptxas serializes the `wgmma` of narrow weights beside that epilogue, however small the tile.
const fn takes_gate_source(schedule: Schedule, signature: Signature) -> bool {
    let is_narrow_on_hopper = signature.packing.is_some() && matches!(schedule, Schedule::Elastic);
    !(is_narrow_on_hopper && signature.gated && signature.source)
}

const fn uses_tcgen05(spec: &KernelSpec) -> bool {
    matches!(spec.config().schedule, Schedule::ElasticTcgen05)
}

const fn is_microscaled(spec: &KernelSpec) -> bool {
    spec.signature().scaling.is_micro()
}

/// Its shared memory. On sm100 it leaves a little, without which it could not be emulated.
const fn own_bytes(spec: &KernelSpec) -> u32 {
    shared_capacity(spec) - if uses_tcgen05(spec) { 1024 } else { 0 }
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
    row_bytes(spec, rows).next_multiple_of(8 * SPAN_BYTES)
        + columns * slabs(spec) * SPAN_BYTES
        + microscale_bytes(spec, 2 * MICROSCALED_SIDE)
}

const fn ring_bytes(spec: &KernelSpec) -> u32 {
    let signature = spec.signature();
    let row = ATOM_ROWS / signature.columns_per_output() * signature.d.bytes();
    CONSUMERS * RING_BUFFERS * CHUNK_TOKENS * row
}

/// What the epilogue's buffers and vectors, the scales and the barriers leave for the stages.
const fn pipeline_bytes(spec: &KernelSpec) -> u32 {
    let signature = spec.signature();
    let limits @ Limits { atoms, .. } = Limits::of(spec);
    let (channels, tokens) = (atoms * ATOM_ROWS, limits.most_tokens(1));
    let factors = if signature.scaling.has_row_scales() { channels + tokens } else { 1 };
    let vectors = Extent::new(4 * (channels + factors + 1) as u64, 16).bytes;
    let channel_scales = CONSUMERS * atoms * signature.columns_per_output();
    let scales = if spec.is_blockwise() { tokens + channel_scales } else { 0 };
    let per_stage = Extent::new(4 * scales as u64, 16).bytes + BARRIER_PAIR;
    let per_consumer = vectors + BARRIER_PAIR + 8 * RING_BUFFERS as u64;
    let mainloop = match (uses_tcgen05(spec), is_microscaled(spec)) {
        (false, _) => 0,
        (true, false) => 3 * BARRIER_PAIR + 8,
        (true, true) => 5 * BARRIER_PAIR + (CONSUMERS * CHUNK_BYTES) as u64,
    };
    let others = stage_limit(spec) as u64 * per_stage
        + CONSUMERS as u64 * per_consumer
        + BARRIER_PAIR
        + mainloop;
    own_bytes(spec) - ring_bytes(spec) - others.next_multiple_of(1024) as u32
}
