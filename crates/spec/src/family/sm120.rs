//! CUTLASS's cooperative kernel for NVFP4 and MX on consumer Blackwell, dense and grouped.
//!
//! Its pingpong form is left out, because in CUTLASS 4.3.5 that one's scheduler lacks a fence.

use super::common::collective::{self, schedule_tag};
use super::{Block, Family, Features, Outputs};
use crate::Schedule::BlockScaled;
use crate::cpp::{Cpp, alias, tile_and_cluster};
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, options, types};
use crate::select::{Case, Costs, Estimate, Tiling};
use crate::shared_memory::{BARRIER_PAIR, Extent, microscale_bytes, stage_bytes, vectors};
use crate::{Abilities, Arch, Config, KernelSpec, Order, SetupSpec, Signature, TileShape};

/// An SM's multiplications in a cycle, times the bytes of an element, by NVIDIA's figures.
pub(super) const RATE: f32 = 1024.0;
/// The cycles for which each sum stops the mainloop, as it passes through shared memory.
const EXCHANGED_SUM: f32 = 0.1;
const CONSUMERS: u32 = 2;

pub(crate) struct Sm120;

impl Sm120 {
    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        // Blackwell's sums are accurate at full speed.
        signature.fast_accumulation = false;
        config.direct_store = true;
    }

    pub const fn features(spec: &KernelSpec) -> Features {
        Features {
            uses_tma: true,
            is_persistent: spec.signature().grouped,
            splits_k: false,
            shares_sms: false,
            chooses_tile: false,
            has_stream_k: false,
            gates_when_swapped: true,
            follows_traversal: true,
            prefetches: false,
            invariant_for: Outputs::Any,
            default_stage_limit: u32::MAX,
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        let (config, signature) = (spec.config(), spec.signature());
        attempt!(types::for_tma_mainloop(spec));
        require!(
            signature.scaling.is_micro(),
            Types about signature.a.name(),
            "this mainloop takes only NVFP4 and MX; for @ use no configuration, or an Sm80 one",
        );
        attempt!(options::check(spec));
        let TileShape { m, n, k } = config.tile;
        require!(
            matches!((m, n), (128 | 256, 128)),
            TileM,
            "scales come for 128 rows at a time, and eight warps hold the sums, so #x# is no tile; \
             use 128x128 or 256x128",
            m,
            n,
        );
        require!(
            k == 128 || k == signature.a.per_span(),
            TileK,
            "a stage is 128 elements or 128 bytes deep, not #; use 128",
            k,
        );
        require!(
            config.cluster.m == 1 && config.cluster.n == 1,
            ClusterSize,
            "consumer Blackwell has no multicast; use 1x1",
        );
        Ok(())
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let tile = spec.config().tile;
        Block {
            threads: (CONSUMERS + 1) * WARPGROUP,
            accumulator_registers: tile.m * tile.n / (CONSUMERS * WARPGROUP),
            register_split: Some((40, 232)),
            accumulator_stages: 0,
        }
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let tile = spec.config().tile;
        let stage = stage_bytes(spec) + microscale_bytes(spec, tile.m + tile.n);
        let mainloop = Extent::new(stages * stage as u64, 1024);
        // The epilogue takes 64×32 sums at a time.
        let padded_sums = match spec.template_signature().d_order {
            Order::RowMajor => 64 * (32 + 8),
            Order::ColMajor => 32 * (64 + 4),
        };
        let epilogue = Extent::new(4 * padded_sums, 16).then(vectors(spec));
        // With the scheduler's state and any descriptors, they take less than the stages' alignment.
        let barriers = Extent::new(stages * BARRIER_PAIR, 1024);
        barriers.then(epilogue.then(mainloop)).bytes
    }
}

impl Family for Sm120 {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let is_grouped = spec.signature().grouped;
        let mut members = tile_and_cluster(spec);
        members.push(alias("MainloopSchedule", schedule_tag(is_grouped, "Cooperative")));
        if is_grouped {
            members.push(SetupSpec::of(spec).scale_layouts());
            Cpp::new("gemm/sm120/grouped", "GroupedSm120", members)
        } else {
            members.push(alias("Scheduler", "void"));
            Cpp::new("gemm/sm120/dense", "DenseSm120", members)
        }
    }

    /// The tiles that CUTLASS's examples use. None has been timed here.
    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        if abilities.arch != Arch::Sm120 || !signature.scaling.is_micro() {
            return Vec::new();
        }
        // Two stages of the taller one are too large in FP8.
        let has_taller = signature.a.bits() == 4 && !signature.grouped;
        let rows = has_taller.then_some(256).into_iter().chain([128]);
        rows.map(|rows| Config::new(BlockScaled, rows, 128, 128)).collect()
    }

    /// The raster order puts the longer side first.
    fn grid_y(spec: &KernelSpec, tiling: &Tiling) -> u64 {
        if spec.signature().grouped { 1 } else { tiling.blocks_m.min(tiling.blocks_n) }
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        let unhidden = tiling.waves() as f32 * EXCHANGED_SUM;
        case.with_fixed_tile(Costs::new(
            RATE,
            collective::cycles_besides_steps(spec, tiling, unhidden),
        ))
    }
}
