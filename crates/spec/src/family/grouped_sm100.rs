//! The 1-SM and 2-SM mainloops, for many problems in a launch.

use super::common::collective::cycles_besides_steps;
use super::common::{grouped, tiles};
use super::sm100::{self, Sm100};
use super::{Block, Family, Features};
use crate::Schedule::{OneSm, TwoSm};
use crate::cpp::Cpp;
use crate::resources::WARPGROUP;
use crate::rules::{Verdict, types};
use crate::select::{Case, Costs, Estimate, Tiling};
use crate::shared_memory::{BARRIER_PAIR, vectors};
use crate::{Abilities, Arch, Config, KernelSpec, Scaling, SetupSpec, Signature};

pub(crate) struct GroupedSm100;

impl GroupedSm100 {
    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        Sm100::normalize(signature, config);
        config.direct_store = true;
    }

    pub const fn features(spec: &KernelSpec) -> Features {
        Features { has_stream_k: false, ..Sm100::features(spec) }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        attempt!(types::for_tma_mainloop(spec));
        attempt!(grouped::check(spec));
        sm100::check_mainloop(spec)
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let dense = Sm100::block(spec);
        if spec.is_blockwise() {
            return dense;
        }
        Block { threads: 3 * WARPGROUP, register_split: Some((136, 232)), ..dense }
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let pipelines = (stages + sm100::accumulator_stages(spec) as u64) * BARRIER_PAIR;
        // Unless it is blockwise, four warps edit descriptors ahead of the one that loads.
        let (others, editors) =
            if spec.is_blockwise() { (stages * BARRIER_PAIR + 116, 1) } else { (644, 5) };
        let tensors = vectors(spec).then(sm100::mainloop_storage(spec, stages));
        grouped::overhead(spec, pipelines + others, editors) + tensors.bytes
    }
}

impl Family for GroupedSm100 {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let members = [sm100::members(spec), vec![SetupSpec::of(spec).scale_layouts()]].concat();
        Cpp::new("gemm/sm100/grouped", "GroupedSm100", members)
    }

    /// From few tokens an expert to many.
    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        if !grouped::has_array_mainloop(signature) || abilities.arch != Arch::Sm100 {
            return Vec::new();
        }
        let (few_tokens, width) = match signature.scaling {
            Scaling::Unscaled | Scaling::Rows => (16, 256),
            Scaling::Blockwise => (32, 128),
            Scaling::Nvfp4 | Scaling::Mx => (64, 256),
        };
        let tile = |schedule, m, n| tiles(signature)(schedule, m, n, 1);
        let swapped = (!signature.stores_nvfp4()).then(|| tile(OneSm, 128, few_tokens).with_swap());
        swapped.into_iter().chain([tile(OneSm, 128, width), tile(TwoSm, 256, width)]).collect()
    }

    fn grid_y(_: &KernelSpec, _: &Tiling) -> u64 {
        1
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        let Case { spec, tiling, .. } = *case;
        case.with_fixed_tile(Costs::new(sm100::RATE, cycles_besides_steps(spec, tiling, 0.0)))
    }
}
