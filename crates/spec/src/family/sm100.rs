//! CUTLASS's 1-SM and 2-SM kernels for data-centre Blackwell.

use super::common::collective::{self, Subtile, common_power_of_two};
use super::common::tiles;
use super::{Block, Family, Features, Outputs};
use crate::Schedule::{OneSm, TwoSm};
use crate::cpp::{Cpp, alias, constant};
use crate::resources::{WARPGROUP, min};
use crate::rules::{Verdict, cluster, is_multiple_up_to, nearest_multiple, options, tile, types};
use crate::select::{Case, Costs, Estimate, Tiling};
use crate::shared_memory::{BARRIER_PAIR, Extent, microscale_bytes, operand_stages, vectors};
use crate::{Abilities, Arch, Config, DataType, KernelSpec, Order, Scaling, Signature};

const TENSOR_MEMORY_COLUMNS: u32 = 512;
/// An SM's multiplications in a cycle, times the bytes of an element.
pub(super) const RATE: f32 = 8192.0;

pub(crate) struct Sm100;

impl Sm100 {
    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        // Blackwell's FP8 sums are accurate at full speed.
        signature.fast_accumulation = false;
        // CUTLASS's TMA epilogue stores one element for each accumulator, and nothing else.
        config.direct_store |= signature.gated || signature.stores_nvfp4();
    }

    pub const fn features(_: &KernelSpec) -> Features {
        Features {
            uses_tma: true,
            is_persistent: false,
            splits_k: false,
            shares_sms: false,
            chooses_tile: false,
            has_stream_k: true,
            gates_when_swapped: true,
            follows_traversal: true,
            prefetches: false,
            invariant_for: Outputs::Any,
            default_stage_limit: u32::MAX,
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        attempt!(types::for_tma_mainloop(spec));
        check_mainloop(spec)
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let (warpgroups, register_split) =
            if spec.is_blockwise() { (3, Some((48, 256))) } else { (2, None) };
        Block {
            threads: warpgroups * WARPGROUP,
            accumulator_registers: 0,
            register_split,
            accumulator_stages: accumulator_stages(spec),
        }
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let accumulators = accumulator_stages(spec) as u64;
        // The barriers that order the warps, and the tile scheduler's state.
        let others = if spec.is_blockwise() {
            // The scales have a pipeline of their own, and the scheduler's is deeper.
            (stages + accumulators) * BARRIER_PAIR + 52 + 48 * (accumulators + 1)
        } else {
            accumulators * BARRIER_PAIR + 132
        };
        // The vectors take the place of CUTLASS's empty callbacks.
        let (epilogue, source_stages) = if spec.config().direct_store {
            // A pipeline of no stages is padded to the size of one.
            (vectors(spec), 1)
        } else {
            let (buffers, source_stages) = subtile(spec).buffers(spec);
            (buffers.then(vectors(spec)), source_stages)
        };
        let barriers = Extent::new((stages + source_stages as u64) * BARRIER_PAIR + others, 16);
        barriers.then(epilogue.then(mainloop_storage(spec, stages))).bytes
    }
}

impl Family for Sm100 {
    fn cpp(spec: &KernelSpec) -> Cpp {
        Cpp::new("gemm/sm100/dense", "DenseSm100", members(spec))
    }

    /// The tiles that vLLM and PyTorch use. None has been timed here.
    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        let is_wide_float = matches!(signature.a, DataType::F32 | DataType::F64);
        if signature.grouped || abilities.arch != Arch::Sm100 || is_wide_float {
            return Vec::new();
        }
        let tile = tiles(signature);
        let (general, for_linear_layers) = match signature.scaling {
            Scaling::Blockwise => (
                [tile(TwoSm, 256, 128, 1), tile(OneSm, 64, 128, 1)],
                [16, 32, 64].map(|n| tile(OneSm, 128, n, 1).with_swap().with_direct_store()).into(),
            ),
            Scaling::Nvfp4 | Scaling::Mx => (
                [tile(TwoSm, 256, 256, 1), tile(OneSm, 128, 128, 1)],
                vec![tile(OneSm, 128, 64, 1).with_direct_store()],
            ),
            Scaling::Unscaled | Scaling::Rows => {
                // The elastic kernel takes few tokens.
                let others = vec![
                    tile(TwoSm, 128, 128, 1),
                    tile(TwoSm, 256, 192, 1),
                    tile(TwoSm, 256, 128, 1).with_cluster(2, 2),
                    tile(OneSm, 128, 256, 1).with_cluster(2, 1),
                ];
                ([tile(TwoSm, 256, 256, 1), tile(OneSm, 64, 128, 1)], others)
            }
        };
        let mut configs = Vec::from(general);
        configs.push(tile(TwoSm, 256, 128, 1).with_direct_store());
        if signature.is_linear() {
            configs.extend(for_linear_layers);
        }
        configs
    }

    /// The raster order puts the longer side first.
    fn grid_y(_: &KernelSpec, tiling: &Tiling) -> u64 {
        tiling.blocks_m.min(tiling.blocks_n)
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        case.with_fixed_tile(Costs::new(RATE, collective::exposed_cycles(spec, tiling, 0.0)))
    }
}

