//! Every format loads on the CPU, whole and in shards, and a refusal names its layer.

mod checkpoints;

use std::collections::HashMap;

use anyhow::Result;
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::var_builder::Shard;
use candle_nn::{VarBuilder, VarMap};
use checkpoints::{Fixture, LAYER, close, exact, mixed_gguf, run};
use cutlass_rs_candle::{
    Activation, Fp8Linear, GatedLinear, Linear, Quantize, linear, linear_no_bias,
    set_batch_invariant, set_tuning, with_quantization_config,
};

const CPU: &Device = &Device::Cpu;
const F32: DType = DType::F32;
/// A few roundings to f32.
const EXACT: f64 = 1e-6;

const GPTQ: [&str; 6] = [
    "gptq_v1_int4",
    "gptq_v1_int4_odd_sizes",
    "gptq_v1_int4_symmetric",
    "gptq_v1_int8",
    "gptq_v2_int4_act_order",
    "gptq_v2_int8_row",
];
const RECOGNIZED: [&str; 13] = [
    "awq_int4",
    "fp8_e4m3_block",
    "fp8_e4m3_channel",
    "fp8_e4m3_tensor",
    "mxfp4",
    "nvfp4_compressed_tensors",
    "nvfp4_modelopt",
    "pack_int4",
    "pack_int4_act_order",
    "pack_int4_row",
    "pack_int4_symmetric",
    "pack_int8",
    "pack_int8_symmetric_row",
];

#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl Into<anyhow::Error>>, causes: &[&str]) {
    let message = outcome.err().map(|error| format!("{:#}", error.into())).unwrap_or_default();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message:?} lacks {causes:?}");
}

#[test]
fn every_format_loads_alone_concatenated_and_gated() -> Result<()> {
    let fixtures = GPTQ.into_iter().chain(RECOGNIZED).map(Fixture::open);
    for fixture in fixtures.chain([Fixture::int8()]) {
        let fixture = fixture?;
        run(&fixture.whole(F32, CPU)?, F32, CPU, EXACT)?;
        run(&[fixture.gated(F32, CPU)?], F32, CPU, EXACT)?;
    }
    run(&Fixture::open("awq_int4")?.whole(DType::BF16, CPU)?, DType::BF16, CPU, 1.0 / 128.0)
}

#[test]
fn a_layer_with_no_configuration_is_recognized_or_refused() -> Result<()> {
    let unconfigured = |fixture| Fixture { config: "{}".into(), ..fixture }.whole(F32, CPU);
    for name in RECOGNIZED {
        run(&unconfigured(Fixture::open(name)?)?, F32, CPU, EXACT)?;
    }
    for fixture in GPTQ.map(Fixture::open).into_iter().chain([Fixture::int8()]) {
        assert_refused(unconfigured(fixture?), &[LAYER, "needs the model's quantization_config"]);
    }
    Ok(())
}

#[test]
fn a_sharded_builder_gives_each_rank_its_half() -> Result<()> {
    for (name, dims) in [
        ("awq_int4", &[0, 1][..]),
        ("gptq_v2_int8_row", &[0, 1]),
        ("gptq_v2_int4_act_order", &[0]),
        ("pack_int4_symmetric", &[1]),
        ("pack_int8", &[0, 1]),
    ] {
        for &dim in dims {
            run(&Fixture::open(name)?.halves(dim, F32, CPU)?, F32, CPU, EXACT)?;
        }
    }
    let halves = |name, dim| Fixture::open(name)?.halves(dim, F32, CPU);
    assert_refused(halves("gptq_v2_int4_act_order", 1), &[LAYER, "with act-order"]);
    assert_refused(halves("gptq_v1_int4", 1), &[LAYER, "column 40 does not start a group of 32"]);
    assert_refused(halves("pack_int4", 0), &[LAYER, "11 outputs do not divide among 2 ranks"]);
    assert_refused(halves("awq_int4", 2), &[LAYER, "along dimension 2"]);

    let weight = Tensor::arange(0f32, 24.0, CPU)?.reshape((4, 6))?;
    let vb = builder(vec![("weight", weight.clone())]);
    let layer = Linear::load(6, 4, (vb, Shard { dim: 1, rank: 2, world_size: 3 }))?;
    close(&exact(layer.weight())?, &exact(&weight.narrow(1, 4, 2)?)?, 0.0)
}

