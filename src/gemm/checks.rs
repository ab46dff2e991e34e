//! What must hold before a kernel may run. CUTLASS checks almost none of it.

use std::ops::Range;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::Order;

use super::Shape;
use super::call::Call;
use crate::kernel::abi::Matrix;
use crate::matrix::Geometry;
use crate::{Error, Operand, Result};

/// CUTLASS holds extents in an `int`, and rounds them up to whole swizzled clusters of tiles.
const MAX_EXTENT: u64 = (1 << 31) - (1 << 16);
/// Its schedulers multiply counts of tiles in 32 bits.
pub(super) const MAX_TILES: u64 = (1 << 31) - 1;
const MAX_STRIDE_BYTES: u64 = (1 << 40) - 1;
pub(super) const TMA_ALIGNMENT: u64 = 16;

pub(super) fn shape(call: &Call<'_>) -> Result<Shape> {
    let (a, b, d) = (&call.a.1, &call.b.1, &call.d.1);
    let c = call.c.as_ref().map_or(d, |(_, c)| c);
    // One matrix serves a whole batch.
    let batch = |input: &Geometry| if input.batch == 1 { d.batch } else { input.batch };
    use Operand::{A, B, C, D};
    for (operand, dimension, has, needs, other) in [
        (B, "rows", b.rows, a.cols, A),
        (D, "rows", d.rows, a.rows, A),
        (D, "columns", d.cols, b.cols, B),
        (C, "rows", c.rows, d.rows, D),
        (C, "columns", c.cols, d.cols, D),
        (A, "matrices", batch(a), d.batch, D),
        (B, "matrices", batch(b), d.batch, D),
        (C, "matrices", batch(c), d.batch, D),
    ] {
        if has != needs {
            return Err(Error::ShapeMismatch { operand, dimension, has, needs, other });
        }
    }
    Ok(Shape::new(d.rows, d.cols, a.cols).batched(d.batch))
}

pub(super) fn extents(shape: Shape) -> Result<()> {
    at_most(Operand::D, "rows", shape.m as u128, MAX_EXTENT)?;
    at_most(Operand::D, "columns", shape.n as u128, MAX_EXTENT)?;
    at_most(Operand::A, "columns", shape.k as u128, MAX_EXTENT)?;
    at_most(Operand::D, "matrices", shape.batch as u128, MAX_EXTENT)
}

pub(super) fn at_most(operand: Operand, what: &'static str, has: u128, limit: u64) -> Result<()> {
    if has > limit.into() { Err(Error::TooLarge { operand, what, has, limit }) } else { Ok(()) }
}

pub(super) fn aligned(operand: Operand, what: &'static str, has: u64, needs: u64) -> Result<()> {
    if has.is_multiple_of(needs) {
        Ok(())
    } else {
        Err(Error::Misaligned { operand, what, has, needs })
    }
}

/// TMA stores 16 bytes at a time, even where fewer than that are left in a line of D.
pub(super) fn whole_stores(d: &Geometry, element_bytes: u32) -> Result<()> {
    let what = if d.order == Order::RowMajor { "row length" } else { "column length" };
    aligned(Operand::D, what, d.lines().1 as u64 * u64::from(element_bytes), TMA_ALIGNMENT)
}

pub(super) fn contexts(call: &Call<'_>, gemm: &CudaContext, stream: &CudaContext) -> Result<()> {
    if stream != gemm {
        return Err(Error::WrongStream { has: stream.ordinal(), needs: gemm.ordinal() });
    }
    for (operand, context) in [
        (Operand::A, Some(call.a.0.context())),
        (Operand::B, Some(call.b.0.context())),
        (Operand::C, call.c.map(|(c, _)| c.context())),
        (Operand::D, Some(call.d.0.context())),
        (Operand::Workspace, call.workspace.as_ref().map(|workspace| workspace.context())),
    ] {
        if let Some(context) = context.filter(|&context| context != stream) {
            return Err(Error::WrongContext {
                operand,
                has: context.ordinal(),
                needs: stream.ordinal(),
            });
        }
    }
    Ok(())
}

/// An operand whose address is known.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub operand: Operand,
    /// From its first byte to just past its last.
    pub bytes: Range<u64>,
    strides: (u64, u64),
    element_bytes: u64,
}

impl Placed {
    /// `geometry` lies within the buffer at `base`, so no product here can overflow.
    pub fn matrix(operand: Operand, base: u64, geometry: &Geometry, element_bytes: u32) -> Self {
        let element_bytes = u64::from(element_bytes);
        let start = base + geometry.offset as u64 * element_bytes;
        let (ld, batch_stride) = if geometry.span() == 0 { (0, 0) } else { geometry.strides() };
        let bytes = start..start + geometry.span() as u64 * element_bytes;
        Self { operand, bytes, strides: (ld as u64, batch_stride as u64), element_bytes }
    }

    pub fn workspace(base: u64, len: usize) -> Self {
        Self {
            operand: Operand::Workspace,
            bytes: base..base + len as u64,
            strides: (0, 0),
            element_bytes: 1,
        }
    }

    pub fn check_alignment(&self, needs: u64) -> Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        aligned(self.operand, "offset from an aligned address", self.bytes.start % needs, needs)?;
        for (what, stride) in
            [("leading dimension", self.strides.0), ("batch stride", self.strides.1)]
        {
            let bytes = stride * self.element_bytes;
            aligned(self.operand, what, bytes, needs)?;
            at_most(self.operand, "bytes in a stride", bytes.into(), MAX_STRIDE_BYTES)?;
        }
        Ok(())
    }

    /// The borrow checker keeps cudarc's buffers apart, but not raw ones.
    pub fn check_apart_from(&self, other: &Self) -> Result<()> {
        let overlap = self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end);
        let in_place = (self.operand, other.operand) == (Operand::D, Operand::C)
            && (&self.bytes, self.strides) == (&other.bytes, other.strides);
        if overlap && !in_place {
            return Err(Error::Aliased { written: self.operand, other: other.operand });
        }
        Ok(())
    }

    pub fn to_abi(&self) -> Matrix {
        Matrix {
            address: self.bytes.start,
            ld: self.strides.0 as i64,
            batch_stride: self.strides.1 as i64,
        }
    }
}
