//! Each `quant_method` that quantizes all layers alike, but for exceptions.

use cutlass_rs_spec::packing::Scale;

use super::{Json, Pattern, QuantizationConfig, Result, compressed_tensors};
use crate::Quantization;
use crate::quantization::{Integers, Storage};

type Method = fn(&Json<'_>, &Json<'_>) -> Result<QuantizationConfig>;
type Rules = Vec<(Pattern, Option<Quantization>)>;

pub const BITS: &[(&str, u32)] = &[("4", 4), ("8", 8)];
pub const GROUP_SIZES: &[(&str, i64)] = &[("32", 32), ("64", 64), ("128", 128), ("-1", -1)];

/// `model` is the object that holds `config`.
pub fn parse(config: &Json<'_>, model: &Json<'_>) -> Result<QuantizationConfig> {
    let method = config.get("quant_method");
    // The files of their own do not name the method.
    let parse: Method = match method.exists() {
        false if config.get("quant_algo").exists() => modelopt,
        false if config.get("desc_act").exists() => gptq,
        _ => method.choose::<Method>(&[
            ("gptq", gptq),
            ("awq", awq),
            ("compressed-tensors", compressed_tensors::parse),
            ("fp8", fp8),
            ("fbgemm_fp8", fp8),
            ("modelopt", modelopt),
            ("modelopt_fp4", modelopt),
            ("mxfp4", gpt_oss),
        ])?,
    };
    parse(config, model)
}

fn gptq(config: &Json<'_>, _: &Json<'_>) -> Result<QuantizationConfig> {
    config.get("is_marlin_format").forbid("Marlin's layout is not read")?;
    config.get("adapter").forbid("no adapter is applied")?;
    config.get("rotation").forbid("activations are not rotated")?;
    config.get("pack_dtype").require(&["null", "int32"])?;
    let versions = [("null", false), ("gptq", false), ("gptq_v2", true)];
    let is_v2 = config.first(&["checkpoint_format", "format"]).choose(&versions)?;
    let with = |own: &Json<'_>| {
        let key = |key| if own.get(key).exists() { own.get(key) } else { config.get(key) };
        let integers = Integers {
            bits: key("bits").choose(BITS)?,
            group_size: key("group_size").choose(GROUP_SIZES)?,
            scale: Some(Scale::F16),
            has_zeros: true,
            has_act_order: key("desc_act").flag(false)? && !key("static_groups").flag(false)?,
        };
        Ok(Some(Storage::Gptq { integers, is_v2 }.weight_only()))
    };

    // GPTQModel skips the layers that match a `-:`, before it looks at the other patterns.
    let (dynamic, mut rules) = (config.get("dynamic"), ignored(config)?);
    let mut members = dynamic.members()?;
    members.sort_by_key(|(pattern, _)| !pattern.starts_with("-:"));
    for (pattern, own) in members {
        rules.push(match pattern.strip_prefix("-:") {
            Some(pattern) => (Pattern::regex(pattern, &dynamic)?, None),
            None => (Pattern::regex(pattern.trim_start_matches("+:"), &dynamic)?, with(&own)?),
        });
    }
    let (list, usual) = (config.get("modules_in_block_to_quantize"), with(config)?);
    for name in list.strings()? {
        rules.push((Pattern::module(name, &list)?, usual));
    }
    rules
        .push((if list.exists() { Pattern::Parts("lm_head".into()) } else { Pattern::Any }, usual));
    Ok(QuantizationConfig { rules, spares_head: !config.get("lm_head").flag(false)? })
}

fn awq(config: &Json<'_>, _: &Json<'_>) -> Result<QuantizationConfig> {
    config.first(&["version", "format"]).require(&["null", "gemm"])?;
    config.get("backend").require(&["null", "auto", "autoawq"])?;
    config.get("zero_point").require(&["null", "true"])?;
    let integers = Integers {
        bits: config.first(&["bits", "w_bit"]).choose(&BITS[..1])?,
        group_size: config.first(&["group_size", "q_group_size"]).choose(GROUP_SIZES)?,
        scale: Some(Scale::F16),
        has_zeros: true,
        has_act_order: false,
    };
    uniform(config, Pattern::Any, Storage::Awq(integers).weight_only())
}

fn fp8(config: &Json<'_>, _: &Json<'_>) -> Result<QuantizationConfig> {
    config.get("fmt").require(&["null", "e4m3"])?;
    config.get("activation_scheme").require(&["null", "dynamic", "static"])?;
    let has_blocks =
        config.get("weight_block_size").choose(&[("null", false), ("[128,128]", true)])?;
    uniform(config, Pattern::Any, Storage::Fp8 { has_blocks }.with_activations(true))
}

fn modelopt(config: &Json<'_>, _: &Json<'_>) -> Result<QuantizationConfig> {
    let fp8 = |has_blocks| Storage::Fp8 { has_blocks };
    let quantization = config.get("quant_algo").choose(&[
        ("FP8", fp8(false).with_activations(true)),
        ("FP8_PER_CHANNEL_PER_TOKEN", fp8(false).with_activations(true)),
        ("FP8_PB_WO", fp8(true).weight_only()),
        ("NVFP4", Storage::Nvfp4ModelOpt.with_activations(true)),
        ("W4A16_NVFP4", Storage::Nvfp4ModelOpt.weight_only()),
    ])?;
    if quantization.storage == Storage::Nvfp4ModelOpt {
        config.get("group_size").require(&["null", "16"])?;
    }
    Ok(QuantizationConfig { spares_head: false, ..uniform(config, Pattern::Any, quantization)? })
}

fn gpt_oss(config: &Json<'_>, _: &Json<'_>) -> Result<QuantizationConfig> {
    uniform(config, Pattern::Parts("experts".into()), Storage::Mxfp4GptOss.weight_only())
}

fn uniform(config: &Json<'_>, layers: Pattern, each: Quantization) -> Result<QuantizationConfig> {
    let mut rules = ignored(config)?;
    rules.push((layers, Some(each)));
    Ok(QuantizationConfig { rules, spares_head: true })
}

fn ignored(config: &Json<'_>) -> Result<Rules> {
    let mut rules = Vec::new();
    for key in ["modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules"] {
        let list = config.get(key);
        for name in list.strings()? {
            rules.push((Pattern::module(name, &list)?, None));
        }
    }
    Ok(rules)
}
