//! The families of kernels. A family is one C++ class and one module here, which holds its rules,
//! resources, C++, catalogue and cost.

mod common;
pub(crate) mod decode;
pub(crate) mod elastic;
pub(crate) mod grouped_sm100;
pub(crate) mod grouped_sm90;
pub(crate) mod multistage;
pub(crate) mod sm100;
pub(crate) mod sm120;
pub(crate) mod sm90;
pub(crate) mod streaming;

use crate::cpp::Cpp;
use crate::select::{
    self, Candidate, Case, Estimate, Fitted, Hardware, Partition, Problem, Raster, Shape, Swizzle,
    Tiling,
};
use crate::{Abilities, Config, KernelSpec, Schedule, Signature};
pub(crate) use common::wgmma::macro_for_widths;

/// Declares the enum and the macro that choose among the families.
macro_rules! families {
    ($($module:ident::$family:ident),+ $(,)?) => {
        #[derive(Clone, Copy)]
        pub(crate) enum FamilyId { $($family),+ }

        impl FamilyId {
            pub const ALL: &[Self] = &[$(Self::$family),+];
        }

        /// Evaluates an expression in which `F` is the type of the family `id`. A `const fn` cannot
        /// call through a trait object.
        macro_rules! with_family {
            ($id:expr, $F:ident => $value:expr) => {
                match $id {
                    $($crate::family::FamilyId::$family => {
                        type $F = $crate::family::$module::$family;
                        $value
                    })+
                }
            };
        }
    };
}

// The catalogue keeps this order, and its last kernel must ask the least of the operands.
families! {
    elastic::Elastic,
    sm90::Sm90,
    decode::Decode,
    grouped_sm90::GroupedSm90,
    sm100::Sm100,
    grouped_sm100::GroupedSm100,
    multistage::Multistage,
    streaming::Streaming,
    sm120::Sm120,
}

/// The cost model's constants that these modules declare.
pub(crate) static FITTED_BY_MODULE: &[&[&Fitted]] = &[
    common::collective::FITTED,
    common::wgmma::FITTED,
    decode::FITTED,
    elastic::FITTED,
    elastic::NARROW_FITTED,
    grouped_sm90::FITTED,
    sm90::FITTED,
    streaming::FITTED,
    streaming::NARROW_FITTED,
];

impl FamilyId {
    pub const fn of(schedule: Schedule, signature: Signature) -> Self {
        use Schedule::*;
        match (schedule, signature.grouped) {
            (Multistage, _) => Self::Multistage,
            (Streaming | StreamingWgmma | StreamingBlockScaled, _) => Self::Streaming,
            (BlockScaled, _) => Self::Sm120,
            (Decode, _) => Self::Decode,
            (Elastic | ElasticTcgen05, _) => Self::Elastic,
            (WarpSpecialized | Pingpong | Cooperative, false) => Self::Sm90,
            (WarpSpecialized | Pingpong | Cooperative, true) => Self::GroupedSm90,
            (OneSm | TwoSm, false) => Self::Sm100,
            (OneSm | TwoSm, true) => Self::GroupedSm100,
        }
    }

    /// Whether it can expand packed weights.
    pub const fn takes_narrow_weights(self) -> bool {
        matches!(self, Self::Elastic | Self::Streaming)
    }
}

/// What is asked of a family at run time.
///
/// The rules also run at compile time, and a trait cannot have a `const fn`. So a family has these
/// inherent functions too:
///
/// | `const fn` | Gives |
/// |---|---|
/// | `normalize(&mut Signature, &mut Config)` | The options that the family always or never has |
/// | `features(&KernelSpec) -> Features` | What the rules, the planner and the launch branch on |
/// | `check(&KernelSpec) -> Verdict` | Its rules, but for the shared memory's size |
/// | `block(&KernelSpec) -> Block` | Its threads and registers |
/// | `shared_bytes(&KernelSpec, stages) -> u64` | The size of its C++ shared storage |
pub(crate) trait Family {
    /// The C++ class, and what it needs besides the members that every family has.
    fn cpp(spec: &KernelSpec) -> Cpp;

