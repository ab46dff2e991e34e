//! This crate's Hopper kernel for few tokens. It streams the weights, and splits K across a cluster.

use super::common::wgmma::{self, Consumers};
use super::common::{grouped, tiles};
use super::{Block, Family, Features, Outputs, Work};
use crate::cpp::{Cpp, tile_and_cluster};
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, options, types};
use crate::select::{Costs, Tiling, when};
use crate::shared_memory::{BARRIER_PAIR, max, operand_stages, vectors};
use crate::{Abilities, Config, KernelSpec, Schedule, Signature};

/// A block waits for its first stage, and stores, with nothing to overlap either.
const LAUNCH: f32 = 4000.0;
const STORED_ELEMENT: f32 = 0.018;
const REDUCED_ELEMENT: f32 = 0.32;
const FURTHER_SPLIT: f32 = 420.0;
/// The blocks for a further tile of tokens lie far from the first's, and find only part of the weights in L2.
const REREAD_WEIGHTS: f32 = 0.5;
/// Hidden if two blocks fit in an SM, since the next then starts while this one finishes.
const FURTHER_WAVE: f32 = 2900.0;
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
            splits_in_cluster: true,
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
        if signature.grouped || !signature.is_linear() || !wgmma::serves(abilities, signature) {
            return Vec::new();
        }
        let tile = |m, n, spans| tiles(signature)(Schedule::Decode, m, n, spans);
        let promotes = wgmma::promotes(signature);
        let mut configs = vec![
            tile(64, 16, 4),
            tile(64, 64, 2),
            // Small enough that two blocks share an SM.
            tile(64, 64, 1).with_stages(if promotes { 6 } else { 7 }),
        ];
        if promotes {
            configs.push(tile(128, 96, 1));
        } else {
            // The next size up from 128 whose tokens fill whole periods of the swizzle.
            let wider = 128 + 8 * signature.a.bytes().max(2);
            configs.extend([(64, 192), (128, 96), (128, 128), (128, wider)].map(|(m, n)| tile(m, n, 1)));
        }
        configs
    }

    /// The fewest rows that need no more waves than whole tiles, and equal shares of the tokens.
    fn deal(spec: &KernelSpec, Work { m, n, batch, active_clusters }: Work) -> (u64, u64) {
        let config = spec.config();
        let (rows, cluster_m) = (u64::from(config.tile.m), u64::from(config.cluster.m));
        let token_tiles = n.div_ceil(config.tile.n.into());
        let passes = token_tiles.saturating_mul(batch);
        let waves = m.div_ceil(rows * cluster_m).saturating_mul(passes).div_ceil(active_clusters);
        let blocks_per_pass = (waves.saturating_mul(active_clusters) / passes).max(1) * cluster_m;
        let step = 8 * spec.signature().columns_per_output();
        (m.div_ceil(blocks_per_pass).min(rows).next_multiple_of(step.into()), n.div_ceil(token_tiles))
    }

    fn grid_y(_: &KernelSpec, tiling: &Tiling) -> u64 {
        tiling.blocks_n * u64::from(tiling.splits)
    }

    fn costs(spec: &KernelSpec, tiling: &Tiling) -> Costs {
        let (waves, splits) = (tiling.waves() as f32, tiling.splits as f32);
        let per_element = STORED_ELEMENT / splits + when(tiling.splits > 1, REDUCED_ELEMENT);
        let fills_sm = spec.resources().shared_bytes > HALF_OF_AN_SM_BYTES;
        let exposed = LAUNCH
            + waves * (tiling.elements(spec) * per_element + (splits - 1.0) * FURTHER_SPLIT)
            + when(fills_sm, (waves - 1.0) * FURTHER_WAVE);
        let weight_passes = 1.0 + REREAD_WEIGHTS * (tiling.clusters_n - 1) as f32;
        Costs { weight_passes, ..consumers(spec).costs(exposed) }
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
