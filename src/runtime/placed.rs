//! Operands once their addresses are known.

use std::ops::Range;

use cutlass_rs_spec::select::Alignment;
use cutlass_rs_spec::{DataType, Order};

use super::abi::Matrix;
use super::checks::{self, MAX_STRIDE_BYTES, Span, TMA_ALIGNMENT};
use super::queue::Queue;
use crate::matrix::{Access, Geometry, Writable};
use crate::{Error, Operand, Result};

/// A matrix at an address.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    operand: Operand,
    /// From its first byte to just past its last.
    bytes: Range<u64>,
    geometry: Geometry,
    element: DataType,
}

impl Placed {
    pub fn new(operand: Operand, base: u64, geometry: Geometry, element: DataType) -> Self {
        let start = base + bytes(geometry.offset as u128, element);
        Self { operand, bytes: start..start + bytes(geometry.span(), element), geometry, element }
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn span(&self) -> Span<'_> {
        (self.operand, &self.bytes)
    }

    /// Whether the two are the same elements, in the same order.
    pub fn coincides_with(&self, other: &Self) -> bool {
        (&self.bytes, self.geometry.strides()) == (&other.bytes, other.geometry.strides())
    }

    /// The widest access that it allows. A line's length counts `with_line`, and a single line's
    /// leading dimension counts if there could be `more_lines`.
    pub fn alignment(&self, with_line: bool, more_lines: bool) -> u32 {
        if self.bytes.is_empty() {
            return TMA_ALIGNMENT;
        }
        let ld = self.geometry.ld.max(self.geometry.lines().1) as u64;
        let unused_ld = more_lines.then(|| ld.wrapping_mul(self.element.bits().into()) / 8);
        let strides = self.strides(with_line).map(|(_, bytes)| bytes);
        Alignment::of(strides.chain([self.bytes.start]).chain(unused_ld))
    }

    pub fn check_alignment(&self, needs: u32, with_line: bool) -> Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        checks::aligned_address(self.operand, self.bytes.start, needs)?;
        self.strides(with_line).try_for_each(|(what, bytes)| {
            checks::aligned(self.operand, what, bytes, needs)?;
            checks::at_most(self.operand, "bytes in a stride", bytes.into(), MAX_STRIDE_BYTES)
        })
    }

    pub fn to_abi(&self) -> Matrix {
        let (ld, batch_stride) = self.geometry.strides();
        Matrix { address: self.bytes.start, ld: ld as i64, batch_stride: batch_stride as i64 }
    }

    /// The distances, in bytes, that an access's size must divide.
    fn strides(&self, with_line: bool) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let (ld, batch_stride) = self.geometry.strides();
        let line =
            if self.geometry.order == Order::RowMajor { "row length" } else { "column length" };
        let all = [
            ("leading dimension", ld),
            ("batch stride", batch_stride),
            (line, self.geometry.lines().1),
        ];
        let in_bytes = all.map(|(what, elements)| (what, bytes(elements as u128, self.element)));
        in_bytes.into_iter().take(2 + usize::from(with_line))
    }
}

/// It stops far beyond any memory, since a shape that is only planned has no buffer to bound it.
fn bytes(elements: u128, element: DataType) -> u64 {
    (elements.saturating_mul(element.bits().into()) / 8).min(1 << 62) as u64
}

/// The caller's scratch memory. The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Workspace {
    pub address: u64,
    bytes: usize,
}

impl Workspace {
    /// The guard must live until the kernel is enqueued.
    pub fn place<'s>(buffer: &'s mut dyn Writable, queue: Queue<'s>) -> Result<(Self, Access<'s>)> {
        let bytes = buffer.elements();
        let access = queue.write(Operand::Workspace, buffer)?;
        Ok((Self { address: access.0, bytes }, access))
    }

    /// The part that a kernel uses, if there is that much.
    pub fn first(self, needs: usize) -> Result<Range<u64>> {
        if self.bytes < needs {
            return Err(Error::WorkspaceTooSmall { has: self.bytes, needs });
        }
        checks::aligned_address(Operand::Workspace, self.address, TMA_ALIGNMENT)?;
        Ok(self.address..self.address + needs as u64)
    }
}
