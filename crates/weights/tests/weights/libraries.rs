//! The expansion agrees with each format's own library.

use cutlass_rs_weights::{Tensor, Weights};

use crate::layer::{Layer, expand};

#[test]
fn every_weight_is_the_librarys() {
    for layer in Layer::all() {
        let (name, weights) = (&layer.name, layer.read().unwrap());
        let (last, values) = layer.expected.last().unwrap();
        assert_eq!((weights.rows(), weights.cols()), (last + 1, values.len()), "{name}");
        for (row, expected) in &layer.expected {
            for (col, (ours, &theirs)) in
                weights.row(*row).unwrap().into_iter().zip(expected).enumerate()
            {
                let agrees = match layer.config.get("rounds").map(String::as_str) {
                    Some("f32") => ours as f32 == theirs as f32,
                    Some("quotient") => (ours - theirs).abs() <= 2.0 * f64::EPSILON * theirs.abs(),
                    _ => ours == theirs || ours.is_nan() && theirs.is_nan(),
                };
                assert!(agrees, "{name} at ({row}, {col}): {ours}, and the library has {theirs}");
            }
        }
    }
}

#[test]
fn other_spellings_of_a_layer_have_the_same_weights() {
    let same = |name, change: fn(Layer) -> Layer| {
        let layer = Layer::load(name);
        let changed = change(layer.clone());
        assert_eq!(expand(changed.read().unwrap()), expand(layer.read().unwrap()), "{name}");
    };
    same("gptq_v1_int4", |layer| layer.without("g_idx"));
    same("gptq_v2_int8_row", |layer| layer.set("group_size", 40));
    same("awq_int4", |layer| layer.set("format", "GEMM"));
    same("fp8_e4m3_tensor", |layer| layer.reshape("weight_scale", &[]));
    same("fp8_e4m3_tensor", |layer| layer.reshape("weight_scale", &[1, 1]));
    same("fp8_e4m3_channel", |layer| layer.reshape("weight_scale", &[5]));
    same("mxfp4", |layer| layer.reshape("blocks", &[9, 3, 16]).reshape("scales", &[9, 3]));
    same("mxfp4", |layer| layer.change("scales", |scales| scales.dtype = "F8_E8M0".into()));
    same("nvfp4_modelopt", |layer| layer.reshape("weight_scale_2", &[1]));
    same("gguf_q6_k", |layer| layer.reshape("blocks", &[2, 1, 512]));
    same("pack_int4", |layer| {
        layer.change("weight_shape", |shape| {
            (shape.dtype, shape.bytes) = ("I32".into(), vec![11, 0, 0, 0, 128, 0, 0, 0]);
        })
    });
}

#[test]
fn bytes_are_borrowed_at_any_alignment_and_outlive_their_header() {
    let layer = Layer::load("gguf_q5_k");
    for offset in 0..4 {
        let file = [&vec![0; offset], &layer.tensors["blocks"].bytes[..]].concat();
        let weights = {
            let shape = layer.tensors["blocks"].shape.clone();
            Weights::gguf(Tensor {
                name: "w",
                dtype: "Q5_K",
                shape: &shape,
                bytes: &file[offset..],
            })
        };
        let weights = weights.unwrap();
        assert!(std::ptr::eq(weights.tensors()[0], &file[offset..]));
        assert_eq!(expand(weights), expand(layer.read().unwrap()));
    }
}

#[test]
fn each_source_has_its_format() {
    for (layer, format) in [
        ("awq_int4", "int4_g32_f16_zeros"),
        ("gguf_q4_0", "int4_g32_f16"),
        ("gguf_q5_0", "int8_g32_f16"),
        ("gguf_q8_0", "int8_g32_f16"),
        ("gguf_q4_k", "q4_k"),
        ("gguf_q5_k", "q5_k"),
        ("gguf_q6_k", "q6_k"),
        ("mxfp4", "mxfp4"),
        ("nvfp4_modelopt", "nvfp4"),
        ("nvfp4_compressed_tensors", "nvfp4"),
        ("fp8_e4m3_tensor", "e4m3_row"),
        ("fp8_e4m3_channel", "e4m3_row"),
        ("fp8_e4m3_block", "e4m3_g128_f32"),
        ("pack_int8_symmetric_row", "int8_row"),
        ("gptq_v2_int8_row", "int8_row_zeros"),
    ] {
        assert_eq!(Layer::load(layer).read().unwrap().format().to_string(), format, "{layer}");
    }
    for layer in Layer::all() {
        let format = layer.read().unwrap().format();
        assert_eq!(format.has_act_order(), layer.name.contains("act_order"), "{}", layer.name);
    }
}
