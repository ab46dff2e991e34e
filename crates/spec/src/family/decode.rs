//! This crate's Hopper kernel for few tokens. It streams the weights, and splits K across a cluster.

use super::common::wgmma::{self, Consumers};
use super::common::{grouped, tiles};
use super::{Block, Family, Features, Outputs};
use crate::cpp::{Cpp, tile_and_cluster};
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, options, types};
use crate::select::{Candidate, Case, Costs, Estimate, Shape, Tiling, when};
use crate::shared_memory::{BARRIER_PAIR, max, operand_stages, vectors};
use crate::{Abilities, Config, KernelSpec, Schedule, Signature};

fitted! {
    /// A block waits for its first stage, and stores, with nothing to overlap either.
    LAUNCH = 4550.0;
    /// A block's time for each 128 bytes of K, however few its rows.
    LEAST_SPAN = 80.8;
    /// What blockwise scales add to that, for each token of the tile.
    SCALED_TOKEN = 4.78;
    STORED_ELEMENT = 0.224;
    REDUCED_ELEMENT = 0.118;
    SPLIT = 640.0;
    FURTHER_SPLIT = 158.0;
    /// The blocks for a further tile of tokens lie far from the first's, and find only part of the weights in L2.
    REREAD_WEIGHTS = 0.459;
    /// If two blocks fit in an SM, the next starts while this one finishes. Otherwise it waits.
    FURTHER_WAVE = 2360.0;
}

const HALF_OF_AN_SM_BYTES: u32 = 113 * 1024;

pub(crate) struct Decode;

impl Decode {
    pub const fn normalize(_: &mut Signature, config: &mut Config) {
        (config.swapped, config.direct_store) = (true, true);
    }

    pub const fn features(_: &KernelSpec) -> Features {
        Features {
            uses_tma: true,
            is_persistent: false,
            splits_k: true,
            shares_sms: false,
            chooses_tile: false,
            has_stream_k: false,
            gates_when_swapped: true,
            follows_traversal: false,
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
        attempt!(wgmma::rows(spec, 64));
        attempt!(wgmma::columns_and_depth(spec));
        require!(
            signature.is_linear(),
            OperandLayout,
            "the decode kernel takes a row-major A and D and a column-major B; use Pingpong",
        );
        let span = signature.a.per_span();
        require!(
            config.tile.k.is_multiple_of(span),
            TileK,
            "the decode kernel stages lines of # elements, which do not make #; use #",
            span,
            config.tile.k,
            config.tile.k.next_multiple_of(span),
        );
        require!(
            config.cluster.m <= 4 && config.cluster.n == 1,
            ClusterSize,
            "at most 4 decode blocks share their tokens, and the other side is for splitting K, so \
         #x# is no cluster; use 2x1",
            config.cluster.m,
            config.cluster.n,
        );
        attempt!(wgmma::promotion_depth(spec));
        consumers(spec).check()
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let consumers = consumers(spec);
        consumers.block(consumers.count * WARPGROUP + 32, None)
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let tile = spec.config().tile;
        let accumulators = (tile.m as u64 + 4) * tile.n as u64 * 4;
        max(operand_stages(spec, stages).bytes, accumulators)
            + vectors(spec).bytes
            + stages * BARRIER_PAIR
            + consumers(spec).scales(stages).bytes
    }
}

impl Family for Decode {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let members = [tile_and_cluster(spec), consumers(spec).members()].concat();
        wgmma::cpp("gemm/sm90/decode", "Decode", &[spec.config().tile.n], members)
    }

    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        if !wgmma::serves(abilities, signature) || !signature.is_linear() || signature.grouped {
            return Vec::new();
        }
        let tile = |m, n, spans| tiles(signature)(Schedule::Decode, m, n, spans);
        // Few enough that two blocks share an SM.
        let stages = if wgmma::promotes(signature) { 6 } else { 7 };
        vec![tile(64, 16, 4), tile(64, 64, 2), tile(64, 64, 1).with_stages(stages)]
    }

    /// Up to the 8 blocks that every GPU with clusters schedules.
    fn cluster_multiples(spec: &KernelSpec) -> &'static [u32] {
        &[1, 2, 3, 4, 5, 6, 7, 8][..8 / spec.config().cluster.m as usize]
    }

    /// The fewest rows that need no more waves than whole tiles, and equal shares of the tokens.
    fn deal(candidate: &Candidate, splits: u32, shape: Shape) -> (u32, u32) {
        let (spec, config) = (&candidate.spec, candidate.spec.config());
        let [m, n, _, batch] = shape.for_template(spec);
        let cluster = config.cluster.blocks().saturating_mul(splits);
        let active_clusters = u64::from(candidate.active_clusters(cluster).max(1));
        let (rows, cluster_m) = (u64::from(config.tile.m), u64::from(config.cluster.m));
        let token_tiles = n.div_ceil(config.tile.n.into());
        let passes = token_tiles.saturating_mul(batch);
        let waves = m.div_ceil(rows * cluster_m).saturating_mul(passes).div_ceil(active_clusters);
        let blocks_per_pass = (waves.saturating_mul(active_clusters) / passes).max(1) * cluster_m;
        let step = 8 * spec.signature().columns_per_output();
        let rows = m.div_ceil(blocks_per_pass).min(rows).next_multiple_of(step.into());
        (rows as u32, n.div_ceil(token_tiles) as u32)
    }

    fn grid_y(_: &KernelSpec, tiling: &Tiling) -> u64 {
        tiling.blocks_n * u64::from(tiling.partition.splits)
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        let (waves, splits) = (tiling.waves() as f32, tiling.partition.splits as f32);
        let (tile, elements) = (spec.config().tile, tiling.elements(spec));
        let exchange =
            SPLIT.get() + (splits - 1.0) * FURTHER_SPLIT.get() + elements * REDUCED_ELEMENT.get();
        let store = elements * STORED_ELEMENT.get() / splits + when(splits > 1.0, exchange);
        let fills_sm = spec.resources().shared_bytes > HALF_OF_AN_SM_BYTES;
        let exposed =
            LAUNCH.get() + waves * store + when(fills_sm, (waves - 1.0) * FURTHER_WAVE.get());
        let weight_passes = 1.0 + REREAD_WEIGHTS.get() * (tiling.clusters_n - 1) as f32;
        let span = LEAST_SPAN.get() + when(spec.is_blockwise(), SCALED_TOKEN.get() * tile.n as f32);
        let least_step = span * (tile.k / spec.signature().a.per_span()) as f32;
        case.with_fixed_tile(Costs { weight_passes, least_step, ..consumers(spec).costs(exposed) })
    }
}

const fn consumers(spec: &KernelSpec) -> Consumers<'_> {
    let (count, room) = match spec.config().tile.m {
        128 | 256 => (2, 128),
        192 => (3, 96),
        _ => (1, 200),
    };
    // A block's rows start at any multiple of 8.
    Consumers { spec, count, room, channel_scales: spec.tokens_and_channels().1 / 8 }
}
