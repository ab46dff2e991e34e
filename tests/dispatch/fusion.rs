//! The checks of a bias, of an alpha on the device, and of weights that are to be gated.

use cutlass_rs::config::ReferenceTwoSm;
use cutlass_rs::half::f16;
use cutlass_rs::{Activation, Gemm, MatMut, MatRef, RawBuffer, Result, interleave};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

const INPUTS: u64 = 1 << 50;
const D: u64 = 2 << 50;
const BIAS: u64 = 3 << 50;
const ALPHA: u64 = 4 << 50;

/// An 8×64 product. Each vector is an address and a length.
fn launch(bias: (u64, usize), alpha: (u64, usize)) -> Result<()> {
    let context = context(100);
    let gemm = Gemm::builder::<f16>().config::<ReferenceTwoSm>().build(&context)?;
    let (inputs, mut d) = (buffer(&context, INPUTS), buffer(&context, D));
    let (bias, alpha) =
        (vector::<f16>(&context, bias.0, bias.1), vector(&context, alpha.0, alpha.1));
    let (x, w) = (MatRef::row_major(&inputs, 8, 32)?, MatRef::row_major(&inputs, 64, 32)?);
    let matmul = gemm.matmul(x, w.t(), MatMut::row_major(&mut d, 8, 64)?);
    journal();
    matmul
        .bias(&bias)
        .device_alpha(&alpha)
        .activation(Activation::Gelu)
        .launch(&context.default_stream())
}

#[test]
fn a_fused_product_is_one_launch() {
    launch((BIAS, 64), (ALPHA, 1)).unwrap();
    assert_eq!(journal().iter().filter(|line| line.starts_with("launch")).count(), 1);
}

#[test]
fn vectors_must_have_their_exact_lengths() {
    assert_refused(launch((BIAS, 63), (ALPHA, 1)), "the bias has 63 elements, and needs 64");
    assert_refused(launch((BIAS, 65), (ALPHA, 1)), "the bias has 65 elements, and needs 64");
    assert_refused(launch((BIAS, 1), (ALPHA, 1)), "the bias has 1 elements, and needs 64");
    assert_refused(launch((BIAS, 64), (ALPHA, 0)), "alpha has 0 elements, and needs 1");
}

#[test]
fn vectors_need_only_the_alignment_of_their_elements() {
    assert_refused(
        launch((BIAS, 64), (ALPHA + 2, 1)),
        "alpha's offset from an aligned address is 2 bytes, and this kernel needs a multiple of 4 bytes",
    );
    launch((BIAS + 2, 64), (ALPHA + 4, 1)).unwrap();
}

#[test]
fn raw_vectors_must_not_overlap_the_output() {
    let rule = "in memory; only C may share memory with D, and only exactly";
    assert_refused(launch((D - 126, 64), (ALPHA, 1)), &format!("D overlaps the bias {rule}"));
    assert_refused(launch((BIAS, 64), (D + 1020, 1)), &format!("D overlaps alpha {rule}"));
    launch((D - 128, 64), (D + 1024, 1)).unwrap();
}

#[test]
fn a_gates_source_has_the_columns_of_b() -> Result<()> {
    let context = context(90);
    let config = "sm80_streaming_64x32x128_c1x1".parse().expect("it is a configuration");
    let gemm = Gemm::builder::<f16>().gated_with_source().runtime_config(config).build(&context)?;
    let (inputs, mut d) = (buffer(&context, INPUTS), buffer(&context, D));
    let mut launch = |columns, batch| {
        let (x, w) = (MatRef::row_major(&inputs, 8, 32)?, MatRef::row_major(&inputs, 64, 32)?);
        let d = MatMut::row_major(&mut d, 8, 32)?.batched(batch, 256)?;
        let c = MatRef::row_major(&inputs, 8, columns)?;
        gemm.matmul(x, w.t(), d).gate_source(c, 1.0).launch(&context.default_stream())
    };
    journal();
    assert_refused(launch(32, 1), "C has 32 columns, and needs 64 to match B");
    assert_refused(launch(64, 2), "D has 2 matrices, and needs 1");
    launch(64, 1)
}

#[test]
fn only_like_packed_matrices_interleave() {
    let (context, other) = (context(100), context(90));
    let (weights, stream): (RawBuffer<f16>, _) =
        (buffer(&context, INPUTS), context.default_stream());
    let packed = |rows, cols| MatRef::row_major(&weights, rows, cols).unwrap();
    let (usual, foreign) = (packed(16, 32), buffer(&other, INPUTS));
    for (gate, up, message) in [
        (usual, packed(24, 32), "the up weight has 24 rows, and needs 16 to match the gate weight"),
        (
            usual,
            packed(16, 8),
            "the up weight has 8 columns, and needs 32 to match the gate weight",
        ),
        (usual.batched(2, 512).unwrap(), usual, "the up weight has 1 matrices, and needs 2"),
        (
            usual,
            MatRef::row_major_strided(&weights, 16, 32, 40).unwrap(),
            "the up weight has 40 elements from row to row, and needs 32",
        ),
        (
            usual,
            MatRef::row_major(&foreign, 16, 32).unwrap(),
            "the up weight belongs to one CudaContext, on device 90, and the stream to another, on device 100",
        ),
    ] {
        assert_refused(interleave(&stream, gate, up), message);
    }
}
