//! A slice has the weights that the whole has there.

use std::ops::Range;

use cutlass_rs_weights::{Description, SliceError};

use crate::layer::{Layer, expand};

#[test]
fn rows_are_sliced_anywhere_in_every_expert() {
    for layer in Layer::all() {
        let whole = layer.read().unwrap();
        let (all, each) = (expand(whole), whole.rows() / whole.experts());
        let part = |rows: Range<usize>| -> Vec<_> {
            all.chunks(each).flat_map(|expert| expert[rows.clone()].to_vec()).collect()
        };
        for rows in [0..each, 0..1, 1..each, each - 1..each, each..each] {
            let slice = whole.slice_rows(rows.clone()).unwrap();
            assert_eq!(expand(slice), part(rows), "{}", layer.name);
        }
        let twice = whole.slice_rows(1..each).unwrap().slice_rows(1..each - 1).unwrap();
        assert_eq!(expand(twice), part(2..each), "{}", layer.name);
    }
}

#[test]
fn columns_are_sliced_from_any_group() {
    for layer in Layer::all().iter().filter(|layer| !layer.name.contains("act_order")) {
        let whole = layer.read().unwrap();
        let step = match whole.description().group_size {
            Description::WHOLE_ROW => 7,
            _ if layer.name.ends_with("_k") => 128,
            size => size as usize,
        };
        let (all, end) = (expand(whole), whole.cols() - 1);
        let mut slice = whole.slice_cols(0..end).unwrap();
        for start in (step..end).step_by(step) {
            slice = slice.slice_cols(step..slice.cols()).unwrap();
            let part: Vec<_> = all.iter().map(|row| &row[start..end]).collect();
            assert_eq!(expand(slice), part, "{} from {start}", layer.name);
        }
        assert!(slice.cols() < end, "{} has one group", layer.name);
    }
}

#[test]
fn experts_and_rows_are_sliced_in_either_order() {
    let layer = Layer::load("mxfp4");
    let whole = layer.read().unwrap();
    let all = expand(whole);
    assert_eq!(expand(whole.slice_experts(1..2).unwrap()), all[3..6]);
    let rows_first = whole.slice_rows(1..3).unwrap().slice_experts(1..3).unwrap();
    let experts_first = whole.slice_experts(1..3).unwrap().slice_rows(1..3).unwrap();
    assert_eq!(expand(rows_first), [&all[4..6], &all[7..9]].concat());
    assert_eq!(rows_first.description(), experts_first.description());
    assert_eq!(whole.slice_experts(3..3).unwrap().rows(), 0);
}

#[test]
fn each_experts_rows_are_dealt_into_even_and_odd() {
    let layer = Layer::load("mxfp4");
    let whole = layer.read().unwrap();
    let all = expand(whole);
    let rows = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&row| all[row].clone()));
    let [even, odd] = whole.deinterleave();
    assert_eq!([even, odd].map(expand), [rows(&[0, 2, 3, 5, 6, 8]), rows(&[1, 4, 7])]);
    assert_eq!(expand(even.slice_rows(1..2).unwrap()), rows(&[2, 5, 8]));
}

#[test]
fn a_k_quant_is_sliced_only_where_its_scales_stay_whole() {
    let layer = Layer::load("gguf_q4_k");
    let refusal = layer.read().unwrap().slice_cols(32..256).unwrap_err();
    assert_eq!(refusal.to_string(), "column 32 does not start a group of 128");
}

#[test]
fn nothing_outside_a_slice_is_read() {
    let layer = Layer::load("awq_int4");
    let slice = layer.read().unwrap().slice_rows(3..5).unwrap().slice_cols(0..32).unwrap();
    assert_eq!(slice.get(1, 31), Some(layer.expected[4].1[31]));
    assert_eq!((slice.get(2, 0), slice.get(0, 32), slice.row(2)), (None, None, None));
}

#[test]
fn bad_ranges_are_refused() {
    let layer = Layer::load("mxfp4");
    let whole = layer.read().unwrap();
    let refusals = [
        (whole.slice_experts(2..4), "experts 2..4 are not within 0..3"),
        (whole.slice_rows(0..4), "rows 0..4 are not within 0..3"),
        (whole.slice_rows(Range { start: 2, end: 1 }), "rows 2..1 are not within 0..3"),
        (whole.slice_cols(32..97), "columns 32..97 are not within 0..96"),
        (whole.slice_cols(16..96), "column 16 does not start a group of 32"),
    ];
    for (result, message) in refusals {
        assert_eq!(result.unwrap_err().to_string(), message);
    }
}

#[test]
fn act_order_keeps_all_its_columns() {
    for layer in ["gptq_v2_int4_act_order", "pack_int4_act_order"].map(Layer::load) {
        let whole = layer.read().unwrap();
        for cols in [0..32, 32..whole.cols()] {
            assert_eq!(whole.slice_cols(cols).unwrap_err(), SliceError::ActOrder);
        }
        assert_eq!(expand(whole.slice_cols(0..whole.cols()).unwrap()), expand(whole));
    }
}
