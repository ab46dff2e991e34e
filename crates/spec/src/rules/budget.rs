//! The kernel against an SM's tensor memory, registers and shared memory.

use super::{Verdict, usual_n_step};
use crate::resources::{
    TENSOR_MEMORY_COLUMNS, WARPGROUP, min, promotion_buffers, rows_per_consumer, scale_registers,
};
use crate::shared_memory::{most_stages, shared_bytes, shared_capacity};
use crate::staging::StagedTile;
use crate::{Arch, KernelSpec};

const REGISTER_FILE: u32 = 65536;
const MAX_THREAD_REGISTERS: u32 = 255;
/// `setmaxnreg` counts in eights, from this many.
const MIN_PRODUCER_REGISTERS: u32 = 24;
/// What a consumer needs for addresses, loop state and the epilogue.
const WORKING_REGISTERS: u32 = 32;

pub(super) const fn tensor_memory(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    // Two tiles of 64 rows share their columns.
    let columns = config.tile.n as u64 * (config.block_rows() / 64) as u64;
    require!(
        !matches!(spec.arch(), Arch::Sm100) || columns <= TENSOR_MEMORY_COLUMNS as u64,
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

pub(super) const fn registers(spec: &KernelSpec) -> Verdict {
    if !matches!(spec.arch(), Arch::Sm90) {
        return Ok(());
    }
    let (resources, rows) = (spec.resources(), rows_per_consumer(spec));
    let accumulators = resources.accumulator_registers;
    let a_fragments =
        if spec.loads_a_into_registers() { rows * spec.config().tile.k / WARPGROUP } else { 0 };
    let others = WORKING_REGISTERS + a_fragments + promotion_buffers(spec) * scale_registers(spec);
    let share = match resources.register_split {
        Some((_, consumer)) => consumer,
        None => min(
            MAX_THREAD_REGISTERS,
            REGISTER_FILE / resources.threads.next_multiple_of(WARPGROUP) / 8 * 8,
        ),
    };
    let n_step = usual_n_step(spec);
    let held_rows = rows + if spec.promotes() { 64 } else { 0 };
    let fitting_n = share.saturating_sub(others) * WARPGROUP / held_rows / n_step * n_step;
    require!(
        fitting_n > 0,
        ConsumerRegisters,
        "A's fragments take # of a consumer thread's # registers, leaving none for accumulators; \
         use a tile K of 32",
        a_fragments,
        share,
    );

    let needed = (accumulators + others).next_multiple_of(8);
    let split_total = WARPGROUP * (MIN_PRODUCER_REGISTERS + 2 * needed);
    require!(
        resources.register_split.is_none() || split_total <= REGISTER_FILE,
        RegisterFile,
        "a setmaxnreg split of # for the producer and # for each of two consumers (# accumulators) \
         takes # registers, and an SM has #; use a tile N of #",
        MIN_PRODUCER_REGISTERS,
        needed,
        accumulators,
        split_total,
        REGISTER_FILE,
        fitting_n,
    );
    require!(
        accumulators + others <= share,
        ConsumerRegisters,
        "# accumulators and # other registers do not fit a consumer thread's #, and would spill; \
         use a tile N of #",
        accumulators,
        others,
        share,
        fitting_n,
    );
    Ok(())
}

pub(super) const fn shared_memory(spec: &KernelSpec) -> Verdict {
    let most = most_stages(spec);
    require!(
        most >= 2,
        SharedMemory,
        "even two stages of this tile need # bytes, and a block has #; use a tile K of #",
        shared_bytes(spec, 2),
        shared_capacity(spec),
        spec.signature().a.per_line(),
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
