//! Layers in every format, as that format's own library wrote them, and checks that suit any device.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::quantized::{GgmlDType, QTensor, ggml_file};
use candle_core::{DType, Device, IndexOp, Module, Tensor};
use candle_nn::var_builder::{Shard, ShardedSafeTensors};
use cutlass_rs_candle::{
    GatedLinear, Linear, from_mmaped_safetensors, linear_no_bias, prepare, with_quantization_config,
};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::NamedTempFile;

pub const LAYER: &str = "model.mlp.up_proj";

/// A file with one layer, which has a bias of ones.
pub struct Fixture {
    pub name: String,
    pub file: NamedTempFile,
    pub tensors: HashMap<String, Tensor>,
    pub config: String,
    /// The library's own expansion, as `f64`.
    pub weight: Tensor,
}

impl Fixture {
    pub fn open(name: &str) -> Result<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../weights/tests/fixtures");
        let bytes = fs::read(folder.join(name).with_extension("safetensors"))?;
        let metadata = SafeTensors::read_metadata(&bytes)?.1.metadata().clone().unwrap_or_default();
        let keys =
            HashMap::from_iter(metadata["config"].split(';').filter_map(|it| it.split_once('=')));
        let mut tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?;
        let mut weight =
            tensors.remove("expected").context("no expansion")?.to_dtype(DType::F64)?;
        match name {
            // Its experts become the rows of one matrix.
            "mxfp4" => {
                tensors.values_mut().try_for_each(|it| it.flatten_to(1).map(|flat| *it = flat))?
            }
            // Only two of its rows are expanded.
            "fp8_e4m3_block" => {
                let blocks =
                    |len: u32| Tensor::from_iter((0..len).map(|at| at / 128), &Device::Cpu);
                let scales = exact(&tensors["weight_scale"])?.index_select(&blocks(129)?, 0)?;
                let whole = (exact(&tensors["weight"].to_dtype(DType::F32)?)?
                    * scales.index_select(&blocks(130)?, 1)?)?;
                close(&whole.i(127..)?, &weight, 0.0)?;
                weight = whole;
            }
            _ => {}
        }
        tensors.insert("bias".into(), Tensor::ones(weight.dim(0)?, DType::F32, &Device::Cpu)?);
        let (file, config) = (NamedTempFile::new()?, config(name, &keys));
        let named =
            tensors.iter().map(|(name, tensor)| (format!("{LAYER}.{name}"), tensor.clone()));
        candle_core::safetensors::save(&HashMap::from_iter(named), &file)?;
        Ok(Self { name: name.to_owned(), file, tensors, config, weight })
    }

    /// W8A8, which no fixture has and candle cannot write.
    pub fn int8() -> Result<Self> {
        let (rows, cols) = (32, 64);
        let codes = Vec::from_iter((0..rows * cols).map(|at| (at * 37 % 256) as u8));
        let scales = Vec::from_iter((1..=rows).map(|row| row as f32 / 1024.0));
        let bytes = |all: &[f32]| Vec::from_iter(all.iter().flat_map(|it| it.to_le_bytes()));
        let (scale_bytes, ones) = (bytes(&scales), bytes(&vec![1.0; rows]));
        let views = [
            ("weight", TensorView::new(Dtype::I8, vec![rows, cols], &codes)?),
            ("weight_scale", TensorView::new(Dtype::F32, vec![rows, 1], &scale_bytes)?),
            ("bias", TensorView::new(Dtype::F32, vec![rows], &ones)?),
        ];
        let file = NamedTempFile::new()?;
        let views = views.map(|(name, view)| (format!("{LAYER}.{name}"), view));
        fs::write(&file, safetensors::serialize(views, None)?)?;
        let each =
            |(at, code): (usize, &u8)| f64::from(code.cast_signed()) * f64::from(scales[at / cols]);
        let weight = Tensor::from_iter(codes.iter().enumerate().map(each), &Device::Cpu)?;
        let int8 = r#"{"type": "int", "num_bits": 8, "strategy": "channel"}"#;
        let config = wrap(&compressed("int-quantized", int8, int8));
        let (name, weight) = ("int8".to_owned(), weight.reshape((rows, cols))?);
        Ok(Self { name, file, tensors: HashMap::new(), config, weight })
    }

    pub fn builder(&self, dtype: DType, device: &Device) -> Result<candle_nn::VarBuilder<'static>> {
        // SAFETY: the file is the test's own.
        let vb = unsafe { from_mmaped_safetensors(&[&self.file], dtype, device) }?;
        Ok(with_quantization_config(vb, &self.config)?.pp(LAYER))
    }

    /// The layer alone, and concatenated with itself.
    pub fn whole(&self, dtype: DType, device: &Device) -> Result<Vec<Case>> {
        let (vb, (rows, cols)) = (self.builder(dtype, device)?, self.weight.dims2()?);
        let twice = Linear::load_concatenated(cols, &[(rows, vb.clone()), (rows, vb.clone())])?;
        Ok(vec![
            self.case("alone", linear_no_bias(cols, rows, vb)?, self.weight.clone(), 0.0),
            self.case("twice", twice, self.weight.repeat((2, 1))?, 1.0),
        ])
    }

    /// Each rank's half along `dim`, from a sharded builder.
    pub fn halves(&self, dim: usize, dtype: DType, device: &Device) -> Result<Vec<Case>> {
        // SAFETY: the file is the test's own.
        let vb = unsafe { ShardedSafeTensors::var_builder(&[&self.file], dtype, device) }?;
        let vb = with_quantization_config(vb.pp("model"), &self.config)?.pp("mlp.up_proj");
        let (rows, cols) = self.weight.dims2()?;
        let half = |rank| {
            let layer = Linear::load(cols, rows, (vb.clone(), Shard { dim, rank, world_size: 2 }))?;
            let bias = if (dim, rank) == (1, 1) { 0.0 } else { 1.0 };
            let own = self.weight.chunk(2, dim)?.swap_remove(rank);
            Ok(self.case(&format!("rank {rank} along {dim}"), layer, own, bias))
        };
        (0..2).map(half).collect()
    }

    pub fn gated(&self, dtype: DType, device: &Device) -> Result<Case> {
        let (vb, (rows, cols)) = (self.builder(dtype, device)?, self.weight.dims2()?);
        let sums = (&self.weight + 1.0)?;
        let layer = GatedLinear::load(cols, rows, vb.clone(), vb)?;
        Ok(self.case("gated", layer, (sums.silu()? * sums)?, 0.0))
    }

    pub fn qtensor(&self, kind: GgmlDType) -> Result<QTensor> {
        let bytes = self.tensors["blocks"].flatten_all()?.to_vec1::<u8>()?;
        Ok(ggml_file::qtensor_from_ggml(kind, &bytes, self.weight.dims().to_vec(), &Device::Cpu)?)
    }

    pub fn case(&self, how: &str, layer: impl Module + 'static, weight: Tensor, bias: f64) -> Case {
        Case { name: format!("{}, {how}", self.name), layer: Box::new(layer), weight, bias }
    }
}

