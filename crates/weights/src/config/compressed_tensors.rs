//! compressed-tensors, in which each group of layers has a quantization of its own.

use cutlass_rs_spec::packing::Scale;

use super::methods::{BITS, GROUP_SIZES};
use super::{Json, Pattern, QuantizationConfig, Result};
use crate::Quantization;
use crate::quantization::{Integers, Storage};

/// Reads a group's `weights`, given the model's configuration.
type Reader = fn(&Json<'_>, &Json<'_>) -> Result<Storage>;

pub fn parse(config: &Json<'_>, model: &Json<'_>) -> Result<QuantizationConfig> {
    config.get("transform_config").forbid("activations are not rotated")?;
    config.get("sparsity_config").get("format").require(&["null", "dense"])?;

    let mut rules = Vec::new();
    for (_, group) in config.get("config_groups").members()? {
        let quantization = Some(of_group(&group, config, model)?);
        rules.extend(patterns(&group.get("targets"))?.into_iter().map(|it| (it, quantization)));
    }
    // The most particular target wins.
    rules.sort_by_key(|(pattern, _)| match pattern {
        Pattern::Exact(_) | Pattern::Parts(_) => 0,
        Pattern::Regex(_) => 1,
        Pattern::Any => 2,
    });
    let ignored = patterns(&config.get("ignore"))?.into_iter().map(|pattern| (pattern, None));
    Ok(QuantizationConfig { rules: ignored.chain(rules).collect(), spares_head: false })
}

fn patterns(list: &Json<'_>) -> Result<Vec<Pattern>> {
    let pattern = |name: &str| match name.strip_prefix("re:") {
        Some(regex) => Pattern::regex(regex, list),
        None if name == "Linear" => Ok(Pattern::Any),
        None => Ok(Pattern::Exact(name.to_owned())),
    };
    list.strings()?.into_iter().map(pattern).collect()
}

fn of_group(group: &Json<'_>, config: &Json<'_>, model: &Json<'_>) -> Result<Quantization> {
    let format = if group.get("format").exists() { group } else { config }.get("format");
    let read = format.choose::<Reader>(&[
        ("pack-quantized", packed_integers),
        ("float-quantized", bytes),
        ("int-quantized", bytes),
        ("naive-quantized", bytes),
        ("nvfp4-pack-quantized", |weights, _| fp4(weights, "16", Storage::Nvfp4CompressedTensors)),
        ("mxfp4-pack-quantized", |weights, _| fp4(weights, "32", Storage::Mxfp4CompressedTensors)),
    ])?;
    let (weights, inputs) = (group.get("weights"), group.get("input_activations"));
    let storage = read(&weights, model)?;
    if !inputs.exists() || matches!(storage, Storage::PackQuantized(_)) {
        return Ok(storage.weight_only());
    }
    // Activations of another type than the weights', as in W4A8, keep their 16 bits.
    let kind =
        |of: &Json<'_>| Ok((of.get("type").text()?.to_owned(), of.get("num_bits").choose(BITS)?));
    Ok(storage.with_activations(kind(&inputs).ok() == Some(kind(&weights)?)))
}

fn packed_integers(weights: &Json<'_>, model: &Json<'_>) -> Result<Storage> {
    weights.get("type").require(&["null", "int"])?;
    let has_groups = weights.get("strategy").choose(&[("group", true), ("channel", false)])?;
    let orders = [("group", true), ("dynamic", true), ("true", true)];
    let plain = [("weight", false), ("static", false), ("false", false), ("null", false)];
    let text_model = model.get("text_config");
    let types = [weights.get("scale_dtype"), dtype(model), dtype(&text_model)];
    let scale = match types.iter().find_map(|dtype| dtype.text().ok()) {
        Some("float16" | "torch.float16") => Scale::F16,
        Some("bfloat16" | "torch.bfloat16") => Scale::Bf16,
        _ => Scale::F32,
    };
    Ok(Storage::PackQuantized(Integers {
        bits: weights.get("num_bits").choose(BITS)?,
        group_size: if has_groups { weights.get("group_size").choose(GROUP_SIZES)? } else { -1 },
        scale: Some(scale),
        has_zeros: !weights.get("symmetric").flag(true)?,
        has_act_order: weights.get("actorder").choose(&[&orders[..], &plain].concat())?,
    }))
}

fn dtype<'a>(model: &Json<'a>) -> Json<'a> {
    model.first(&["dtype", "torch_dtype"])
}

fn bytes(weights: &Json<'_>, _: &Json<'_>) -> Result<Storage> {
    weights.get("num_bits").require(&["8"])?;
    weights.get("symmetric").require(&["null", "true"])?;
    let strategy = weights.get("strategy");
    if weights.get("type").choose(&[("int", true), ("float", false)])? {
        return strategy.require(&["tensor", "channel"]).map(|()| Storage::Int8);
    }
    let has_blocks = strategy.choose(&[("tensor", false), ("channel", false), ("block", true)])?;
    if has_blocks {
        weights.get("block_structure").require(&["[128,128]", "128x128"])?;
    }
    Ok(Storage::Fp8 { has_blocks })
}

fn fp4(weights: &Json<'_>, group_size: &str, storage: Storage) -> Result<Storage> {
    weights.get("type").require(&["float"])?;
    weights.get("num_bits").require(&["4"])?;
    weights.get("symmetric").require(&["null", "true"])?;
    weights.get("actorder").require(&["null", "false", "weight", "static"])?;
    weights.get("group_size").require(&[group_size]).map(|()| storage)
}
