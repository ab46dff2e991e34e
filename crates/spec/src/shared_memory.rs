//! The model of shared memory. It mirrors the layout of the kernels' C++ structs to the byte.

use crate::packing::RECORD_DEPTH;
use crate::resources::min;
use crate::staging::StagedTile;
use crate::{Arch, KernelSpec};

/// A pipeline stage has a full and an empty barrier, of 8 bytes each.
pub(crate) const BARRIER_PAIR: u64 = 16;

/// The most dynamic shared memory that a block can have, on every GPU of the kernel's architecture.
/// A clustered sm80 kernel can have half of Hopper's SM, which consumer Blackwell may then lack.
pub(crate) const fn shared_capacity(spec: &KernelSpec) -> u32 {
    match spec.arch() {
        Arch::Sm80 if spec.config().clustered_splits => 113 << 10,
        arch => arch.abilities().shared_bytes,
    }
}

/// `sizeof(SharedStorage)` with this many stages.
pub(crate) const fn shared_bytes(spec: &KernelSpec, stages: u32) -> u64 {
    with_family!(spec.family(), F => F::shared_bytes(spec, stages as u64))
}

pub(crate) const fn stage_bytes(spec: &KernelSpec) -> u32 {
    let (config, signature) = (spec.config(), spec.template_signature());
    row_bytes(spec, config.block_rows())
        + config.tile.k / 8 * config.staged_columns() * signature.staged_bits()
}

/// The part of a stage that holds this many rows of the template's A.
pub(crate) const fn row_bytes(spec: &KernelSpec, rows: u32) -> u32 {
    let (depth, signature) = (spec.config().tile.k, spec.template_signature());
    match signature.packing {
        Some(packing) => depth / RECORD_DEPTH * packing.span_bytes(rows as usize) as u32,
        None => depth / 8 * rows * signature.staged_bits(),
    }
}

pub(crate) const fn operand_stages(spec: &KernelSpec, stages: u64) -> Extent {
    Extent::new(stages * stage_bytes(spec) as u64, 128)
}

/// One stage of NVFP4's or MX's scales, for this many rows of A and columns of B.
pub(crate) const fn microscale_bytes(spec: &KernelSpec, lines: u32) -> u32 {
    let scaling = spec.signature().scaling;
    match scaling.group() {
        Some(group) if scaling.is_micro() => spec.config().tile.k.div_ceil(group) * lines,
        _ => 0,
    }
}

pub(crate) const fn default_stages(spec: &KernelSpec) -> u32 {
    min(spec.features().default_stage_limit, most_stages(spec))
}

/// The deepest pipeline that fits in shared memory.
pub(crate) const fn most_stages(spec: &KernelSpec) -> u32 {
    let mut stages = shared_capacity(spec) / stage_bytes(spec);
    while stages > 0
        && (shared_bytes(spec, stages) > shared_capacity(spec) as u64
            || !StagedTile::b(spec).stages_fit_period(stages))
    {
        stages -= 1;
    }
    stages
}

/// The size and alignment of a C++ struct.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub bytes: u64,
    align: u64,
}

impl Extent {
    pub const NONE: Self = Self::new(0, 1);

    pub const fn new(bytes: u64, align: u64) -> Self {
        Self { bytes: bytes.next_multiple_of(align), align }
    }

    /// A struct of `self` followed by `next`.
    pub const fn then(self, next: Self) -> Self {
        let bytes = self.bytes.next_multiple_of(next.align) + next.bytes;
        Self::new(bytes, max(self.align, next.align))
    }

    /// A union of the two.
    pub const fn or(self, other: Self) -> Self {
        Self::new(max(self.bytes, other.bytes), max(self.align, other.align))
    }
}

/// The size of the numbers that the epilogue works in.
pub(crate) const fn number_bytes(spec: &KernelSpec) -> u64 {
    max(4, spec.signature().d.bytes() as u64)
}

/// A tile's part of the bias and of the row scales, with alpha and the output's scale.
pub(crate) const fn vectors(spec: &KernelSpec) -> Extent {
    let (tokens, channels) = spec.tokens_and_channels();
    let factors = if spec.signature().scaling.has_row_scales() { tokens + channels } else { 1 };
    Extent::new((channels + factors + 1) as u64 * number_bytes(spec), 16)
}

pub(crate) const fn max(a: u64, b: u64) -> u64 {
    if a > b { a } else { b }
}
