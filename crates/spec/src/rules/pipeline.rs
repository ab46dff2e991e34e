//! The stages against an SM's shared memory.

use super::Verdict;
use crate::KernelSpec;
use crate::shared_memory::{most_stages, shared_bytes, shared_capacity};
use crate::staging::StagedTile;

pub(crate) const fn check(spec: &KernelSpec) -> Verdict {
    let most = most_stages(spec);
    require!(
        most >= 2,
        SharedMemory,
        "even two stages of this tile need # bytes, and a block has #; use a tile K of #",
        shared_bytes(spec, 2),
        shared_capacity(spec),
        spec.signature().a.per_span(),
    );
    let stages = spec.stages();
    require!(
        stages >= 2,
        Stages,
        "a pipeline loads one stage while it multiplies another, so # is too few; use 2 to #",
        stages,
        most,
    );
    require!(
        shared_bytes(spec, stages) <= shared_capacity(spec) as u64,
        SharedMemory,
        "# stages need # bytes, and a block has #; use at most # stages",
        stages,
        shared_bytes(spec, stages),
        shared_capacity(spec),
        most,
    );
    require!(
        StagedTile::b(spec).stages_fit_period(stages),
        Swizzle,
        "a stage of B is part of a swizzle period, and CuTe cannot lay out # of those; use 2 or #",
        stages,
        most
    );
    Ok(())
}
