//! The order of a gated weight's rows.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, sys};

use crate::runtime::abi::Constant;
use crate::runtime::{Queue, checks};
use crate::{Element, Error, MatRef, Operand, Result};

/// A gated weight has this many gate rows, then as many up rows, and so on.
pub(crate) const GATE_RUN: usize = Constant::GateRun.get();

/// Makes the weight of a [`Gated`](crate::Gated) product: 8 rows of `gate`, the same 8 of `up`, and so
/// on. It serves every kernel. For a bias, pass the two vectors as single columns.
///
/// The last two runs are padded with zeros, so the result has `2 * rows.next_multiple_of(8)` rows. A
/// batch of experts gives that many for each.
///
/// [`Checkpoint::interleave`](crate::quant::Checkpoint::interleave) does this for quantized weights.
///
/// # Errors
/// If the shapes differ, or a matrix has padding.
pub fn interleave<T: Element>(
    stream: &Arc<CudaStream>,
    gate: MatRef<'_, T>,
    up: MatRef<'_, T>,
) -> Result<CudaSlice<T>> {
    check_halves([gate.rows(), gate.cols()], [up.rows(), up.cols()])?;
    for (operand, half) in [(Operand::Gate, gate), (Operand::Up, up)] {
        let (ld, cols) = (half.geometry.strides().0, half.cols());
        checks::exactly(operand, "matrices", half.batch(), gate.batch())?;
        checks::exactly(
            operand,
            "elements from row to row",
            ld,
            if half.rows() > 1 { cols } else { 0 },
        )?;
    }
    let rows = 2 * (gate.rows() as u128).next_multiple_of(GATE_RUN as u128);
    let elements = rows.saturating_mul(gate.cols() as u128).saturating_mul(gate.batch() as u128);
    checks::at_most(
        Operand::Gate,
        "bytes with its ups",
        elements.saturating_mul(size_of::<T>() as u128),
        isize::MAX as u64,
    )?;
    Queue::with(stream, |queue| {
        let sources =
            [queue.read(Operand::Gate, gate.buffer)?, queue.read(Operand::Up, up.buffer)?];
        let mut woven = stream.alloc_zeros::<T>(elements as usize)?;
        if woven.is_empty() {
            return Ok(woven);
        }
        let (row_bytes, whole_runs) = (gate.cols() * size_of::<T>(), gate.rows() / GATE_RUN);
        let run_bytes = GATE_RUN * row_bytes;
        // Each is the first run, how many there are, and their bytes.
        let pieces =
            [(0, whole_runs, run_bytes), (whole_runs, 1, gate.rows() % GATE_RUN * row_bytes)];
        let (to, guard) = queue.write(Operand::D, &mut woven)?;
        for (half, (from, _), offset) in [(gate, &sources[0], 0), (up, &sources[1], run_bytes)] {
            for matrix in 0..half.batch() {
                let start = half.geometry.offset + matrix * half.geometry.batch_stride;
                for (first, count, bytes) in
                    pieces.into_iter().filter(|piece| piece.1 * piece.2 > 0)
                {
                    let copy = runs(
                        from + (start * size_of::<T>() + first * run_bytes) as u64,
                        to + (matrix * rows as usize * row_bytes + 2 * first * run_bytes + offset)
                            as u64,
                        run_bytes,
                        bytes,
                        count,
                    );
                    // SAFETY: the pieces make up one packed matrix of the view, and lie in alternate
                    // runs of its part of the buffer.
                    unsafe { sys::cuMemcpy2DAsync_v2(&copy, queue.handle()) }.result()?;
                }
            }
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
    Ok(())
}

/// Copies the first `bytes` of `count` consecutive runs to every second run.
fn runs(from: u64, to: u64, run_bytes: usize, bytes: usize, count: usize) -> sys::CUDA_MEMCPY2D {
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
        WidthInBytes: bytes,
        Height: count,
    }
}