    /// Its kernels among those that an automatic product chooses from.
    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config>;

    /// What [`Candidate::clusters`] counts. There are at most 8.
    fn cluster_multiples(_: &KernelSpec) -> &'static [u32] {
        &[1]
    }

    /// How many blocks its launch bounds leave an SM the registers for.
    fn least_blocks_per_sm(_: &KernelSpec) -> u32 {
        1
    }

    /// The rows and columns that a block takes, in the template's terms. By default, its whole tile.
    fn deal(candidate: &Candidate, _splits: u32, _: Shape) -> (u32, u32) {
        (candidate.spec.config().block_rows(), candidate.spec.config().tile.n)
    }

    /// Visits the partitions that are worth an estimate. By default, its own with each split of K.
    fn partitions(candidate: &Candidate, problem: &Problem, visit: impl FnMut(Partition)) {
        let splits = candidate.splits(problem);
        splits.map(|splits| candidate.partition(splits, problem.shape)).for_each(visit);
    }

    /// Whether it can run `partition`. By default, only if it would propose it.
    fn admits(candidate: &Candidate, problem: &Problem, partition: Partition) -> bool {
        let mut is_proposed = false;
        Self::partitions(candidate, problem, |proposed| is_proposed |= proposed == partition);
        is_proposed
    }

    /// The depth of its pipeline.
    fn stages(spec: &KernelSpec, _: &Tiling) -> u32 {
        spec.stages()
    }

    /// The second dimension of its grid, which the hardware limits.
    fn grid_y(spec: &KernelSpec, tiling: &Tiling) -> u64;

    /// The order of its tiles.
    fn traversal(
        spec: &KernelSpec,
        tiling: &Tiling,
        shape: Shape,
        hardware: &Hardware,
    ) -> (Raster, Swizzle) {
        select::traversal(spec, tiling, shape, hardware)
    }

    /// The steps along K whose weights it pulls into L2 while the previous kernel ends.
    fn prefetch_steps(spec: &KernelSpec, tiling: &Tiling, hardware: &Hardware) -> u32 {
        select::prefetch_steps(spec, tiling, hardware)
    }

    /// What the cost model expects of it.
    fn estimate(case: &Case<'_>) -> Estimate;
}

/// How a kernel behaves. Code outside a family asks this, and never which family it is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Features {
    /// Whether TMA loads A and B. Other loads move whole vectors, so a row's length must be aligned too.
    pub uses_tma: bool,
    /// Whether a fixed number of blocks loop over the tiles of the whole batch.
    pub is_persistent: bool,
    /// Whether a plan's splits each take a range of K. In a cluster they lie along its second side.
    pub splits_k: bool,
    /// Whether it has no clusters, and plans count on several blocks to an SM. Its splits then meet
    /// in the context's scratch memory.
    pub shares_sms: bool,
    /// Whether each call chooses the tile and the cluster.
    pub chooses_tile: bool,
    pub(crate) has_stream_k: bool,
    pub(crate) gates_when_swapped: bool,
    /// Whether the raster order and swizzle have any effect.
    pub(crate) follows_traversal: bool,
    /// Whether it can pull its first weights into L2 before the previous kernel ends.
    pub(crate) prefetches: bool,
    pub(crate) invariant_for: Outputs,
    /// The deepest pipeline that it gets unasked.
    pub(crate) default_stage_limit: u32,
}

/// The outputs for which a kernel rounds as every other candidate does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outputs {
    /// Its warps each add up a part of K.
    None,
    Any,
    /// For the others, it adds `beta·C` differently.
    Aligned,
    Misaligned,
}

/// The part of [`Resources`](crate::Resources) that only the family knows.
pub(crate) struct Block {
    pub threads: u32,
    pub accumulator_registers: u32,
    pub register_split: Option<(u32, u32)>,
    pub accumulator_stages: u32,
}
