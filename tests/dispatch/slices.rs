//! Slices of quantized matrices: where a view's scales start, and what a checkpoint's stand for.

use std::ops::Range;

use cutlass_rs::Result;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::quant::{Blockwise, Checkpoint, Format, Groupwise, Nvfp4, Quantized, Scaled};
use cutlass_rs::{MatRef, RawBuffer};

use crate::own_buffers::{ARENA, SCALES, VALUES, assert_given, multiply};
use crate::recorder::{assert_refused, buffer, context, journal, vector};

fn lent<F: Format>(memory: RawBuffer<u8>, rows: usize, cols: usize) -> Quantized<F, RawBuffer<u8>> {
    Quantized::new_in(memory, rows, cols).unwrap()
}

fn cut(dimension: &str, at: usize, step: usize) -> String {
    format!(
        "this matrix's scales can be cut only every {step} {dimension}s, and not at {dimension} {at}"
    )
}

#[test]
fn a_blockwise_slice_starts_at_its_own_scales() -> Result<()> {
    let gpu = context(103);
    let x = lent::<Groupwise>(buffer(&gpu, VALUES), 1022, 512);
    let w = lent::<Blockwise>(buffer(&gpu, ARENA), 384, 512);
    let x = x.view().slice(4..1000, 128..512)?.slice(4..996, 128..384)?;
    let call = multiply::<Blockwise>(&gpu, x, w.view().slice(128..384, 256..512)?)?;
    let token_blocks = VALUES + 1022 * 512 + 4 * (2 * 1024 + 8);
    let channel_blocks = ARENA + 384 * 512 + 4 * (2 * 48 + 16);
    assert_given(
        &call,
        [("token_blocks.address", token_blocks), ("channel_blocks.address", channel_blocks)],
    );

    let (values, scales) = (buffer::<F8E4M3>(&gpu, ARENA), vector(&gpu, SCALES, 12));
    let plain = MatRef::row_major(&values, 384, 512)?.with_block_scales(&scales)?;
    let call = multiply::<Blockwise>(&gpu, x, plain.slice(128..384, 256..512)?)?;
    assert_given(&call, [("channel_blocks.address", SCALES + 4 * (4 + 2))]);
    Ok(())
}

#[test]
fn row_scales_follow_their_rows_and_one_for_all_stays() -> Result<()> {
    let gpu = context(103);
    let values = buffer::<F8E4M3>(&gpu, VALUES);
    for (count, address) in [(64, SCALES + 4 * 3), (1, SCALES)] {
        let scales = vector(&gpu, SCALES, count);
        let x = MatRef::row_major(&values, 64, 64)?.with_scales(&scales)?.slice(3..35, 16..48)?;
        let call = multiply::<Scaled<F8E4M3>>(&gpu, x, x)?;
        let first = VALUES + 3 * 64 + 16;
        assert_given(&call, [("a.address", first), ("vectors.token_scales.address", address)]);
    }
    Ok(())
}

#[test]
fn a_tiled_slice_starts_a_row_of_tiles() -> Result<()> {
    let gpu = context(103);
    let matrix = lent::<Nvfp4>(buffer(&gpu, ARENA), 384, 128);
    let call = multiply::<Nvfp4>(&gpu, matrix.view().slice(256..300, 0..128)?, matrix.view())?;
    assert_given(&call, [("token_blocks.address", ARENA + 384 * 64 + 2 * 1024)]);
    assert_refused(matrix.view().slice(64..128, 0..128), &cut("row", 64, 128));
    assert_refused(
        matrix.view().slice(0..128, 0..64),
        "a view of NVFP4 or MX keeps all of its columns, as its scales lie in tiles; slice the \
         Checkpoint before you upload it",
    );
    Ok(())
}

#[test]
fn a_view_is_not_cut_inside_its_scales() -> Result<()> {
    let gpu = context(103);
    let x = lent::<Groupwise>(buffer(&gpu, VALUES), 8, 256);
    let w = lent::<Blockwise>(buffer(&gpu, ARENA), 256, 256);
    assert_refused(x.view().slice(2..8, 0..256), &cut("row", 2, 4));
    assert_refused(w.view().slice(8..256, 0..256), &cut("row", 8, 128));
    assert_refused(w.view().slice(0..256, 64..256), &cut("column", 64, 128));
    assert_refused(
        w.view().slice(128..257, 0..256),
        "rows 128..257 are not within the matrix's 256",
    );
    assert_eq!(w.view().slice(256..256, 256..256)?.rows(), 0);
    Ok(())
}

/// Its numbers are finite in every format, and `scale` gives the scale at an index.
fn checkpoint<F: Format>(
    [rows, cols, scales]: [usize; 3],
    scale: impl Fn(usize) -> F::Scale,
) -> Checkpoint<F> {
    let values = (0..rows * cols * F::DATA_TYPE.bits() as usize / 8).map(|at| (at % 113) as u8);
    Checkpoint::new(rows, cols, values.collect(), (0..scales).map(scale).collect()).unwrap()
}

#[track_caller]
fn assert_is_window<F: Format>(whole: &Checkpoint<F>, rows: Range<usize>, cols: Range<usize>) {
    let (numbers, slice) = (whole.dequantize(), whole.slice(rows.clone(), cols.clone()).unwrap());
    let window = rows.flat_map(|row| &numbers[row * whole.cols()..][cols.clone()]);
    assert!(slice.dequantize().iter().eq(window), "{slice:?} of {whole:?}");
    Quantized::upload(&context(103).default_stream(), &slice).unwrap();
    journal();
    assert_eq!(slice.clone().into_owned().dequantize(), slice.dequantize());
}

#[test]
fn a_checkpoints_slice_stands_for_the_same_numbers() -> Result<()> {
    let float = |at| at as f32 + 1.0;
    for scales in [1, 9] {
        let scaled = checkpoint::<Scaled<i8>>([9, 40, scales], float);
        for (rows, cols) in [(2..7, 3..38), (8..9, 0..40), (9..9, 0..40), (1..9, 40..40)] {
            assert_is_window(&scaled, rows, cols);
        }
    }
    assert_is_window(&checkpoint::<Groupwise>([9, 300, 27], float), 1..8, 128..290);

    let blocks = |first| checkpoint::<Blockwise>([200, 300, 6], move |at| float(first + at));
    assert_is_window(&blocks(0), 128..199, 256..300);
    assert_is_window(&Checkpoint::interleave(&blocks(0), &blocks(6))?, 240..400, 128..256);
    let stack = Checkpoint::stack(&[blocks(0), blocks(6), blocks(12)])?;
    assert_is_window(&stack, 200..600, 128..300);
    assert_is_window(&stack, 400..600, 0..128);
    assert_refused(stack.slice(200..328, 0..300), &cut("row", 328, 200));
    assert_refused(blocks(0).slice(8..200, 0..300), &cut("row", 8, 128));

    let fp4 = |scale| checkpoint::<Nvfp4>([5, 96, 30], |at| 40 + at as u8).with_tensor_scale(scale);
    assert_is_window(&fp4(2.0), 1..4, 32..90);
    assert_is_window(&Checkpoint::stack(&[fp4(2.0), fp4(3.0)])?, 3..8, 16..96);
    assert_refused(fp4(1.0).slice(0..5, 8..96), &cut("column", 8, 16));
    assert_refused(
        fp4(1.0).slice(0..5, 0..33),
        "the quantized matrix has 33 columns, and needs a multiple of 2",
    );
    Ok(())
}
