//! The resource model: threads, registers, shared memory and tensor memory.

use std::fmt;

use crate::KernelSpec;
use crate::family::Block;
use crate::shared_memory::{shared_bytes, stage_bytes};

pub(crate) const WARPGROUP: u32 = 128;

/// What one block of a kernel occupies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Threads in the block.
    pub threads: u32,
    /// Bytes of A and B in one pipeline stage.
    pub stage_bytes: u32,
    /// Bytes of dynamic shared memory in all.
    pub shared_bytes: u32,
    /// Registers that hold accumulators in each consumer thread. Zero on sm100.
    pub accumulator_registers: u32,
    /// Registers for each producer and each consumer thread, if the kernel uses `setmaxnreg`.
    pub register_split: Option<(u32, u32)>,
    /// Accumulator tiles that tensor memory holds at once. Zero on sm90.
    pub accumulator_stages: u32,
    /// Columns of tensor memory that those tiles fill, of 512.
    pub tensor_memory_columns: u32,
}

impl Resources {
    pub(crate) const fn of(spec: &KernelSpec) -> Self {
        let config = spec.config();
        let Block { threads, accumulator_registers, register_split, accumulator_stages } =
            with_family!(spec.family(), F => F::block(spec));
        Self {
            threads,
            stage_bytes: stage_bytes(spec),
            shared_bytes: shared_bytes(spec, spec.stages()) as u32,
            accumulator_registers,
            register_split,
            accumulator_stages,
            tensor_memory_columns: accumulator_stages * config.block_rows() * config.tile.n / 128,
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads, {} bytes of shared memory", self.threads, self.shared_bytes)?;
        if self.accumulator_stages > 0 {
            let (stages, columns) = (self.accumulator_stages, self.tensor_memory_columns);
            write!(f, ", {stages} accumulators in {columns} columns of tensor memory")?;
        } else {
            write!(f, ", {} accumulator registers", self.accumulator_registers)?;
        }
        if let Some((producer, consumer)) = self.register_split {
            write!(f, ", setmaxnreg {producer}/{consumer}")?;
        }
        Ok(())
    }
}

pub(crate) const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}
