//! Quantized matrices on the host, which need no driver.

use cutlass_rs::float8::{F8E4M3, F8E5M2};
use cutlass_rs::quant::{
    Blockwise, Checkpoint, Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, Scaled, decode_e8m0,
};

/// 1 in E4M3.
const ONE: u8 = 0x38;

fn refusal<F: Format>(rows: usize, cols: usize, bytes: usize, scales: usize) -> String {
    let (values, scales) = (vec![0; bytes], vec![F::Scale::default(); scales]);
    Checkpoint::<F>::new(rows, cols, values, scales).unwrap_err().to_string()
}

#[test]
fn values_must_fill_whole_bytes_and_the_whole_matrix() {
    assert_eq!(
        refusal::<Scaled<i8>>(3, 5, 14, 3),
        "the quantized matrix has 14 bytes, and needs 15"
    );
    assert_eq!(refusal::<Mxfp4>(3, 32, 96, 3), "the quantized matrix has 96 bytes, and needs 48");
    assert_eq!(
        refusal::<Mxfp4>(2, 5, 5, 2),
        "the quantized matrix has 5 columns, and needs a multiple of 2"
    );
}

#[test]
fn partial_groups_and_blocks_have_a_scale() {
    let (rows, cols, bytes) = (130, 260, 130 * 260);
    let message =
        |needs| format!("a 130x260 matrix of this format needs {needs} scales, and has 2");
    assert_eq!(refusal::<Scaled<F8E4M3>>(rows, cols, bytes, 2), message("1 or 130"));
    assert_eq!(refusal::<Groupwise>(rows, cols, bytes, 2), message("390"));
    assert_eq!(refusal::<Blockwise>(rows, cols, bytes, 2), message("6"));
    assert_eq!(refusal::<Mxfp8>(rows, cols, bytes, 2), message("1170"));
    assert_eq!(refusal::<Nvfp4>(rows, cols, bytes / 2, 2), message("2210"));
}

/// One row of these bytes, under a scale of 1.
fn numbers<F: Format>(bytes: &[u8], one: F::Scale) -> Vec<f64> {
    let cols = bytes.len() * 8 / F::DATA_TYPE.bits() as usize;
    Checkpoint::<F>::new(1, cols, bytes.to_vec(), vec![one]).unwrap().dequantize()
}

#[test]
fn each_type_decodes_to_the_ends_of_its_range() {
    assert_eq!(numbers::<Scaled<i8>>(&[0x80, 0xff, 0x7f], 1.0), [-128.0, -1.0, 127.0]);
    assert_eq!(numbers::<Scaled<F8E4M3>>(&[0x01, 0x7e, 0xfe], 1.0), [1.0 / 512.0, 448.0, -448.0]);
    assert_eq!(
        numbers::<Scaled<F8E5M2>>(&[0x01, 0x7b, 0xfc], 1.0),
        [1.0 / 65536.0, 57344.0, f64::NEG_INFINITY]
    );
    assert_eq!(
        numbers::<Mxfp4>(&[0x10, 0x32, 0x54, 0x76, 0xf9], 127),
        [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.5, -6.0]
    );
    assert!(numbers::<Scaled<F8E4M3>>(&[0x7f], 1.0)[0].is_nan());
    assert!(numbers::<Mxfp8>(&[ONE], 0xff)[0].is_nan());
}

