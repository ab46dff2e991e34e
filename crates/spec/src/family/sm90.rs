//! CUTLASS's warp-specialized, pingpong and cooperative kernels for Hopper.

use super::common::collective::{self, Subtile, common_power_of_two};
use super::common::tiles;
use super::common::wgmma::{self, Consumers};
use super::elastic::Elastic;
use super::{Block, Family, Features, Outputs};
use crate::Schedule::{Cooperative, Pingpong, WarpSpecialized};
use crate::cpp::{Cpp, constant};
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, options, types};
use crate::select::{Case, Estimate, Tiling, when};
use crate::shared_memory::{BARRIER_PAIR, Extent, operand_stages, vectors};
use crate::{Abilities, Config, KernelSpec, Scaling, Signature};

fitted! {
    /// Both cooperative warpgroups stop multiplying to store.
    COOPERATIVE_ELEMENT = 0.26;
}

pub(crate) struct Sm90;

impl Sm90 {
    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        config.swapped |= wgmma::must_swap(*signature);
    }

    pub const fn features(spec: &KernelSpec) -> Features {
        let config = spec.config();
        let is_persistent = !matches!(config.schedule, WarpSpecialized);
        Features {
            uses_tma: true,
            is_persistent,
            splits_k: false,
            shares_sms: false,
            chooses_tile: false,
            has_stream_k: is_cooperative(spec),
            gates_when_swapped: false,
            follows_traversal: is_persistent,
            // It prefetches only B.
            prefetches: is_persistent && !config.swapped && !config.stream_k,
            // CUTLASS's direct epilogue for sm90 rounds beta·C before it adds. No other does.
            invariant_for: if config.direct_store { Outputs::Misaligned } else { Outputs::Aligned },
            default_stage_limit: u32::MAX,
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        attempt!(types::for_tma_mainloop(spec));
        check_mainloop(spec)
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let consumers = consumers(spec);
        if !Self::features(spec).is_persistent {
            return consumers.block(2 * WARPGROUP, None);
        }
        let split = if consumers.totals() < 208 { (40, 232) } else { (24, 240) };
        consumers.block(3 * WARPGROUP, Some(split))
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        // An empty struct still takes a byte, and the vectors have barriers of their own.
        let (empty, vectors) =
            (Extent::new(1, 1), Extent::new(vectors(spec).bytes + BARRIER_PAIR, 16));
        let (epilogue, source_stages) = if spec.config().direct_store {
            // A pipeline of no stages is padded to the size of one.
            (empty.then(vectors), 1)
        } else {
            let (buffers, source_stages) = subtile(spec).buffers(spec);
            (buffers.then(empty).then(vectors), source_stages)
        };
        let pipelines = (stages + source_stages as u64) * BARRIER_PAIR;
        let mainloop = mainloop_storage(spec, stages);
        if !Self::features(spec).is_persistent {
            return mainloop.or(epilogue).then(Extent::new(pipelines, 16)).bytes;
        }
        // The barriers that order the warps, and the tile scheduler's state.
        let others = if is_cooperative(spec) { 32 } else { 64 };
        Extent::new(pipelines + others, 16).then(epilogue.then(mainloop)).bytes
    }
}

