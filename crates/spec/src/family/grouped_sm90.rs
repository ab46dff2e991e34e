//! The pingpong and cooperative mainloops, for many problems in a launch.

use super::common::collective::{cycles_besides_steps, schedule_tag};
use super::common::{grouped, tiles, wgmma};
use super::sm90::{self, Sm90, consumers, is_cooperative};
use super::{Block, Family, Features, Outputs};
use crate::Schedule::{Cooperative, Pingpong};
use crate::cpp::{Cpp, alias, tile_and_cluster};
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, types};
use crate::select::{Case, Estimate, Tiling, when};
use crate::shared_memory::{BARRIER_PAIR, Extent, vectors};
use crate::{Abilities, Arch, Config, KernelSpec, SetupSpec, Signature};

fitted! {
    /// The kernel stores whole sectors, and memory stays busy with its next weights meanwhile.
    COOPERATIVE_ELEMENT = 0.1;
}

/// The room in which each warp that stores exchanges its results.
const EXCHANGE_BYTES: u64 = 1056;

pub(crate) struct GroupedSm90;

impl GroupedSm90 {
    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        Sm90::normalize(signature, config);
        config.direct_store = true;
    }

    pub const fn features(spec: &KernelSpec) -> Features {
        // It prefetches only A.
        let prefetches = spec.config().swapped;
        Features {
            has_stream_k: false,
            gates_when_swapped: true,
            prefetches,
            invariant_for: Outputs::Any,
            ..Sm90::features(spec)
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        attempt!(types::for_tma_mainloop(spec));
        if !Self::features(spec).is_persistent {
            return grouped::refuse(spec);
        }
        attempt!(grouped::check(spec));
        sm90::check_mainloop(spec)
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        consumers(spec).block(3 * WARPGROUP, Some((40, 232)))
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let barriers = stages * BARRIER_PAIR + if is_cooperative(spec) { 288 } else { 320 };
        let exchange = Extent::new(4 * consumers(spec).count as u64 * EXCHANGE_BYTES, 16);
        let tensors = vectors(spec).then(exchange).then(sm90::mainloop_storage(spec, stages));
        grouped::overhead(spec, barriers, 1) + tensors.bytes
    }
}

impl Family for GroupedSm90 {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let mainloop = sm90::mainloop_tag(spec);
        let members = [
            tile_and_cluster(spec),
            consumers(spec).members(),
            vec![
                alias("MainloopSchedule", schedule_tag(true, &mainloop)),
                alias("DenseSchedule", schedule_tag(false, &mainloop)),
                SetupSpec::of(spec).scale_layouts(),
            ],
        ];
        wgmma::cpp("gemm/sm90/grouped", "GroupedSm90", &[spec.config().tile.n], members.concat())
    }

    /// From few tokens an expert to many. Blocks in a cluster share their tokens, since an expert may
    /// have only one tile of those.
    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        let tile = tiles(signature);
        let swapped = |schedule, m, n, spans| tile(schedule, m, n, spans).with_swap();
        if !grouped::has_array_mainloop(signature) || abilities.arch != Arch::Sm90 {
            Vec::new()
        } else if wgmma::promotes(signature) {
            vec![
                swapped(Pingpong, 64, 16, 4),
                swapped(Pingpong, 64, 32, 2),
                swapped(Cooperative, 128, 64, 1),
                tile(Cooperative, 128, 128, 1).with_cluster(1, 2),
            ]
        } else {
            vec![
                swapped(Pingpong, 64, 16, 4),
                swapped(Pingpong, 64, 32, 4),
                swapped(Pingpong, 128, 64, 1),
                // Experts that expect 128 or 256 tokens get a few more as often as not.
                swapped(Pingpong, 128, 144, 1).with_cluster(2, 1),
                tile(Pingpong, 128, 128, 1).with_cluster(1, 2),
            ]
        }
    }

    fn grid_y(_: &KernelSpec, _: &Tiling) -> u64 {
        1
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        let further_tiles = tiling.waves() as f32 - 1.0;
        let unhidden = when(is_cooperative(spec), further_tiles * COOPERATIVE_ELEMENT.get());
        case.with_fixed_tile(consumers(spec).costs(cycles_besides_steps(spec, tiling, unhidden)))
    }
}