#[test]
fn each_element_gets_its_own_scale() {
    let rows = Checkpoint::<Scaled<i8>>::new(2, 2, vec![1, 2, 3, 4], vec![0.5, 10.0]).unwrap();
    assert_eq!(rows.dequantize(), [0.5, 1.0, 30.0, 40.0]);

    let blocks =
        Checkpoint::<Blockwise>::new(129, 129, vec![ONE; 129 * 129], vec![1.0, 2.0, 3.0, 4.0]);
    let blocks = blocks.unwrap().dequantize();
    let corners = [(127, 127), (127, 128), (128, 127), (128, 128)];
    assert_eq!(corners.map(|(row, col)| blocks[row * 129 + col]), [1.0, 2.0, 3.0, 4.0]);

    let mx = Checkpoint::<Mxfp8>::new(1, 33, vec![ONE; 33], vec![125, 130]).unwrap();
    assert_eq!(mx.dequantize()[31..], [0.25, 8.0]);

    // Every number is 1, and the scales are 1.5 and 2.
    let nvfp4 = Checkpoint::<Nvfp4>::new(1, 18, vec![0x22; 9], vec![0x3c, 0x40]).unwrap();
    assert_eq!(nvfp4.with_tensor_scale(10.0).dequantize()[15..17], [15.0, 20.0]);
}

/// Its bytes and its scales come from `seed`, so that two such matrices differ throughout.
fn half<F: Format>(seed: usize, scales: usize, scale: impl Fn(u8) -> F::Scale) -> Checkpoint<F> {
    let (rows, cols) = (136, 160);
    // All of these are finite in every type.
    let byte = |index: usize| ((index + seed) % 113 + 1) as u8;
    let values = (0..rows * cols * F::DATA_TYPE.bits() as usize / 8).map(byte).collect();
    Checkpoint::new(rows, cols, values, (0..scales).map(byte).map(scale).collect()).unwrap()
}

#[track_caller]
fn assert_alternates<F: Format>([gate, up]: [Checkpoint<F>; 2]) {
    let (mut gates, mut ups, run) = (gate.dequantize(), up.dequantize(), 8 * gate.cols());
    for half in [&mut gates, &mut ups] {
        half.resize(half.len().next_multiple_of(run), 0.0);
    }
    let expected =
        gates.chunks(run).zip(ups.chunks(run)).flat_map(|(gate, up)| [gate, up].concat());
    let both = Checkpoint::interleave(&gate, &up).unwrap();
    assert_eq!((both.rows(), both.cols()), (2 * gate.rows().next_multiple_of(8), gate.cols()));
    assert!(both.dequantize().into_iter().eq(expected));
}

#[test]
fn interleaving_alternates_eight_rows_and_changes_no_element() {
    let seeds = [0, 50];
    assert_alternates::<Scaled<i8>>(seeds.map(|seed| half(seed, 136, f32::from)));
    assert_alternates::<Scaled<F8E4M3>>(seeds.map(|seed| half(seed, 1, f32::from)));
    assert_alternates::<Blockwise>(seeds.map(|seed| half(seed, 2 * 2, f32::from)));
    assert_alternates::<Mxfp4>(seeds.map(|seed| half(seed, 136 * 5, u8::from)));
    assert_alternates(
        seeds.map(|seed| {
            half::<Nvfp4>(seed, 136 * 10, u8::from).with_tensor_scale(1.0 + seed as f32)
        }),
    );
}

#[test]
fn only_like_matrices_interleave() {
    let zeros = |rows, cols| {
        Checkpoint::<Scaled<i8>>::new(rows, cols, vec![0; rows * cols], vec![1.0]).unwrap()
    };
    let refusal = |gate, up| Checkpoint::interleave(&gate, &up).unwrap_err().to_string();
    assert_eq!(
        refusal(zeros(8, 4), zeros(16, 4)),
        "the up weight has 16 rows, and needs 8 to match the gate weight"
    );
    let stack = Checkpoint::stack(&[blockwise(4, 1.0), blockwise(4, 2.0)]).unwrap();
    assert_eq!(
        Checkpoint::interleave(&stack, &stack).unwrap_err().to_string(),
        "the gate weight has 4 rows for each expert, and needs a multiple of 8"
    );
}

