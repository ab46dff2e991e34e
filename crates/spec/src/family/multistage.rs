//! CUTLASS's sm80 mainloops, which need no TMA: for any GPU, any alignment, f32, f64, int4 and bits.

use super::common::{collective, grouped, wgmma};
use super::streaming::Streaming;
use super::{Block, Family, Features, Outputs};
use crate::cpp::{Cpp, alias, constant};
use crate::resources::min;
use crate::rules::{Verdict, cluster, options, types};
use crate::select::{Case, Costs, Estimate, Tiling};
use crate::shared_memory::{max, number_bytes, operand_stages, vectors};
use crate::{Abilities, Arch, Config, DataType, KernelSpec, Order, Schedule, Signature};

/// The widest swizzle of the grid. It moves that many columns of tiles to the first dimension.
const GRID_SWIZZLE: u64 = 8;

pub(crate) struct Multistage;

impl Multistage {
    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        signature.fast_accumulation = false;
        config.direct_store = true;
        // These kernels store only row-major, and move f32 and f64 an element at a time.
        config.swapped = matches!(signature.d_order, Order::ColMajor);
        if is_wide_float(signature.a) {
            config.load_bytes = signature.a.bytes();
        }
    }

    pub const fn features(spec: &KernelSpec) -> Features {
        Features {
            uses_tma: false,
            is_persistent: false,
            splits_k: false,
            shares_sms: false,
            chooses_tile: false,
            has_stream_k: false,
            gates_when_swapped: true,
            follows_traversal: false,
            prefetches: false,
            invariant_for: Outputs::Any,
            // Blocks share an SM. cp.async moves at least 4 bytes, and below that loads pass through
            // two sets of registers.
            default_stage_limit: if spec.config().load_bytes < 4 { 2 } else { 4 },
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        let signature = spec.signature();
        attempt!(types::inputs(spec));
        require!(
            takes(signature.a),
            Types about signature.a.name(),
            "the multistage mainloop has no instruction for @; use no configuration, or f16 or bf16",
        );
        attempt!(types::output(spec));
        attempt!(grouped::types(spec));
        require!(
            !signature.grouped,
            Types,
            "the multistage mainloop has no grouped form; use no configuration"
        );
        attempt!(options::check(spec));
        check_tile(spec)
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let (tile, (rows, columns)) = (spec.config().tile, warp_tile(spec));
        let threads = 32 * (tile.m / rows) * (tile.n / columns);
        let words = if matches!(spec.signature().a, DataType::F64) { 2 } else { 1 };
        let accumulator_registers = tile.m * tile.n / threads * words;
        Block { threads, accumulator_registers, register_split: None, accumulator_stages: 0 }
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let tile = spec.config().tile;
        let rows = (tile.m / passes(spec)) as u64;
        let accumulators = rows * (tile.n as u64 + 8) * number_bytes(spec);
        max(operand_stages(spec, stages).bytes, accumulators) + vectors(spec).bytes
    }
}

impl Family for Multistage {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let (config, input, (warp_m, warp_n)) =
            (spec.config(), spec.signature().a, warp_tile(spec));
        let shape = |[m, n, k]: [u32; 3]| format!("cutlass::gemm::GemmShape<{m}, {n}, {k}>");
        let (class, instruction) = match input {
            DataType::Tf32 => ("TensorOp", [16, 8, 8]),
            DataType::F32 => ("Simt", [1, 1, 1]),
            DataType::F64 => ("TensorOp", [8, 8, 4]),
            _ if input.is_packed_integer() => ("TensorOp", [16, 8, 32]),
            _ => ("TensorOp", [16, 8, 16]),
        };
        let packed = |name| format!("cutlass_rs::packed::Operator<cutlass_rs::packed::{name}>");
        let operator = match input {
            DataType::I4 => packed("Int4"),
            DataType::B1And => packed("And"),
            DataType::B1Xor => packed("Xor"),
            _ => "cutlass::arch::OpMultiplyAdd".to_owned(),
        };
        // The mainloop sees packed integers as bytes.
        let depth = config.tile.k / input.packing();
        let members = vec![
            alias("OpClass", format!("cutlass::arch::OpClass{class}")),
            alias("BlockShape", shape([config.tile.m, config.tile.n, depth])),
            alias("WarpShape", shape([warp_m, warp_n, depth])),
            alias("InstructionShape", shape(instruction)),
            alias("Operator", operator),
            constant("kPacking", input.packing()),
            constant("kLoadElements", config.load_bytes / input.bytes()),
            constant("kPasses", passes(spec)),
        ];
        Cpp::new("gemm/portable/multistage", "Multistage", members)
    }

    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        let input = signature.a;
        if Streaming::takes(signature) {
            return Vec::new();
        }
        let square = |side| {
            let side = if input == DataType::F64 { 64 } else { side };
            Config::new(Schedule::Multistage, side, side, depth(input))
        };
        let is_only_family = match abilities.arch {
            Arch::Sm80 => true,
            Arch::Sm120 => !signature.scaling.is_micro(),
            Arch::Sm90 => !signature.grouped && !wgmma::serves(abilities, signature),
            Arch::Sm100 => !signature.grouped && is_wide_float(input),
        };
        let mut configs = if is_only_family { vec![square(128), square(64)] } else { Vec::new() };
        if !signature.grouped && takes(input) {
            // `cp.async` down to 4 bytes, and plain loads below that.
            configs.extend([4, input.bytes()].map(|bytes| square(128).with_load_bytes(bytes)));
        }
        configs
    }

    fn grid_y(_: &KernelSpec, tiling: &Tiling) -> u64 {
        tiling.blocks_n.div_ceil(GRID_SWIZZLE)
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        let rate = if is_wide_float(spec.signature().a) { 512.0 } else { 2048.0 };
        case.with_fixed_tile(Costs::new(rate, collective::exposed_cycles(spec, tiling, 0.0)))
    }
}