impl Family for Sm90 {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let (config, features) = (spec.config(), Self::features(spec));
        let epilogue = match (config.direct_store, is_cooperative(spec)) {
            (true, _) => "NoSmemWarpSpecialized",
            (false, true) => "TmaWarpSpecializedCooperative",
            (false, false) => "TmaWarpSpecialized",
        };
        let members = [
            collective::members(spec, &mainloop_tag(spec), epilogue),
            consumers(spec).members(),
            vec![
                constant("kPrefetches", features.prefetches),
                constant("kIsPersistent", features.is_persistent),
            ],
        ];
        let stored = if config.swapped { config.tile.n } else { spec.stored_columns() };
        wgmma::cpp("gemm/sm90/dense", "DenseSm90", &[config.tile.n, stored], members.concat())
    }

    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        if signature.grouped || !wgmma::serves(abilities, signature) {
            return Vec::new();
        }
        let tile = |schedule, m, n| tiles(signature)(schedule, m, n, 1);
        // A promoting warpgroup needs another to keep the tensor cores busy meanwhile.
        let (square, other) = if wgmma::promotes(signature) {
            (tile(Cooperative, 128, 128), tile(Cooperative, 256, 128).with_cluster(1, 2))
        } else {
            (tile(Pingpong, 128, 128), tile(Cooperative, 128, 64))
        };
        let square = square.with_cluster(2, 1);
        let mut configs = if !Elastic::takes_layouts(signature) {
            vec![square, other]
        } else if matches!(signature.scaling, Scaling::Blockwise) {
            // The elastic kernel swaps its operands, so a thread needs a scale for most of its
            // columns. Here it needs two, which is faster if the problem fills these tiles.
            vec![
                square,
                other,
                tile(Cooperative, 128, 192).with_cluster(1, 2),
                tile(Cooperative, 256, 96).with_cluster(1, 2),
                tile(Cooperative, 128, 96).with_cluster(2, 1),
                tile(Pingpong, 64, 128).with_cluster(2, 1),
            ]
        } else {
            Vec::new()
        };
        // The elastic kernel takes only an aligned C and D.
        configs.push(square.with_direct_store());
        configs
    }

    fn grid_y(spec: &KernelSpec, tiling: &Tiling) -> u64 {
        if Self::features(spec).is_persistent { 1 } else { tiling.blocks_n }
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        let further_tiles = tiling.waves() as f32 - 1.0;
        let unhidden = when(is_cooperative(spec), further_tiles * COOPERATIVE_ELEMENT.get());
        case.with_fixed_tile(
            consumers(spec).costs(collective::exposed_cycles(spec, tiling, unhidden)),
        )
    }
}

pub(super) const fn is_cooperative(spec: &KernelSpec) -> bool {
    matches!(spec.config().schedule, Cooperative)
}

pub(super) const fn consumers(spec: &KernelSpec) -> Consumers<'_> {
    let count = if is_cooperative(spec) { 2 } else { 1 };
    Consumers { spec, count, room: 200, channel_scales: collective::channel_scales(spec) }
}

pub(super) const fn check_mainloop(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    attempt!(options::check(spec));
    attempt!(wgmma::rows(spec, if is_cooperative(spec) { 128 } else { 64 }));
    require!(
        !is_cooperative(spec) || config.tile.m.is_multiple_of(128),
        Warpgroups,
        "two consumer warpgroups of 128 threads share a cooperative tile, 64 rows at a \
         time, and # rows do not divide between them; use #",
        config.tile.m,
        config.tile.m + 64,
    );
    attempt!(wgmma::columns_and_depth(spec));
    attempt!(wgmma::promotion_depth(spec));
    require!(
        !spec.is_blockwise() || !matches!(config.schedule, WarpSpecialized),
        Scales,
        "the warpspecialized mainloop has no warp to load blockwise scales; use Cooperative",
    );
    consumers(spec).check()
}

pub(super) const fn mainloop_storage(spec: &KernelSpec, stages: u64) -> Extent {
    let b = spec.template_signature().inputs()[1];
    let align = match (spec.loads_a_into_registers(), b.is_k_major) {
        (false, _) => 128,
        (true, false) => 256,
        (true, true) => 1024,
    };
    Extent::new(operand_stages(spec, stages).bytes, align).then(consumers(spec).scales(stages))
}

pub(super) fn mainloop_tag(spec: &KernelSpec) -> String {
    let schedule = match (Sm90::features(spec).is_persistent, is_cooperative(spec)) {
        (false, _) => "",
        (true, false) => "Pingpong",
        (true, true) => "Cooperative",
    };
    // Accurate accumulation keeps this mainloop's loads, and replaces its multiplication.
    let fp8 = if spec.signature().a.is_fp8() { "FP8FastAccum" } else { "" };
    format!("{schedule}{fp8}")
}

/// CUTLASS's own choice.
const fn subtile(spec: &KernelSpec) -> Subtile {
    let n = spec.stored_columns();
    let (rows, preferred) = if is_cooperative(spec) {
        (128, 32)
    } else {
        (64, if spec.signature().d.is_fp8() && n.is_multiple_of(64) { 64 } else { 32 })
    };
    let columns = if n < preferred { n } else { common_power_of_two(n, preferred) };
    Subtile { rows, columns, warps_along_n: 1, swizzle_rows: 8 }
}
