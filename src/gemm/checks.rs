//! What must hold before a kernel may run. CUTLASS checks almost none of it.

use std::ptr;

use cudarc::driver::CudaContext;

use super::Shape;
use super::call::Call;

use crate::matrix::Geometry;
use crate::{Error, Operand, Result};

/// CUTLASS holds extents in an `int`, and rounds them up to whole swizzled clusters of tiles.
const MAX_EXTENT: u64 = (1 << 31) - (1 << 16);
/// Its schedulers multiply counts of tiles in 32 bits.
pub(super) const MAX_TILES: u64 = (1 << 31) - 1;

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

pub(crate) fn extents(shape: Shape) -> Result<()> {
    at_most(Operand::D, "rows", shape.m as u128, MAX_EXTENT)?;
    at_most(Operand::D, "columns", shape.n as u128, MAX_EXTENT)?;
    at_most(Operand::A, "columns", shape.k as u128, MAX_EXTENT)?;
    at_most(Operand::D, "matrices", shape.batch as u128, MAX_EXTENT)
}

pub(super) fn at_most(operand: Operand, what: &'static str, has: u128, limit: u64) -> Result<()> {
    if has > limit.into() { Err(Error::TooLarge { operand, what, has, limit }) } else { Ok(()) }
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
        // The same object, not just the same handle: each `CudaContext` tracks only its own streams.
        if let Some(context) = context.filter(|&context| !ptr::eq(context, stream)) {
            return Err(Error::WrongContext {
                operand,
                has: context.ordinal(),
                needs: stream.ordinal(),
            });
        }
    }
    Ok(())
}
