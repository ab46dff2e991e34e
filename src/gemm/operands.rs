//! A call's operands once their addresses are known, and the checks that need those.

use std::ops::Range;

use cutlass_rs_spec::select::Alignment;
use cutlass_rs_spec::{Arch, KernelSpec, Order};

use super::checks::at_most;
use crate::kernel::abi::Matrix;
use crate::matrix::Geometry;
use crate::{Error, Operand, Result};

const TMA_ALIGNMENT: u32 = 16;
const MAX_STRIDE_BYTES: u64 = (1 << 40) - 1;

#[derive(Clone, Debug)]
pub(crate) struct Operands {
    pub a: Placed,
    pub b: Placed,
    /// D again, if there is no other C.
    pub c: Placed,
    pub d: Placed,
    /// Its address and length.
    pub workspace: (u64, usize),
}

impl Operands {
    /// With `any_m`, a single row counts as if others followed it.
    pub fn alignment(&self, any_m: bool) -> Alignment {
        let of = |operands: [&Placed; 2], with_line: bool| {
            let measures = operands
                .into_iter()
                .filter(|operand| !operand.bytes.is_empty())
                .flat_map(|operand| {
                    let geometry = operand.geometry;
                    let unused_ld =
                        if any_m { geometry.ld.max(geometry.lines().1) as u64 } else { 0 };
                    operand
                        .measures(with_line)
                        .map(|(_, bytes)| bytes)
                        .chain([unused_ld.wrapping_mul(operand.element_bytes)])
                });
            Alignment::of(measures)
        };
        let inputs = [&self.a, &self.b];
        Alignment {
            input_starts: of(inputs, false),
            inputs: of(inputs, true),
            output: of([&self.c, &self.d], true),
        }
    }

    pub fn check(&self, kernel: &KernelSpec, workspace_bytes: usize) -> Result<()> {
        let config = kernel.config();
        // TMA's loads fill what is past the end of a line with zeros. Every other access moves whole
        // vectors, and that includes TMA's stores.
        for input in [&self.a, &self.b] {
            input.check_alignment(config.load_bytes, kernel.arch() == Arch::Sm80)?;
        }
        for output in [&self.d, &self.c] {
            output.check_alignment(
                if config.direct_store { output.element_bytes as u32 } else { TMA_ALIGNMENT },
                true,
            )?;
        }

        // The borrow checker keeps cudarc's buffers apart, but not raw ones.
        let in_place = (&self.c.bytes, self.c.strides()) == (&self.d.bytes, self.d.strides());
        for input in [&self.a, &self.b].into_iter().chain((!in_place).then_some(&self.c)) {
            input.check_apart_from(Operand::D, &self.d.bytes)?;
        }
        if workspace_bytes == 0 {
            return Ok(());
        }
        let (address, has) = self.workspace;
        if has < workspace_bytes {
            return Err(Error::WorkspaceTooSmall { has, needs: workspace_bytes });
        }
        aligned(Operand::Workspace, OFFSET, address % u64::from(TMA_ALIGNMENT), TMA_ALIGNMENT)?;
        let used = address..address + workspace_bytes as u64;
        [&self.a, &self.b, &self.d, &self.c]
            .into_iter()
            .try_for_each(|other| other.check_apart_from(Operand::Workspace, &used))
    }
}

const OFFSET: &str = "offset from an aligned address";

/// A matrix at an address.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    operand: Operand,
    /// From its first byte to just past its last.
    bytes: Range<u64>,
    geometry: Geometry,
    element_bytes: u64,
}

impl Placed {
    /// `geometry` lies within the buffer at `base`, so no product here can overflow.
    pub fn new(operand: Operand, base: u64, geometry: Geometry, element_bytes: u32) -> Self {
        let element_bytes = u64::from(element_bytes);
        let start = base + geometry.offset as u64 * element_bytes;
        Self {
            operand,
            bytes: start..start + geometry.span() as u64 * element_bytes,
            geometry,
            element_bytes,
        }
    }

    fn strides(&self) -> (u64, u64) {
        let (ld, batch_stride) = self.geometry.strides();
        (ld as u64, batch_stride as u64)
    }

    /// The numbers of bytes that a vector's size must divide.
    fn measures(&self, with_line: bool) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let (ld, batch_stride) = self.strides();
        let line =
            if self.geometry.order == Order::RowMajor { "row length" } else { "column length" };
        let all = [
            (OFFSET, self.bytes.start % u64::from(TMA_ALIGNMENT)),
            ("leading dimension", ld * self.element_bytes),
            ("batch stride", batch_stride * self.element_bytes),
            (line, self.geometry.lines().1 as u64 * self.element_bytes),
        ];
        all.into_iter().take(3 + usize::from(with_line))
    }

    fn check_alignment(&self, needs: u32, with_line: bool) -> Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        self.measures(with_line).try_for_each(|(what, bytes)| {
            aligned(self.operand, what, bytes, needs)?;
            at_most(self.operand, "bytes in a stride", bytes.into(), MAX_STRIDE_BYTES)
        })
    }

    fn check_apart_from(&self, written: Operand, bytes: &Range<u64>) -> Result<()> {
        if self.bytes.start.max(bytes.start) < self.bytes.end.min(bytes.end) {
            return Err(Error::Aliased { written, other: self.operand });
        }
        Ok(())
    }

    pub fn to_abi(&self) -> Matrix {
        let (ld, batch_stride) = self.strides();
        Matrix { address: self.bytes.start, ld: ld as i64, batch_stride: batch_stride as i64 }
    }
}

fn aligned(operand: Operand, what: &'static str, has: u64, needs: u32) -> Result<()> {
    let needs = needs.into();
    if has.is_multiple_of(needs) {
        Ok(())
    } else {
        Err(Error::Misaligned { operand, what, has, needs })
    }
}