#[test]
fn gguf_types_can_be_mixed() -> Result<()> {
    // candle rounds the input to 8 bits, with an f16 scale.
    let share = 1.0 / 512.0;
    use GgmlDType::{Q4_0, Q5K, Q8_0};
    // Its CPU kernel for Q5_0 does not take that fixture's odd number of blocks.
    for (name, kind) in [("q4_0", Q4_0), ("q8_0", Q8_0), ("q5_k", Q5K)] {
        let fixture = Fixture::open(&format!("gguf_{name}"))?;
        let layer = Linear::from_qtensors(&[&fixture.qtensor(kind)?], None, F32, CPU)?;
        assert!(layer.dense_weight().is_none());
        run(&[fixture.case("alone", layer, fixture.weight.clone(), 0.0)], F32, CPU, share)?;
    }
    run(&mixed_gguf(F32, CPU)?, F32, CPU, share)
}

#[test]
fn a_damaged_layer_is_refused_by_name() -> Result<()> {
    let awq = Fixture::open("awq_int4")?;
    assert_refused(
        Linear::load(96, 32, awq.builder(F32, CPU)?),
        &[LAYER, "it is 32x64, and the layer is 32x96"],
    );
    let without = |fixture: &Fixture, missing: &str| {
        let kept = fixture.tensors.iter().filter(|(name, _)| *name != missing);
        let vb = builder(kept.map(|(name, tensor)| (&name[..], tensor.clone())).collect());
        let (rows, cols) = fixture.weight.dims2()?;
        linear(cols, rows, with_quantization_config(vb, &fixture.config)?)
    };
    assert_refused(without(&awq, "qzeros"), &["up.qzeros", "it is missing"]);
    assert_refused(without(&awq, "bias"), &["up.bias"]);
    let fp8 = Fixture::open("fp8_e4m3_channel")?;
    assert_refused(without(&fp8, "weight_scale"), &["up.weight_scale", "it is missing"]);

    let int8 = Fixture::int8()?;
    let candles = VarBuilder::from_buffered_safetensors(std::fs::read(&int8.file)?, F32, CPU)?;
    let vb = with_quantization_config(candles, &int8.config)?.pp(LAYER);
    assert_refused(Linear::load(64, 32, vb), &[LAYER, "from_mmaped_safetensors"]);
    Ok(())
}

#[test]
fn a_dense_layer_is_candles_and_what_needs_a_gpu_is_refused() -> Result<()> {
    let variables = VarMap::new();
    let vb = with_quantization_config(VarBuilder::from_varmap(&variables, F32, CPU), "{}")?;
    let (ours, candles) = (linear(8, 5, vb.pp("up"))?, candle_nn::linear(8, 5, vb.pp("up"))?);
    let (x, residual) = (Tensor::randn(0f32, 1.0, (3, 8), CPU)?, Tensor::ones((3, 5), F32, CPU)?);
    let got = ours.clone().with_activation(Activation::Gelu).forward_add(&x, &residual)?;
    close(&exact(&got)?, &exact(&(candles.forward(&x)?.gelu_erf()? + residual)?)?, EXACT)?;

    assert_refused(ours.quantize(Quantize::Int4), &["unsupported dtype F32"]);
    let narrow = Linear::new(ours.weight().to_dtype(DType::BF16)?, None);
    assert_refused(narrow.quantize(Quantize::Fp8), &["needs a CUDA device"]);
    assert_refused(set_batch_invariant(CPU, true), &["needs a CUDA device"]);
    assert_refused(GatedLinear::new(&ours, &linear(8, 6, vb.pp("wider"))?), &["[6, 8]", "[5, 8]"]);
    Ok(())
}

fn builder(tensors: Vec<(&str, Tensor)>) -> VarBuilder<'static> {
    let named = tensors.into_iter().map(|(name, tensor)| (format!("up.{name}"), tensor));
    VarBuilder::from_tensors(HashMap::from_iter(named), F32, CPU).pp("up")
}

