//! What must hold before a kernel may run. CUTLASS checks almost none of it.

use std::ptr;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::{DataType, Signature};

use super::call::Call;
use super::{GATE_RUN, Plan, Shape};
use crate::matrix::Geometry;
use crate::{Error, Operand, Result};

/// CUTLASS holds extents in an `int`, and rounds them up to whole swizzled clusters of tiles.
pub(crate) const MAX_EXTENT: u64 = (1 << 31) - (1 << 16);
/// Its schedulers multiply counts of tiles in 32 bits.
pub(super) const MAX_TILES: u64 = (1 << 31) - 1;
/// This many products of -128 and -128 still fit in an `i32`.
const MAX_INT8_DEPTH: u64 = (1 << 17) - 1;

pub(super) fn shape(call: &Call<'_>, signature: Signature) -> Result<Shape> {
    let (a, b, d) = (&call.a.1, &call.b.1, &call.d.1);
    gated_columns(b.cols, signature)?;
    let c = call.c.as_ref().map_or(d, |(_, c)| c);
    // One matrix serves a whole batch.
    let batch = |input: &Geometry| if input.batch == 1 { d.batch } else { input.batch };
    use Operand::{A, B, C, D};
    for (operand, dimension, has, needs, other) in [
        (B, "rows", b.rows, a.cols, A),
        (D, "rows", d.rows, a.rows, A),
        (D, "columns", d.cols, b.cols / signature.columns_per_output() as usize, B),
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
    Ok(Shape::new(d.rows, b.cols, a.cols).batched(d.batch))
}

fn gated_columns(columns: usize, signature: Signature) -> Result<()> {
    multiple(Operand::B, "columns", columns, if signature.gated { 2 * GATE_RUN } else { 1 })
}

pub(crate) fn extents(shape: Shape, signature: Signature) -> Result<()> {
    let depth = if signature.a == DataType::I8 { MAX_INT8_DEPTH } else { MAX_EXTENT };
    // Scales along K have no stride from matrix to matrix.
    let batch = if signature.scaling.group().is_some() { 1 } else { MAX_EXTENT };
    at_most(Operand::D, "rows", shape.m as u128, MAX_EXTENT)?;
    at_most(Operand::D, "columns", shape.n as u128, MAX_EXTENT)?;
    at_most(Operand::A, "columns", shape.k as u128, depth)?;
    at_most(Operand::D, "matrices", shape.batch as u128, batch)?;
    gated_columns(shape.n, signature)
}

/// The shape has passed [`extents`].
pub(super) fn tiles(shape: Shape, plan: &Plan) -> Result<()> {
    let config = plan.kernel.config();
    let (m, n) = if config.swapped { (shape.n, shape.m) } else { (shape.m, shape.n) };
    let padded = |extent: usize, per_cluster: u32| {
        extent.div_ceil(per_cluster as usize).next_multiple_of(plan.swizzle as usize) as u128
    };
    let clusters = padded(m, config.block_rows() * config.cluster.m)
        * padded(n, config.tile.n * config.cluster.n);
    let tiles = clusters * u128::from(config.cluster.blocks()) * shape.batch as u128;
    at_most(Operand::D, "tiles", tiles, MAX_TILES)?;
    if config.stream_k {
        let steps = tiles * shape.k.div_ceil(config.tile.k as usize) as u128;
        at_most(Operand::D, "tiles times steps along K", steps, MAX_TILES)?;
    }

    Ok(())
}

pub(crate) fn at_most(operand: Operand, what: &'static str, has: u128, limit: u64) -> Result<()> {
    if has > limit.into() { Err(Error::TooLarge { operand, what, has, limit }) } else { Ok(()) }
}

pub(crate) fn exactly(
    operand: Operand,
    what: &'static str,
    has: usize,
    needs: usize,
) -> Result<()> {
    if has == needs { Ok(()) } else { Err(Error::WrongSize { operand, what, has, needs }) }
}

pub(crate) fn multiple(
    operand: Operand,
    what: &'static str,
    has: usize,
    needs: usize,
) -> Result<()> {
    if has.is_multiple_of(needs) {
        Ok(())
    } else {
        Err(Error::NotAMultiple { operand, what, has, needs })
    }
}

pub(crate) fn stream(kernels: &CudaContext, stream: &CudaContext) -> Result<()> {
    if stream == kernels {
        return Ok(());
    }
    Err(Error::WrongStream { has: stream.ordinal(), needs: kernels.ordinal() })
}

pub(crate) fn context(operand: Operand, context: &CudaContext, stream: &CudaContext) -> Result<()> {
    // The same object, not just the same handle: each `CudaContext` tracks only its own streams.
    if ptr::eq(context, stream) {
        return Ok(());
    }
    Err(Error::WrongContext { operand, has: context.ordinal(), needs: stream.ordinal() })
}

pub(super) fn contexts(call: &Call<'_>, stream: &CudaContext) -> Result<()> {
    let matrices = [
        Some((Operand::A, call.a.0.context())),
        Some((Operand::B, call.b.0.context())),
        call.c.map(|(c, _)| (Operand::C, c.context())),
        Some((Operand::D, call.d.0.context())),
    ];
    let vectors =
        call.vectors.iter().map(|(role, vector)| (role.operand(), vector.buffer.context()));
    (matrices.into_iter().flatten().chain(vectors))
        .try_for_each(|(operand, owner)| context(operand, owner, stream))
}
