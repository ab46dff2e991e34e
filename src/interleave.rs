//! The order of a gated weight's rows.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, sys};

use crate::runtime::abi::Constant;
use crate::runtime::{Queue, checks};
use crate::{Element, Error, MatRef, Operand, Result};

/// A gated weight has this many gate rows, then as many up rows, and so on.
pub(crate) const GATE_RUN: usize = Constant::GateRun.get();

/// Makes the weight of a [`Gated`](crate::Gated) product: 8 rows of `gate`, the same 8 of `up`, and so
/// on, with no padding. It serves every kernel. For a bias, pass the two vectors as single columns.
///
/// [`Checkpoint::interleave`](crate::quant::Checkpoint::interleave) does this for quantized weights.
///
/// # Errors
/// If the shapes differ, the rows are not a multiple of 8, or a matrix is batched or has padding.
pub fn interleave<T: Element>(
    stream: &Arc<CudaStream>,
    gate: MatRef<'_, T>,
    up: MatRef<'_, T>,
) -> Result<CudaSlice<T>> {
    check_halves([gate.rows(), gate.cols()], [up.rows(), up.cols()])?;
    for (operand, half) in [(Operand::Gate, gate), (Operand::Up, up)] {
        let (ld, cols) = (half.geometry.strides().0, half.cols());
        checks::exactly(operand, "matrices", half.batch(), 1)?;
        checks::exactly(
            operand,
            "elements from row to row",
            ld,
            if half.rows() > 1 { cols } else { 0 },
        )?;
    }
    let elements = 2 * gate.geometry.span();
    checks::at_most(
        Operand::Gate,
        "bytes with its ups",
        elements * size_of::<T>() as u128,
        isize::MAX as u64,
    )?;
    Queue::with(stream, |queue| {
        let sources =
            [queue.read(Operand::Gate, gate.buffer)?, queue.read(Operand::Up, up.buffer)?];
        let mut woven = stream.alloc_zeros::<T>(elements as usize)?;
        if woven.is_empty() {
            return Ok(woven);
        }
        let run_bytes = GATE_RUN * gate.cols() * size_of::<T>();
        let (to, guard) = queue.write(Operand::D, &mut woven)?;
        for (half, (from, _), offset) in [(gate, &sources[0], 0), (up, &sources[1], run_bytes)] {
            let copy = runs(
                from + (half.geometry.offset * size_of::<T>()) as u64,
                to + offset as u64,
                run_bytes,
                half.rows() / GATE_RUN,
            );
            // SAFETY: the runs make up the packed view, and alternate runs of a buffer twice as long.
            unsafe { sys::cuMemcpy2DAsync_v2(&copy, queue.handle()) }.result()?;
        }
        drop(guard);
        Ok(woven)
    })
}

/// Each is rows and columns.
pub(crate) fn check_halves(gate: [usize; 2], up: [usize; 2]) -> Result<()> {
    for (dimension, has, needs) in [("rows", up[0], gate[0]), ("columns", up[1], gate[1])] {
        if has != needs {
            let (operand, other) = (Operand::Up, Operand::Gate);
            return Err(Error::ShapeMismatch { operand, dimension, has, needs, other });
        }
    }
    checks::multiple(Operand::Gate, "rows", gate[0], GATE_RUN)
}

/// Copies `count` consecutive runs to every second run.
fn runs(from: u64, to: u64, run_bytes: usize, count: usize) -> sys::CUDA_MEMCPY2D {
    sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: std::ptr::null(),
        srcDevice: from,
        srcArray: std::ptr::null_mut(),
        srcPitch: run_bytes,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstHost: std::ptr::null_mut(),
        dstDevice: to,
        dstArray: std::ptr::null_mut(),
        dstPitch: 2 * run_bytes,
        WidthInBytes: run_bytes,
        Height: count,
    }
}
