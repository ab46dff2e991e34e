//! A damaged or unsupported layer gets an error that names the tensor and the cause.

use cutlass_rs_weights::Cause;

use crate::layer::{Layer, Stored};

#[track_caller]
fn refused(layer: Layer, tensor: &str, cause: &str) {
    assert_eq!(layer.read().unwrap_err().to_string(), format!("tensor `{tensor}`: {cause}"));
}

/// Damages each tensor of each fixture in turn.
fn each_tensor(damage: fn(&mut Stored), is_cause: fn(&Cause) -> bool) {
    for layer in Layer::all() {
        for name in layer.tensors.keys() {
            let error = layer.clone().change(name, damage).read().unwrap_err();
            assert!(error.tensor == *name && is_cause(&error.cause), "{}: {error}", layer.name);
        }
    }
}

#[test]
fn a_wrong_length() {
    let is_length = |cause: &Cause| matches!(cause, Cause::Length { .. });
    each_tensor(|tensor| tensor.bytes.truncate(tensor.bytes.len() - 1), is_length);
    each_tensor(|tensor| tensor.bytes.push(0), is_length);
    let layer = Layer::load("gguf_q4_0").change("blocks", |blocks| blocks.bytes.clear());
    refused(layer, "blocks", "it has 0 bytes, and its shape and type need 162");
}

#[test]
fn a_wrong_type() {
    each_tensor(
        |tensor| tensor.dtype = "Q2_K".into(),
        |cause| matches!(cause, Cause::Dtype { .. }),
    );
    let layer = Layer::load("awq_int4").change("scales", |scales| scales.dtype = "I16".into());
    refused(layer, "scales", "its type is I16, and must be F16 or BF16 or F32");
}

#[test]
fn a_wrong_shape() {
    each_tensor(|tensor| tensor.shape.extend([1; 3]), |cause| matches!(cause, Cause::Shape { .. }));
    for (name, tensor, shape, needs) in [
        ("gptq_v1_int4", "scales", &[16, 3][..], "[3, 16]"),
        ("gptq_v1_int4", "g_idx", &[72], "[80]"),
        ("pack_int4", "weight_zero_point", &[11, 2], "[2, 2]"),
        ("mxfp4", "blocks", &[3, 3, 6, 8], "[3, 3, 6, 16]"),
        ("nvfp4_modelopt", "weight_scale_2", &[2], "[1]"),
        ("gguf_q4_k", "blocks", &[8, 128], "rows of whole blocks of 256"),
        (
            "fp8_e4m3_block",
            "weight_scale",
            &[3, 3],
            "[1], [129, 1] or, for blocks of 128 by 128, [2, 2]",
        ),
    ] {
        let cause = format!("its shape is {shape:?}, and must be {needs}");
        refused(Layer::load(name).reshape(tensor, shape), tensor, &cause);
    }
}

#[test]
fn an_unsupported_configuration() {
    for (name, key, value, cause) in [
        ("gptq_v1_int4", "bits", "2", "`bits` is 2, and must be 4 or 8"),
        ("gptq_v1_int4", "bits", "3", "`bits` is 3, and must be 4 or 8"),
        (
            "gptq_v1_int4",
            "format",
            "marlin",
            "`checkpoint_format` is \"marlin\", and must be gptq or gptq_v2",
        ),
        ("gptq_v1_int4", "group_size", "0", "`group_size` is 0, and must be 32, 64, 128 or a row"),
        ("awq_int4", "group_size", "16", "`group_size` is 16, and must be 32, 64, 128 or a row"),
        ("awq_int4", "format", "gemv", "`version` is \"gemv\", and must be gemm"),
        ("awq_int4", "bits", "8", "`bits` is 8, and must be 4"),
    ] {
        refused(Layer::load(name).set(key, value), "qweight", cause);
    }
    let layer = Layer::load("pack_int4").set("bits", 3);
    refused(layer, "weight_packed", "`num_bits` is 3, and must be 4 or 8");
}

#[test]
fn missing_zeros() {
    let layer = Layer::load("pack_int4").without("weight_zero_point");
    refused(layer, "weight_packed", "it is not symmetric, and has no `weight_zero_point`");
}

#[test]
fn a_bad_group_index() {
    for (group, cause) in [
        (3i32, "column 5 is in group 3, and there are 3 groups"),
        (-1, "column 5 is in group -1, and there are 3 groups"),
        (2, "group 0 has 31 columns, and must have 32"),
    ] {
        refused(
            Layer::load("gptq_v1_int4").write("g_idx", 20, &group.to_le_bytes()),
            "g_idx",
            cause,
        );
    }
    let layer = Layer::load("pack_int4_act_order").change("weight_g_idx", |g| g.bytes.fill(0));
    refused(layer, "weight_g_idx", "group 0 has 96 columns, and must have 32");
}

#[test]
fn a_scale_that_is_not_finite() {
    let (f16_infinity, f16_nan) = (&[0x00, 0xfc][..], &[0x01, 0x7c][..]);
    for (name, tensor, offset, bytes) in [
        ("gptq_v1_int4", "scales", 94, f16_infinity),
        ("awq_int4", "scales", 0, f16_nan),
        ("pack_int4_symmetric", "weight_scale", 2, &[0x80, 0x7f]),
        ("pack_int8", "weight_scale", 44, &f32::INFINITY.to_le_bytes()),
        ("fp8_e4m3_block", "weight_scale", 12, &f32::NAN.to_le_bytes()),
        ("mxfp4", "scales", 26, &[0xff]),
        ("nvfp4_modelopt", "weight_scale", 14, &[0x7f]),
        ("nvfp4_compressed_tensors", "weight_scale", 1, &[0xff]),
        ("nvfp4_modelopt", "weight_scale_2", 0, &f32::NEG_INFINITY.to_le_bytes()),
        ("gguf_q8_0", "blocks", 8 * 34, f16_nan),
        ("gguf_q4_k", "blocks", 144, f16_nan),
        ("gguf_q5_k", "blocks", 176 + 2, f16_infinity),
        ("gguf_q6_k", "blocks", 3 * 210 + 208, f16_infinity),
    ] {
        let cause = format!("the scale at byte {offset} is not finite");
        refused(Layer::load(name).write(tensor, offset, bytes), tensor, &cause);
    }
}

#[test]
fn a_divisor_of_zero() {
    let tensor = "weight_global_scale";
    let layer = Layer::load("nvfp4_compressed_tensors").write(tensor, 0, &(-0f32).to_le_bytes());
    refused(layer, tensor, "it divides the other scales, and is zero");
}

#[test]
fn a_size_past_the_limits() {
    let cause = |has: &str| format!("it has {has}, and must have 1 to 2147483647");
    for (name, tensor, shape, has) in [
        ("fp8_e4m3_tensor", "weight", &[0, 33][..], "0 elements along a dimension"),
        ("fp8_e4m3_tensor", "weight", &[5, 1 << 31], "2147483648 elements along a dimension"),
        ("gptq_v1_int4", "qweight", &[1 << 28, 16], "2147483648 columns"),
        ("awq_int4", "qweight", &[64, 1 << 29], "4294967296 rows"),
        ("mxfp4", "blocks", &[1 << 16, 1 << 16, 3, 16], "4294967296 rows"),
    ] {
        refused(Layer::load(name).reshape(tensor, shape), tensor, &cause(has));
    }
    let layer = Layer::load("pack_int4").write("weight_shape", 8, &(-128i64).to_le_bytes());
    refused(layer, "weight_shape", &cause("-128 columns"));
}
