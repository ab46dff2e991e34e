//! Buffers and views whose lengths cannot be believed.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs::half::f16;
use cutlass_rs::{Element, MatMut, MatRef, Result, interleave};

use crate::planning::portable;
use crate::recorder::{assert_refused, buffer, context, journal, vector};

const OVERFLOW: &str = "a buffer has 9223372036854775816 elements of 2 bytes, which overflows a usize, \
                        so it was not allocated at that length";

/// What `alloc_zeros((1 << 63) + 8)` returns in a release build: 16 bytes. A debug build panics.
fn overflowed<T: Element>(stream: &Arc<CudaStream>) -> CudaSlice<T> {
    let address = stream.alloc_zeros::<u8>(16).unwrap().leak();
    journal();
    // SAFETY: this driver runs no kernel, so nothing touches the memory.
    unsafe { stream.upgrade_device_ptr(address, (1 << 63) + 8) }
}

#[test]
fn a_buffer_whose_length_overflowed_is_refused() -> Result<()> {
    let gpu = context(80);
    let (gemm, stream) = (portable().build(&gpu)?, gpu.default_stream());
    let mut huge = overflowed::<f16>(&stream);
    assert_refused(MatRef::row_major(&huge, 4096, 4096), OVERFLOW);
    assert_refused(MatRef::row_major(&huge.as_view(), 4096, 4096), OVERFLOW);
    assert_refused(MatMut::row_major(&mut huge, 4096, 4096), OVERFLOW);

    // Only a product with no rows has a D that is wide enough for such a bias.
    let (a, mut d) = (buffer(&gpu, 1 << 30), buffer(&gpu, 1 << 50));
    let (x, w) = (MatRef::row_major(&a, 0, 0)?, MatRef::row_major(&a, huge.len(), 0)?);
    let y = MatMut::row_major(&mut d, 0, huge.len())?;
    assert_refused(gemm.matmul(x, w.t(), y).bias(&huge).launch(&stream), OVERFLOW);
    Ok(())
}

#[test]
fn a_view_of_such_a_buffer_is_refused_beyond_what_was_allocated() -> Result<()> {
    let gpu = context(80);
    let (gemm, stream) = (portable().build(&gpu)?, gpu.default_stream());
    let mut huge = overflowed::<f16>(&stream);
    let (a, mut d) = (buffer(&gpu, 1 << 30), buffer(&gpu, 1 << 50));
    let (x, mut y) = (MatRef::row_major(&a, 8, 8)?, MatMut::row_major(&mut d, 8, 8)?);
    let refusal = |operand, needs, has| {
        format!(
            "{operand} is a view of {needs} bytes, and only {has} of them are allocated; its CudaSlice's \
             length may have overflowed"
        )
    };

    let input = huge.slice(..64);
    let call = gemm.matmul(MatRef::row_major(&input, 8, 8)?, x.t(), y.reborrow());
    assert_refused(call.launch(&stream), &refusal("A", 128, 16));
    for (start, has) in [(4, 8), (1 << 20, 0)] {
        let bias = huge.slice(start..start + 8);
        let call = gemm.matmul(x, x.t(), y.reborrow()).bias(&bias);
        assert_refused(call.launch(&stream), &refusal("the bias", 16, has));
    }
    gemm.matmul(x, x.t(), y.reborrow()).bias(&huge.slice(..8)).launch(&stream)?;
    journal();

    let mut output = huge.slice_mut(..64);
    let call = gemm.matmul(x, x.t(), MatMut::row_major(&mut output, 8, 8)?);
    assert_refused(call.launch(&stream), &refusal("D", 128, 16));
    let mut bytes = overflowed::<u8>(&stream);
    let mut workspace = bytes.slice_mut(..4096);
    let call = gemm.matmul(x, x.t(), y).workspace(&mut workspace);
    assert_refused(call.launch(&stream), &refusal("the workspace", 4096, 16));
    Ok(())
}

#[test]
fn interleaving_counts_its_elements_without_overflow() -> Result<()> {
    let gpu = context(80);
    let (stream, memory) = (gpu.default_stream(), vector::<f16>(&gpu, 1 << 30, usize::MAX));
    for [rows, cols] in [[1 << 63, 0], [0, 1 << 63]] {
        let half = MatRef::row_major(&memory, rows, cols)?;
        assert!(interleave(&stream, half, half)?.is_empty());
    }
    journal();
    let half = MatRef::row_major(&memory, 1 << 62, 1)?;
    assert_refused(
        interleave(&stream, half, half),
        "the gate weight has 18446744073709551616 bytes with its ups, and this kernel takes at most \
         9223372036854775807",
    );
    Ok(())
}
