//! The sizes that a product's kernels can take. CUTLASS checks almost none of them.

use cutlass_rs_spec::select::{Partition, Plan, Shape};
use cutlass_rs_spec::{DataType, Scheme, Signature};

use crate::interleave::GATE_RUN;
use crate::runtime::checks::{MAX_EXTENT, at_most, multiple};
use crate::{Operand, Result};

/// CUTLASS's schedulers multiply counts of tiles in 32 bits.
const MAX_TILES: u64 = (1 << 31) - 1;
/// This many products of -128 and -128 still fit in an `i32`.
const MAX_INT8_DEPTH: u64 = (1 << 17) - 1;
/// And this many of -8 and -8.
const MAX_INT4_DEPTH: u64 = (1 << 25) - 1;

pub(super) fn gated_columns(n: usize, signature: Signature) -> Result<()> {
    multiple(Operand::B, "gates and ups", n, signature.columns_per_output() as usize)
}

/// B's columns are a multiple of this: a gated B has whole runs, whatever D's width is.
pub(super) fn column_step(signature: Signature) -> usize {
    if signature.gated { 2 * GATE_RUN } else { 1 }
}

/// The columns that B has for a shape's N, which is within the limits.
pub(super) fn padded_columns(n: usize, signature: Signature) -> usize {
    n.next_multiple_of(column_step(signature))
}

pub(crate) fn extents(shape: Shape, signature: Signature) -> Result<()> {
    let depth = match signature.a {
        DataType::I8 => MAX_INT8_DEPTH,
        DataType::I4 => MAX_INT4_DEPTH,
        _ => MAX_EXTENT,
    };
    // Scales along K have no stride from matrix to matrix.
    let batch = if signature.scaling.group().is_some() { 1 } else { MAX_EXTENT };
    at_most(Operand::D, "rows", shape.m as u128, MAX_EXTENT)?;
    at_most(Operand::D, "columns", shape.n as u128, MAX_EXTENT)?;
    at_most(Operand::A, "columns", shape.k as u128, depth)?;
    at_most(Operand::D, "matrices", shape.batch as u128, batch)?;
    multiple(Operand::A, "columns", shape.k, signature.a.packing() as usize)?;
    gated_columns(shape.n, signature)?;
    let group = if signature.stores_nvfp4() { Scheme::Nvfp4.columns_per_scale() } else { 1 };
    multiple(Operand::D, "columns", shape.n / signature.columns_per_output() as usize, group)
}

/// The shape has passed [`extents`].
pub(super) fn tiles(shape: Shape, plan: &Plan) -> Result<()> {
    let config = plan.kernel.config();
    let Partition { rows, columns, cluster, .. } = plan.partition;
    let (m, n) = if config.swapped { (shape.n, shape.m) } else { (shape.m, shape.n) };
    let padded = |extent: usize, per_cluster: u32| {
        extent.div_ceil(per_cluster as usize).next_multiple_of(plan.swizzle as usize) as u128
    };
    let clusters = padded(m, rows * cluster.m) * padded(n, columns * cluster.n);
    let tiles = clusters * u128::from(cluster.blocks() * plan.splits) * shape.batch as u128;
    at_most(Operand::D, "tiles", tiles, MAX_TILES)?;
    if config.stream_k {
        let steps = tiles * shape.k.div_ceil(config.tile.k as usize) as u128;
        at_most(Operand::D, "tiles times steps along K", steps, MAX_TILES)?;
    }

    Ok(())
}
