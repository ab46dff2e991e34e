//! Configurations, as the quantizers write them.

use cutlass_rs_weights::{Cause, Quantization, QuantizationConfig, Tensor};

use crate::layer::{Layer, expand};

const UP: &str = "model.layers.3.mlp.up_proj";

fn parse(body: &str) -> Result<QuantizationConfig, String> {
    let text = format!(r#"{{"torch_dtype": "bfloat16", "quantization_config": {{{body}}}}}"#);
    QuantizationConfig::parse(&text).map_err(|error| error.to_string())
}

/// A layer's format, and a `+` if its activations are quantized.
fn describe(config: &QuantizationConfig, layer: &str) -> String {
    config.layer(layer).map_or("dense".to_owned(), |own| {
        let plus = if own.has_quantized_activations() { "+" } else { "" };
        format!("{}{plus}", own.weight_format(4096))
    })
}

fn compressed(format: &str, weights: &str, inputs: &str) -> String {
    format!(
        r#""quant_method": "compressed-tensors", "format": "{format}", "ignore": ["lm_head"],
           "config_groups": {{"group_0": {{"targets": ["Linear"], "weights": {{{weights}}},
                                           "input_activations": {inputs}}}}}"#
    )
}

const GPTQ: &str = r#""quant_method": "gptq", "bits": 4, "group_size": 128"#;
const FP8: &str = r#""type": "float", "num_bits": 8"#;
const FP4: &str = r#""type": "float", "num_bits": 4"#;
const INT8: &str = r#""type": "int", "num_bits": 8"#;
const INT4: &str = r#""type": "int", "num_bits": 4, "strategy": "group", "group_size": 128"#;

#[test]
fn each_method_gives_its_format() {
    let modelopt = |algo| {
        format!(r#""quant_method": "modelopt", "quant_algo": "{algo}", "ignore": ["lm_head"]"#)
    };
    let with = |format, kind: &str, more, inputs: &str| {
        let inputs = if inputs.is_empty() { "null".to_owned() } else { format!("{{{inputs}}}") };
        compressed(format, &format!("{kind}, {more}"), &inputs)
    };
    let (channel, block) =
        (r#""strategy": "channel""#, r#""strategy": "block", "block_structure": [128, 128]"#);
    for (body, format) in [
        (GPTQ.to_owned(), "int4_g128_f16_zeros"),
        (format!(r#"{GPTQ}, "desc_act": true"#), "int4_g128_f16_zeros_actorder"),
        (format!(r#"{GPTQ}, "desc_act": true, "static_groups": true"#), "int4_g128_f16_zeros"),
        (
            r#""quant_method": "gptq", "bits": 8, "group_size": -1, "desc_act": true"#.into(),
            "int8_row_zeros",
        ),
        (
            r#""quant_method": "AWQ", "bits": 4, "group_size": 64, "version": "GEMM""#.into(),
            "int4_g64_f16_zeros",
        ),
        (r#""quant_method": "fp8", "activation_scheme": "static""#.into(), "e4m3_row+"),
        (r#""quant_method": "fp8", "weight_block_size": [128, 128]"#.into(), "e4m3_g128_f32+"),
        (modelopt("FP8"), "e4m3_row+"),
        (modelopt("NVFP4"), "nvfp4+"),
        (modelopt("W4A16_NVFP4"), "nvfp4"),
        (with("float-quantized", FP8, channel, FP8), "e4m3_row+"),
        (with("float-quantized", FP8, block, FP8), "e4m3_g128_f32+"),
        (with("naive-quantized", FP8, channel, ""), "e4m3_row"),
        (with("int-quantized", INT8, channel, INT8), "int8_row+"),
        (with("pack-quantized", INT4, r#""actorder": "weight""#, INT8), "int4_g128_bf16"),
        (
            with("pack-quantized", INT4, r#""actorder": "group", "symmetric": false"#, ""),
            "int4_g128_bf16_zeros_actorder",
        ),
        (with("nvfp4-pack-quantized", FP4, r#""group_size": 16"#, FP4), "nvfp4+"),
        (with("mxfp4-pack-quantized", FP4, r#""group_size": 32"#, FP8), "mxfp4"),
    ] {
        let config = parse(&body).unwrap();
        assert_eq!(
            [describe(&config, UP), describe(&config, "lm_head")],
            [format, "dense"],
            "{body}"
        );
    }
}

#[test]
fn a_file_is_read_as_it_comes() {
    for (text, format) in [
        (r#"{"hidden_size": 4096}"#, "dense"),
        (r#"{"quantization_config": null}"#, "dense"),
        (
            "\u{feff}{\r\n\"bits\": 4, \"group_size\": 32, \"desc_act\": false\r\n}",
            "int4_g32_f16_zeros",
        ),
        (r#"{"quantization": {"quant_algo": "NVFP4", "group_size": 16}}"#, "nvfp4+"),
        (r#"{"text_config": {"quantization_config": {"quant_method": "fp8"}}}"#, "e4m3_row+"),
    ] {
        assert_eq!(describe(&QuantizationConfig::parse(text).unwrap(), UP), format, "{text}");
    }
}

#[test]
fn exceptions_name_their_layers_and_no_others() {
    let check = |body: &str, expected: &[(&str, &str)]| {
        let config = parse(body).unwrap();
        for (layer, format) in expected {
            assert_eq!(describe(&config, &format!("model.layers.{layer}")), *format, "{layer}");
        }
    };
    check(
        r#""quant_method": "fp8", "modules_to_not_convert": ["mlp.up", "layers.1", "*.2.self_attn*"]"#,
        &[
            ("3.mlp.up_proj", "e4m3_row+"),
            ("3.mlp.gate", "dense"),
            ("3.mlp.gate_proj", "e4m3_row+"),
            ("1.mlp.up_proj", "dense"),
            ("10.mlp.up_proj", "e4m3_row+"),
            ("2.self_attn.q_proj", "dense"),
            ("12.self_attn.q_proj", "e4m3_row+"),
        ],
    );
    check(
        r#""quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]"#,
        &[("0.self_attn.q_proj", "dense"), ("0.mlp.experts.down_proj", "mxfp4")],
    );
    check(
        &format!(r#"{GPTQ}, "dynamic": {{"+:.*down_proj": {{"bits": 8}}, "-:.*\\.0\\.": {{}}}}"#),
        &[
            ("0.mlp.down_proj", "dense"),
            ("1.mlp.down_proj", "int8_g128_f16_zeros"),
            ("1.mlp.up_proj", "int4_g128_f16_zeros"),
        ],
    );
    check(
        &format!(
            r#""quant_method": "compressed-tensors", "format": "mixed-precision", "ignore": ["re:.*o_proj$"],
               "config_groups": {{
                 "a": {{"targets": ["Linear"], "format": "pack-quantized", "weights": {{{INT4}}}}},
                 "b": {{"targets": ["re:.*self_attn"], "format": "float-quantized", "weights": {{{FP8}, "strategy": "tensor"}}}}}}"#
        ),
        &[
            ("0.mlp.up_proj", "int4_g128_bf16"),
            ("0.self_attn.q_proj", "e4m3_row"),
            ("0.self_attn.o_proj", "dense"),
        ],
    );
}

#[test]
fn tensors_settle_what_a_configuration_leaves_out() {
    let is_quantized = |body, layer, tensors: &[&str]| {
        parse(body).unwrap().stored_layer(layer, |name| tensors.contains(&name)).is_some()
    };
    let fp8 = r#""quant_method": "fp8""#;
    assert!(is_quantized(GPTQ, "mlp.gate", &["qweight"]) && !is_quantized(GPTQ, UP, &["weight"]));
    assert!(
        is_quantized(fp8, "mlp.gate", &["weight_scale"])
            && !is_quantized(fp8, "lm_head", &["weight"])
    );
    assert!(is_quantized(fp8, UP, &["weight"]), "its scales are missing, which reading refuses");
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_cause() {
    let asymmetric = format!(r#"{INT8}, "strategy": "channel", "symmetric": false"#);
    for (body, cause) in [
        (
            r#""quant_method": "bitsandbytes""#.to_owned(),
            r#"quant_method` is "bitsandbytes", and must be gptq or"#,
        ),
        (r#""bits": 4"#.into(), "`quantization_config.quant_method` is missing"),
        (
            r#""quant_method": "gptq", "bits": 3, "group_size": 128"#.into(),
            "bits` is 3, and must be 4 or 8",
        ),
        (r#""quant_method": "gptq", "bits": 4, "group_size": 16"#.into(), "group_size` is 16"),
        (format!(r#"{GPTQ}, "checkpoint_format": "marlin""#), "must be gptq or gptq_v2"),
        (format!(r#"{GPTQ}, "dynamic": {{"-:(?!x)": {{}}}}"#), "has the pattern \"(?!x)\""),
        (
            r#""quant_method": "awq", "version": "gemv""#.into(),
            "version` is \"gemv\", and must be gemm",
        ),
        (
            r#""quant_method": "fp8", "weight_block_size": [64, 64]"#.into(),
            "is [64,64], and must be [128,128]",
        ),
        (r#""quant_method": "fp8", "ignored_layers": "all""#.into(), "must be a list of names"),
        (
            r#""quant_method": "modelopt", "quant_algo": "INT4_AWQ""#.into(),
            "quant_algo` is \"INT4_AWQ\"",
        ),
        (compressed("int-quantized", &asymmetric, "null"), "group_0.weights.symmetric` is false"),
        (compressed("marlin-24", INT4, "null"), "format` is \"marlin-24\""),
        (
            compressed("pack-quantized", INT4, "null") + r#", "transform_config": {"u": 1}"#,
            "not rotated",
        ),
        ("[".repeat(10_000), "is not JSON"),
    ] {
        let refusal = parse(&body).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

fn finder<'a>(layer: &'a Layer) -> impl Fn(&str) -> Option<Tensor<'a, 'a>> {
    |name| {
        let (name, stored) = layer.tensors.get_key_value(name)?;
        Some(Tensor { name, dtype: &stored.dtype, shape: &stored.shape, bytes: &stored.bytes })
    }
}

fn recognize(layer: &Layer) -> Result<Quantization, Cause> {
    let weights = layer.read().unwrap();
    let shape = |name: &str| layer.tensors.get(name).map(|stored| stored.shape.clone());
    let found = Quantization::recognize("up", [weights.rows(), weights.cols()], shape);
    found.map(Option::unwrap).map_err(|error| error.cause)
}

#[test]
fn a_layer_is_recognized_unless_it_is_gptq() {
    for layer in Layer::all() {
        if layer.name.starts_with("gptq") {
            assert!(matches!(recognize(&layer), Err(Cause::NeedsConfig { .. })), "{}", layer.name);
        } else if !layer.name.starts_with("gguf") && !layer.name.contains("e5m2") {
            let weights = recognize(&layer).unwrap().read("up", finder(&layer)).unwrap();
            assert_eq!(expand(weights), expand(layer.read().unwrap()), "{}", layer.name);
        }
    }
}

#[test]
fn reading_gives_the_format_that_was_foreseen() {
    let read = |body: &str, layer: &Layer| {
        let quantization = parse(body).unwrap().layer(UP).unwrap();
        let weights = quantization.read(UP, finder(layer)).map_err(|error| error.to_string())?;
        assert_eq!(expand(weights), expand(layer.read().unwrap()));
        Ok::<_, String>(
            [quantization.weight_format(weights.cols()), weights.format()].map(|it| it.to_string()),
        )
    };
    let gptq = r#""quant_method": "gptq", "bits": 4, "group_size": 32"#;
    let widened = Layer::load("gptq_v1_int4").change("scales", |scales| {
        let each =
            scales.bytes.as_chunks().0.iter().map(|&it| half::f16::from_le_bytes(it).to_f32());
        (scales.bytes, scales.dtype) = (each.flat_map(f32::to_le_bytes).collect(), "F32".into());
    });
    assert_eq!(read(gptq, &widened).unwrap(), ["int4_g32_f16_zeros"; 2]);
    let pack = compressed("pack-quantized", INT4, "null");
    assert_eq!(read(&pack, &Layer::load("pack_int4_symmetric")).unwrap(), ["int4_g128_bf16"; 2]);
    // These f16 scales have more digits than the model's bf16.
    let asymmetric = pack.replace("128", r#"64, "symmetric": false"#);
    assert_eq!(read(&asymmetric, &Layer::load("pack_int4")).unwrap()[1], "int4_g64_f16_zeros");

    let v2 = format!(r#"{gptq}, "format": "gptq_v2""#);
    let reordered = read(&v2, &Layer::load("gptq_v2_int4_act_order")).unwrap_err();
    assert!(reordered.contains("zeros_actorder, and the configuration says"), "{reordered}");
    let fp8 = r#""quant_method": "fp8""#;
    assert!(read(fp8, &Layer::load("fp8_e4m3_block")).unwrap_err().contains("says e4m3_row"));
    assert_eq!(
        read(fp8, &Layer::load("fp8_e4m3_tensor").without("weight_scale")).unwrap_err(),
        format!("tensor `{UP}.weight_scale`: it is missing, and a layer of FP8 has one")
    );
}