const fn takes(input: DataType) -> bool {
    input.bits() > 8 || input.is_packed_integer()
}

const fn is_wide_float(input: DataType) -> bool {
    matches!(input, DataType::F32 | DataType::F64)
}

/// The part of a tile that one warp computes.
const fn warp_tile(spec: &KernelSpec) -> (u32, u32) {
    let config = spec.config();
    let rows = if matches!(spec.signature().a, DataType::F32) { 32 } else { 64 };
    // Plain loads pass through registers, so more warps have to share a large tile.
    let columns = if config.load_bytes < 4 { 32 } else { 64 };
    (min(rows, config.tile.m / 2), min(columns, config.tile.n / 2))
}

/// In how many parts a tile's sums go through shared memory.
const fn passes(spec: &KernelSpec) -> u32 {
    let tile = spec.config().tile;
    if tile.m > 128 || tile.n > 128 { 2 } else { 1 }
}

/// The tiles that CUTLASS also offers for aligned 16-bit inputs.
const fn check_stock_tile(spec: &KernelSpec) -> Verdict {
    let tile = spec.config().tile;
    require!(
        matches!((tile.m, tile.n), (64 | 128, 64 | 128) | (128, 256) | (256, 128)),
        TileM,
        "an sm80 tile's sides are 64 or 128, or 128 and 256, not #x#; use 128x128",
        tile.m,
        tile.n,
    );
    let (least, most) = match (tile.m, tile.n) {
        (256, _) | (_, 256) => (32, 32),
        _ if tile.m == tile.n => (32, 64),
        _ => (64, 64),
    };
    require!(
        tile.k == least || tile.k == most,
        TileK,
        "a stage of a #x# sm80 tile is not # deep; use #",
        tile.m,
        tile.n,
        tile.k,
        if tile.k < most { least } else { most },
    );
    Ok(())
}

const fn check_square_tile(spec: &KernelSpec) -> Verdict {
    let (tile, input) = (spec.config().tile, spec.signature().a);
    let side = if tile.m > 64 && !matches!(input, DataType::F64) { 128 } else { 64 };
    require!(
        tile.m == side && tile.n == side,
        TileM,
        "with these inputs and loads, an sm80 tile is 64x64 or, except for f64, 128x128, not #x#; use #x#",
        tile.m,
        tile.n,
        side,
        side,
    );
    let depth = depth(input);
    require!(tile.k == depth, TileK about input.name(), "with these loads, an sm80 stage of @ is not # deep; use #", tile.k, depth);
    Ok(())
}

const fn check_tile(spec: &KernelSpec) -> Verdict {
    let (config, input) = (spec.config(), spec.signature().a);
    let has_stock_tiles = input.bits() == 16 && config.load_bytes == 16;
    attempt!(if has_stock_tiles { check_stock_tile(spec) } else { check_square_tile(spec) });
    attempt!(cluster::shape(spec));
    require!(
        config.load_bytes.is_power_of_two() && config.load_bytes >= input.bytes() && config.load_bytes <= 16,
        Alignment about input.name(),
        "a load of @ is a power of two from # to 16 bytes, not #; use 16",
        input.bytes(), config.load_bytes,
    );
    let stages = spec.stages();
    require!(
        config.load_bytes >= 4 || stages == 2,
        Stages,
        "loads under 4 bytes pass through registers, which hold no # stages; use 2",
        stages,
    );
    require!(
        config.load_bytes < 4 || stages >= 3,
        Stages,
        "cp.async needs more than # stages; use 3 or 4",
        stages
    );
    Ok(())
}

/// The tile K that CUTLASS's shared-memory layouts for this type are made for.
const fn depth(input: DataType) -> u32 {
    match input {
        DataType::Tf32 | DataType::F64 => 16,
        DataType::F32 => 8,
        _ if input.is_packed_integer() => 64 * input.packing(),
        _ => 32,
    }
}
