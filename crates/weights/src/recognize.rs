//! Telling a layer's quantization from its tensors, where they leave no doubt.

use crate::error::Result;
use crate::quantization::{Integers, Storage};
use crate::source::BLOCK;
use crate::{Cause, Error, Quantization};

impl Quantization {
    /// That of a `rows`×`cols` layer with no configuration, or `None` if it is dense. `shape` is given
    /// the last part of a tensor's name, and returns its shape if the layer has it.
    ///
    /// A `weight` with scales is taken for FP8 whose activations are quantized too.
    ///
    /// # Errors
    /// If the layer is GPTQ, or its scales suit no size of group.
    pub fn recognize(
        layer: &str,
        [rows, cols]: [usize; 2],
        shape: impl Fn(&str) -> Option<Vec<usize>>,
    ) -> Result<Option<Self>> {
        let has = |name| shape(name).is_some();
        let unclear = |name, why| Error {
            tensor: format!("{layer}.{name}"),
            cause: Cause::NeedsConfig { why },
        };
        let integers = |name, bits, groups: Option<usize>, has_zeros| {
            let gives = |size: &i64| Some(cols.div_ceil(*size as usize)) == groups;
            let size = [-1, 128, 64, 32].into_iter().find(gives);
            let group_size =
                size.ok_or_else(|| unclear(name, "its shape suits no size of group"))?;
            let has_act_order = has("weight_g_idx");
            Ok(Integers { bits, group_size, scale: None, has_zeros, has_act_order })
        };

        let scale = shape("weight_scale_inv").or_else(|| shape("weight_scale"));
        Ok(Some(if let Some(scale) = scale {
            if has("weight_scale_2") {
                Storage::Nvfp4ModelOpt.with_activations(has("input_scale"))
            } else if has("weight_global_scale") {
                Storage::Nvfp4CompressedTensors.with_activations(has("input_global_scale"))
            } else if has("weight_shape") {
                let words = shape("weight_packed").and_then(|shape| shape.last().copied());
                let bits = match [8, 4].map(|per_word| words == Some(cols.div_ceil(per_word))) {
                    [true, false] => 4,
                    [false, true] => 8,
                    _ => {
                        return Err(unclear(
                            "weight_packed",
                            "its shape does not give 4 or 8 bits",
                        ));
                    }
                };
                let (groups, has_zeros) = (scale.get(1).copied(), has("weight_zero_point"));
                Storage::PackQuantized(integers("weight_scale", bits, groups, has_zeros)?)
                    .weight_only()
            } else if has("weight_packed") {
                Storage::Mxfp4CompressedTensors.weight_only()
            } else {
                let has_blocks = match scale[..] {
                    [down, across] => across > 1 || (down > 1 && down != rows),
                    [_, 1, _, 1] => rows.max(cols) > BLOCK.into(),
                    _ => false,
                };
                Storage::Fp8 { has_blocks }.with_activations(true)
            }
        } else if let Some(scales) = shape("scales") {
            if !has("qzeros") {
                Storage::Mxfp4GptOss.weight_only()
            } else if shape("qweight").is_some_and(|shape| shape == [cols, rows / 8]) {
                Storage::Awq(integers("scales", 4, scales.first().copied(), true)?).weight_only()
            } else {
                return Err(unclear("qweight", "GPTQ's two versions of zero points look alike"));
            }
        } else {
            return Ok(None);
        }))
    }
}
