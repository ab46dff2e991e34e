//! Act-order: a call first copies A into its workspace, with the columns in the weight's order.

use cutlass_rs_spec::Order;

use crate::matrix::Geometry;
use crate::runtime::Placed;
use crate::runtime::abi::weights::GatherArguments;

/// The kernel stores this many columns at a time.
const RUN: usize = 8;
/// What follows in the workspace stays aligned.
const ALIGNMENT: u128 = 128;

/// Where the copy of `a` lies.
pub(super) fn geometry(Geometry { rows, cols, batch, .. }: Geometry) -> Geometry {
    let ld = cols.div_ceil(RUN).saturating_mul(RUN);
    let batch_stride = rows.saturating_mul(ld);
    Geometry { batch, batch_stride, ..Geometry::new(Order::RowMajor, rows, cols, ld) }
}

/// The bytes of workspace that a batch of M×K matrices takes, or far more than any GPU has.
pub(super) fn workspace_bytes([batch, m, k]: [usize; 3]) -> usize {
    let each = geometry(Geometry::new(Order::RowMajor, m, k, k)).batch_stride;
    (batch as u128 * each as u128).min(1 << 60).saturating_mul(2).next_multiple_of(ALIGNMENT)
        as usize
}

/// `order` and `offsets` are addresses. The shape is within the limits.
pub(super) fn arguments(
    from: &Placed,
    to: &Placed,
    order: u64,
    (offsets, experts): (u64, usize),
) -> GatherArguments {
    let (matrix, Geometry { rows, cols, batch, .. }) = (from.to_abi(), from.geometry());
    GatherArguments {
        from: matrix.address,
        ld: matrix.ld,
        batch_stride: matrix.batch_stride,
        to: to.to_abi().address,
        order,
        offsets,
        experts: experts as i32,
        batch: batch as i32,
        rows: rows as i32,
        columns: cols as i32,
    }
}