#[test]
fn the_last_runs_are_padded_with_zeros() {
    assert_alternates([2.0, 5.0].map(|scale| blockwise(1370, scale)));
    let rows = |scales| Checkpoint::<Scaled<i8>>::new(3, 1, vec![1, 2, 3], scales).unwrap();
    assert_alternates([rows(vec![0.5, 2.0, 4.0]), rows(vec![7.0])]);
    let nvfp4 = Checkpoint::<Nvfp4>::new(1, 16, vec![0x32; 8], vec![ONE]).unwrap();
    assert_alternates([0.25, 3.0].map(|scale| nvfp4.clone().with_tensor_scale(scale)));
}

fn assert_stacks<F: Format>(experts: &[Checkpoint<F>]) {
    let each: Vec<_> = experts.iter().flat_map(Checkpoint::dequantize).collect();
    assert_eq!(Checkpoint::stack(experts).unwrap().dequantize(), each);
}

/// Each block's scale is one more than the last one's.
fn blockwise(rows: usize, scale: f32) -> Checkpoint<Blockwise> {
    let scales = (0..rows.div_ceil(128)).map(|block| scale + block as f32).collect();
    Checkpoint::new(rows, 4, vec![ONE; rows * 4], scales).unwrap()
}

#[test]
fn stacked_experts_keep_their_scales() {
    let scaled = |scales| Checkpoint::<Scaled<i8>>::new(2, 2, vec![1, 2, 3, 4], scales).unwrap();
    assert_stacks(&[scaled(vec![0.5]), scaled(vec![2.0, 3.0]), scaled(vec![7.0])]);
    let nvfp4 = Checkpoint::<Nvfp4>::new(2, 16, vec![0x32; 16], vec![ONE, 0x40]).unwrap();
    assert_stacks(&[0.25, 3.0].map(|scale| nvfp4.clone().with_tensor_scale(scale)));
    assert_stacks(&[blockwise(128, 2.0), blockwise(128, 5.0)]);
    let gated = |scale| Checkpoint::interleave(&blockwise(64, scale), &blockwise(64, 3.0)).unwrap();
    assert_stacks(&[gated(2.0), gated(5.0)]);
    assert_stacks::<Mxfp4>(&[]);
}

#[test]
fn experts_that_end_within_a_block_keep_their_own_blocks() {
    for rows in [1, 320, 5440] {
        let experts = [100.0, 200.0, 300.0].map(|scale| blockwise(rows, scale));
        assert_stacks(&experts);
        let [first, second] =
            [&experts[..2], &experts[1..]].map(|two| Checkpoint::stack(two).unwrap());
        assert_eq!(first.scales(), [experts[0].scales(), experts[1].scales()].concat());
        assert_stacks(&[first.clone(), second.clone()]);
        if rows > 1 {
            assert_alternates([first, second]);
        }
    }
}

#[test]
fn gated_experts_that_end_within_a_block_keep_their_scales() {
    let gated =
        |scale| Checkpoint::interleave(&blockwise(160, scale), &blockwise(160, 2.0 * scale));
    assert_stacks(&[100.0, 300.0, 900.0].map(|scale| gated(scale).unwrap()));
}

#[test]
fn experts_must_be_alike() {
    let refusal = |experts: [_; 2]| Checkpoint::stack(&experts).unwrap_err().to_string();
    assert_eq!(
        refusal([128, 256].map(|rows| blockwise(rows, 1.0))),
        "problem 1: the quantized matrix has 256 rows, and needs 128"
    );
    let halves = Checkpoint::stack(&[blockwise(64, 1.0), blockwise(64, 2.0)]).unwrap();
    assert_eq!(
        refusal([blockwise(128, 1.0), halves]),
        "problem 1: the quantized matrix has 64 rows for each expert, and needs 128"
    );
}

#[test]
fn every_e8m0_is_a_power_of_two_but_the_last() {
    for bits in 0..u8::MAX {
        assert_eq!(f64::from(decode_e8m0(bits)), 2f64.powi(i32::from(bits) - 127));
    }
    assert!(decode_e8m0(u8::MAX).is_nan());
}