/// The first column of an FP8 weight of ones, which has 300.
fn fp8_column(parts: &[usize], scale_name: &str, scales: Tensor) -> Result<Vec<f32>> {
    let ones = Tensor::ones((parts.iter().sum(), 300), F32, CPU)?.to_dtype(DType::F8E4M3)?;
    let layer =
        Fp8Linear::load_fused(300, parts, builder(vec![("weight", ones), (scale_name, scales)]))?;
    Ok(layer.forward(&Tensor::eye(300, F32, CPU)?.narrow(0, 0, 1)?)?.squeeze(0)?.to_vec1()?)
}

#[test]
fn each_published_form_of_fp8s_scales_is_read() -> Result<()> {
    let shapes: [&[usize]; 6] = [&[], &[1], &[200], &[200, 1], &[2, 3], &[2, 1, 3, 1]];
    for (shape, name) in shapes.into_iter().zip(["weight_scale", "weight_scale_inv"].repeat(3)) {
        let halves = (Tensor::ones(shape, DType::BF16, CPU)? * 0.5)?;
        assert_eq!(fp8_column(&[200], name, halves)?, [0.5; 200], "{shape:?}");
    }
    for dtype in [DType::F8E8M0, DType::U8] {
        let scales = Tensor::from_raw_buffer(&[115, 0, 0, 128, 0, 0], dtype, &[2, 3], CPU)?;
        assert_eq!(fp8_column(&[129], "weight_scale_inv", scales)?[127..], [2f32.powi(-12), 2.0]);
    }
    for plain in [[63.0f32, 2.0, 1.0], [127.0, 120.0, 0.5]] {
        assert_eq!(fp8_column(&[1], "weight_scale_inv", Tensor::new(&[plain], CPU)?)?, [plain[0]]);
    }
    Ok(())
}

#[test]
fn fp8_parts_that_were_quantized_apart_keep_their_scales() -> Result<()> {
    let each = Tensor::new(&[0.5f32, 2.0, 4.0], CPU)?;
    assert_eq!(fp8_column(&[2, 1, 1], "weight_scale", each)?, [0.5, 0.5, 2.0, 4.0]);
    let blocks = Tensor::new(&[[0.5f32; 3], [1.5; 3], [2.5; 3]], CPU)?;
    let expected = [vec![0.5; 128], vec![1.5; 2], vec![2.5; 5]].concat();
    assert_eq!(fp8_column(&[130, 5], "weight_scale", blocks.clone())?, expected);

    assert_refused(
        fp8_column(&[135], "weight_scale", blocks.clone()),
        &["up.weight_scale", "[3, 3]"],
    );
    assert_refused(fp8_column(&[135], "scale", blocks.clone()), &["up has neither weight_scale"]);
    assert_refused(fp8_column(&[], "weight_scale", blocks), &["up.weight cannot have parts of []"]);
    let packed = Tensor::from_raw_buffer(&[0; 6], DType::F6E2M3, &[2, 3], CPU)?;
    let ones = Tensor::ones((200, 300), F32, CPU)?;
    let vb = builder(vec![("weight", ones), ("weight_scale", packed)]);
    assert_refused(linear_no_bias(300, 200, vb), &["up.weight_scale cannot be read"]);
    Ok(())
}

#[test]
fn a_builder_of_zeros_loads_either_kind_of_layer() -> Result<()> {
    let zeros = VarBuilder::zeros(F32, CPU);
    for vb in [zeros.pp("up"), zeros.rename_f(str::to_uppercase)] {
        assert!(!Fp8Linear::is_quantized(&vb));
        assert_eq!(linear(30, 20, vb.clone())?.weight().dims(), [20, 30]);
        let y = Fp8Linear::load(30, 20, vb)?.forward(&Tensor::ones((1, 30), F32, CPU)?)?;
        assert_eq!(y.to_vec2::<f32>()?, [[0.0; 20]]);
    }
    Ok(())
}

#[test]
fn a_folder_with_no_tuning_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    assert_refused(set_tuning(CPU, folder.path().join("absent")), &["absent"]);
    assert_refused(set_tuning(CPU, &folder), &["holds no tuning"]);
    std::fs::write(folder.path().join("linear_dense_bf16.json"), "{}")?;
    assert_refused(set_tuning(CPU, &folder), &["needs a CUDA device"]);
    Ok(())
}