/// A layer, which turns the identity matrix into `weightᵀ + bias`.
pub struct Case {
    name: String,
    layer: Box<dyn Module>,
    weight: Tensor,
    bias: f64,
}

/// Each result must be within `share` of the largest in its row of the weight.
pub fn run(cases: &[Case], dtype: DType, device: &Device, share: f64) -> Result<()> {
    prepare(device, |_| ())?;
    for Case { name, layer, weight, bias } in cases {
        let x = Tensor::eye(weight.dim(1)?, DType::F32, &Device::Cpu)?.to_dtype(dtype)?;
        let check = || {
            let y = layer.forward(&x.to_device(device)?.unsqueeze(0)?)?;
            close(&exact(&y.squeeze(0)?)?.t()?, &(weight + *bias)?, share)
        };
        check().context(name.clone())?;
    }
    Ok(())
}

/// Parts of three GGUF types, of which the second has no kernel, and a gated layer of two.
pub fn mixed_gguf(dtype: DType, device: &Device) -> Result<Vec<Case>> {
    let (first, last) = (Fixture::open("gguf_q4_k")?, Fixture::open("gguf_q6_k")?);
    let [q4_k, q6_k] = [first.qtensor(GgmlDType::Q4K)?, last.qtensor(GgmlDType::Q6K)?];
    let q5_1 = QTensor::quantize(&first.weight.to_dtype(DType::F32)?, GgmlDType::Q5_1)?;
    let middle = exact(&q5_1.dequantize(&Device::Cpu)?)?;
    let rows = |parts: &[&Tensor]| Tensor::cat(parts, 0);
    let ones = Tensor::ones(4, DType::F32, &Device::Cpu)?;
    let two = Linear::from_qtensors(&[&q4_k, &q6_k], Some(ones), dtype, device)?;
    let three = Linear::from_qtensors(&[&q4_k, &q5_1, &q6_k], None, dtype, device)?;
    let gated = GatedLinear::from_qtensors(&q4_k, &q6_k, dtype, device)?
        .with_activation(cutlass_rs_candle::Activation::Relu);
    Ok(vec![
        first.case("two types", two, rows(&[&first.weight, &last.weight])?, 1.0),
        first.case("three types", three, rows(&[&first.weight, &middle, &last.weight])?, 0.0),
        first.case("gated", gated, (first.weight.relu()? * &last.weight)?, 0.0),
    ])
}