pub(super) const fn accumulator_stages(spec: &KernelSpec) -> u32 {
    let config = spec.config();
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
const fn warps_along_n(spec: &KernelSpec) -> u32 {
    let config = spec.config();
    if matches!(config.schedule, TwoSm) && config.tile.m == 128 { 2 } else { 1 }
}

/// CUTLASS's own choice, except where that does not divide N. There CUTLASS falls back to the whole
/// tile, which wastes shared memory and sometimes fails to compile.
const fn subtile(spec: &KernelSpec) -> Subtile {
    let signature = spec.template_signature();
    let (rows, n) = (spec.config().block_rows(), spec.config().tile.n);
    let preferred = match (signature.stores_with_source(), signature.d.bytes()) {
        // Overlapping accumulators share one subtile, and the scales need that many columns.
        _ if signature.scaling.is_micro() && n == 256 => 64,
        (false, _) if rows > 64 => 32,
        (false, _) => 64,
        (true, 4) if rows > 64 && n <= 128 => 16,
        (true, 4) => 32,
        (true, _) if n <= 128 => 32,
        (true, _) => 64,
    };
    let is_m_major_f32 = matches!((signature.d_order, signature.d.bytes()), (Order::ColMajor, 4));
    Subtile {
        rows,
        columns: common_power_of_two(n, preferred),
        warps_along_n: warps_along_n(spec),
        swizzle_rows: if is_m_major_f32 { 4 } else { 8 },
    }
}

/// The stages of A and B, and of their scales along K.
pub(super) const fn mainloop_storage(spec: &KernelSpec, stages: u64) -> Extent {
    let (tile, signature) = (spec.config().tile, spec.signature());
    let scales = match signature.scaling.group() {
        None => Extent::NONE,
        Some(_) if spec.is_blockwise() => {
            let (tokens, channels) = spec.tokens_and_channels();
            let scales =
                if signature.gated { channels / 8 } else { collective::channel_scales(spec) };
            Extent::new(stages * tokens as u64 * 4, 16)
                .then(Extent::new(stages * scales as u64 * 4, 16))
        }
        Some(_) => {
            let lines = 128 + tile.n.next_multiple_of(128);
            Extent::new(stages * microscale_bytes(spec, lines) as u64, 16)
        }
    };
    operand_stages(spec, stages).then(scales)
}

pub(super) fn members(spec: &KernelSpec) -> Vec<String> {
    let (config, signature) = (spec.config(), spec.signature());
    const MICROSCALED: &str = "Microscaled<cutlass::arch::Sm100>";
    let blocks = config.schedule.blocks_per_tile();
    let (scaling, mainloop) = match (signature.scaling, signature.a) {
        (Scaling::Unscaled | Scaling::Rows, _) => ("WithoutBlockScales", format!("{blocks}Sm")),
        (Scaling::Blockwise, _) => ("Blockwise", format!("Blockwise{blocks}Sm")),
        (Scaling::Nvfp4, _) => (MICROSCALED, format!("{blocks}SmNvf4")),
        (Scaling::Mx, DataType::E2m1) => (MICROSCALED, format!("{blocks}SmMxf4")),
        (Scaling::Mx, _) => (MICROSCALED, format!("{blocks}SmMxf8f6f4")),
    };
    let Subtile { rows, columns, warps_along_n, .. } = subtile(spec);
    let subtile = format!(
        "cutlass_rs::Sm100EpilogueTile<{rows}, {columns}, {}, {warps_along_n}>",
        config.tile.n
    );
    let (mainloop, epilogue) =
        (format!("{mainloop}Sm100"), format!("TmaWarpSpecialized{blocks}Sm"));
    let members = vec![
        alias("EpilogueTile", subtile),
        alias("Scaling", format!("cutlass_rs::{scaling}")),
        constant("kIsPaired", blocks == 2),
    ];
    [collective::members(spec, &mainloop, &epilogue), members].concat()
}

pub(super) const fn check_mainloop(spec: &KernelSpec) -> Verdict {
    attempt!(options::check(spec));
    attempt!(check_rows(spec));
    attempt!(tile::columns(spec, 8));
    attempt!(tile::depth(spec));
    attempt!(check_scales(spec));
    attempt!(tile::stored_width(spec, warps_along_n(spec)));
    attempt!(tile::transposed_depth(spec));
    let (config, b) = (spec.config(), spec.template_signature().inputs()[1]);
    let (n, step) = (config.tile.n, 32 * config.schedule.blocks_per_tile());
    require!(
        !matches!(b.data_type, DataType::Tf32) || b.is_k_major || n.is_multiple_of(step),
        OperandLayout,
        "N-major tf32 is staged in runs of 128 bytes, so tile N must be a multiple of #, not #; use #",
        step,
        n,
        n.next_multiple_of(step),
    );
    attempt!(tile::swizzle(spec));
    attempt!(cluster::shape(spec));
    cluster::multicast(spec)
}

const fn check_rows(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    let (m, least) = (config.tile.m, 64 * config.schedule.blocks_per_tile());
    require!(
        is_multiple_up_to(m, least, 2 * least),
        TileM about config.schedule.name(),
        "a @ tcgen05.mma has # or # rows, not #; use #",
        least,
        2 * least,
        m,
        nearest_multiple(m, least, 2 * least),
    );
    // Two tiles of 64 rows share their columns.
    let columns = config.tile.n as u64 * (config.block_rows() / 64) as u64;
    require!(
        columns <= TENSOR_MEMORY_COLUMNS as u64,
        TensorMemory,
        "two accumulators of #x#, one filling while the other drains, need # columns, and an SM \
         has #; use a tile N of 256",
        config.block_rows(),
        config.tile.n,
        columns,
        TENSOR_MEMORY_COLUMNS,
    );
    Ok(())
}

const fn check_scales(spec: &KernelSpec) -> Verdict {
    if spec.signature().scaling.group().is_none() {
        return Ok(());
    }
    let (k, span) = (spec.config().tile.k, spec.signature().a.per_span());
    require!(
        k == span,
        TileK,
        "a stage with scales along K is # deep, not #; use #",
        span,
        k,
        span
    );
    if spec.is_blockwise() { check_blockwise(spec) } else { check_microscaled(spec) }
}

const fn check_blockwise(spec: &KernelSpec) -> Verdict {
    let (tokens, channels) = spec.tokens_and_channels();
    require!(
        channels == 128,
        Scales,
        "on sm100 a block takes the 128 columns of B that share a scale, not #; use a tile N of \
         128, or with Swapped 128 rows a block",
        channels,
    );
    require!(
        matches!(tokens, 16 | 32 | 64 | 128),
        Scales,
        "a block's totals for # rows of A do not suit its registers; use a tile N of 16, 32, 64 or 128",
        tokens,
    );
    require!(
        tokens >= 32 || !spec.signature().grouped,
        Scales,
        "a grouped kernel's warp loads the scales of 32 rows of A at a time, not #; use a tile N of 32",
        tokens,
    );
    Ok(())
}

const fn check_microscaled(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    require!(
        config.block_rows() == 128,
        TileM,
        "an instruction that applies scales has 128 rows a block, so # is no tile M; use #",
        config.tile.m,
        128 * config.schedule.blocks_per_tile(),
    );
    require!(
        is_multiple_up_to(config.tile.n, 64, 256),
        TileN,
        "an instruction that applies scales takes a multiple of 64 columns, not #; use #",
        config.tile.n,
        nearest_multiple(config.tile.n, 64, 256),
    );
    require!(
        config.cluster.m <= 4 && config.cluster.n <= 4,
        ClusterSize,
        "a tile's scales split between at most 4 blocks, so #x# is too large; use sides up to 4",
        config.cluster.m,
        config.cluster.n,
    );
    require!(
        !config.swapped || !spec.signature().stores_nvfp4(),
        OperandLayout,
        "a thread finds an NVFP4 scale from its own 16 columns; remove Swapped",
    );
    Ok(())
}
