//! How an operand's tile lies in shared memory: as lines of one swizzle span each.

use crate::signature::Input;
use crate::{Arch, KernelSpec};

/// One stage of A or of B.
#[derive(Clone, Copy)]
pub(crate) struct StagedTile {
    /// The extent of the dimension that is not contiguous. One TMA box covers all of it.
    pub lines: u32,
    /// The bytes of each line that one box covers.
    pub span: u32,
    /// How many boxes cover the contiguous dimension.
    pub boxes: u32,
    /// CuTe slices a swizzled layout only along whole periods of this many lines, or halves of them.
    pub period: u32,
}

impl StagedTile {
    pub const fn a(spec: &KernelSpec) -> Self {
        Self::new(spec, spec.config().block_rows(), spec.template_signature().inputs()[0])
    }

    pub const fn b(spec: &KernelSpec) -> Self {
        Self::new(spec, spec.config().staged_columns(), spec.template_signature().inputs()[1])
    }

    const fn new(spec: &KernelSpec, extent: u32, input: Input) -> Self {
        let (bits, k_major) = (spec.signature().staged_bits(), input.is_k_major);
        let k = spec.config().tile.k;
        let (lines, line_bytes) =
            if k_major { (extent, k * bits / 8) } else { (k, extent * bits / 8) };
        let span =
            if !k_major && spec.loads_a_into_registers() { 32 } else { swizzle_span(line_bytes) };
        let period = match (span, k_major, spec.arch()) {
            (16, _, _) | (_, _, Arch::Sm80) => 1,
            (_, false, Arch::Sm100) => 16,
            (_, _, Arch::Sm90 | Arch::Sm100 | Arch::Sm120) => bits.next_multiple_of(8),
        };
        Self { lines, span, boxes: line_bytes / span, period }
    }

    /// Whether one stage is made of whole periods, or divides one.
    pub const fn fits_period(self) -> bool {
        commensurate(self.lines, self.period) && commensurate(self.lines * self.boxes, self.period)
    }

    /// Whether this many stages together do.
    pub const fn stages_fit_period(self, stages: u32) -> bool {
        commensurate(self.lines * self.boxes * stages, self.period)
    }
}

/// The widest swizzle that divides a contiguous run of this many bytes.
pub(crate) const fn swizzle_span(contiguous_bytes: u32) -> u32 {
    1 << (contiguous_bytes | 128).trailing_zeros()
}

const fn commensurate(a: u32, b: u32) -> bool {
    a.is_multiple_of(b) || b.is_multiple_of(a)
}