pub fn exact(tensor: &Tensor) -> Result<Tensor> {
    Ok(tensor.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.contiguous()?)
}

pub fn close(got: &Tensor, expected: &Tensor, share: f64) -> Result<()> {
    ensure!(got.dims() == expected.dims(), "{:?} should be {:?}", got.dims(), expected.dims());
    let rows = got.to_vec2::<f64>()?.into_iter().zip(expected.to_vec2::<f64>()?);
    for (row, (got, expected)) in rows.enumerate() {
        let bound = share * expected.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        for (col, (got, expected)) in got.into_iter().zip(expected).enumerate() {
            ensure!(
                (got - expected).abs() <= bound,
                "({row}, {col}) is {got}, and should be {expected}"
            );
        }
    }
    Ok(())
}

fn config(name: &str, keys: &HashMap<&str, &str>) -> String {
    let key = |key| keys.get(key).copied().unwrap_or_default();
    let (bits, group, has_act_order) = (key("bits"), key("group_size"), name.contains("act_order"));
    let integers =
        format!(r#""bits": {bits}, "group_size": {group}, "format": "{}""#, key("format"));
    wrap(&match name.split_once('_').unwrap_or((name, "")) {
        ("gptq", _) => {
            format!(r#""quant_method": "gptq", {integers}, "desc_act": {has_act_order}"#)
        }
        ("awq", _) => format!(r#""quant_method": "awq", {integers}"#),
        ("pack", kind) => {
            let (symmetric, strategy) =
                (kind.contains("symmetric"), if group == "-1" { "channel" } else { "group" });
            let weights = format!(
                r#"{{"num_bits": {bits}, "strategy": "{strategy}", "group_size": {group},
                    "symmetric": {symmetric}, "actorder": {has_act_order}}}"#
            );
            compressed("pack-quantized", &weights, "null")
        }
        ("fp8", "e4m3_block") => r#""quant_method": "fp8", "weight_block_size": [128, 128]"#.into(),
        ("fp8", _) => r#""quant_method": "fp8""#.into(),
        ("nvfp4", "modelopt") => {
            r#""quant_method": "modelopt", "quant_algo": "W4A16_NVFP4""#.into()
        }
        ("nvfp4", _) => {
            let weights = r#"{"type": "float", "num_bits": 4, "group_size": 16}"#;
            compressed("nvfp4-pack-quantized", weights, "null")
        }
        _ => return "{}".to_owned(),
    })
}

fn compressed(format: &str, weights: &str, inputs: &str) -> String {
    format!(
        r#""quant_method": "compressed-tensors", "format": "{format}", "config_groups":
           {{"all": {{"targets": ["Linear"], "weights": {weights}, "input_activations": {inputs}}}}}"#
    )
}

fn wrap(body: &str) -> String {
    format!(r#"{{"dtype": "bfloat16", "quantization_config": {{{body}}}}}"#)
}
