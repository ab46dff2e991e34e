//! Support for this repository's tests and tools. None of it is stable.

use cutlass_rs_build::{Compiler, Unit};
use cutlass_rs_spec::{KernelSpec, Target};

use crate::Result;
use crate::custom::{Generated, Parameters, Source};
use crate::runtime::Code;
pub use crate::runtime::{KernelList, StandIn, ship};
pub use crate::tune::timing::{Replay, calls_lasting, median, medians, weight_copies};

/// The compiler that `build` would use.
///
/// # Errors
/// If nvcc or CUTLASS cannot be had.
pub fn compiler() -> Result<&'static Compiler> {
    Ok(crate::runtime::compiler()?)
}

/// The unit that holds `spec`'s kernel with a custom epilogue, and nothing else.
///
/// # Errors
/// If it does not compile.
pub fn compile_epilogue<P: Parameters>(
    source: &Source,
    spec: &KernelSpec,
    target: Target,
) -> Result<Unit> {
    Ok(compiler()?.compile(&[&Generated::epilogue::<P>(source, spec)?], target)?.remove(0))
}

/// What the C++ compiler made of a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measured {
    /// Threads in a block.
    pub threads: u32,
    /// The mainloop's stages.
    pub stages: u32,
    /// `sizeof(SharedStorage)`.
    pub shared_bytes: u32,
    /// `sizeof(Params)` on the host.
    pub params_bytes: u32,
}

/// Asks a compiled kernel about itself, with no GPU. `None` if `unit` does not hold it.
///
/// # Errors
/// If the unit does not load.
pub fn measure(unit: &Unit, spec: &KernelSpec) -> Result<Option<Measured>> {
    Ok(Code::from_unit(unit, spec)?.map(|code| code.traits()).map(|traits| Measured {
        threads: traits.threads,
        stages: traits.stages,
        shared_bytes: traits.shared_bytes,
        params_bytes: traits.params_bytes,
    }))
}
