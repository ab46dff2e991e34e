//! Reading a layer's tensors as its quantization says.

use cutlass_rs_spec::packing::Scale;

use crate::error::Result;
use crate::field::little_endian;
use crate::quantization::{Integers, Storage};
use crate::source::BLOCK;
use crate::tensor::Dtype;
use crate::{Awq, Cause, Error, Gptq, PackQuantized, Quantization, Tensor, Weights};

impl Quantization {
    /// Reads the layer called `layer`. `tensor` is given the last part of a tensor's name, such as
    /// `"qweight"`, and returns it if the layer has it.
    ///
    /// The result has the [format](Self::weight_format) that was foreseen, though it may turn out to
    /// need no act-order. The exception is scales with more digits than the type that the configuration
    /// implies, which keep their own type.
    ///
    /// # Errors
    /// If a tensor is missing or damaged, or is not as the configuration says.
    pub fn read<'header, 'a>(
        self,
        layer: &str,
        tensor: impl Fn(&str) -> Option<Tensor<'header, 'a>>,
    ) -> Result<Weights<'a>> {
        let get = |name: &str| {
            let cause = Cause::Missing { of: self.storage.name() };
            tensor(name).ok_or_else(|| Error { tensor: format!("{layer}.{name}"), cause })
        };
        let codes = get(self.tensors()[0].0)?;
        let mut weights = match self.storage {
            Storage::Gptq { integers: Integers { bits, group_size, .. }, is_v2 } => {
                Weights::gptq(Gptq {
                    checkpoint_format: if is_v2 { "gptq_v2" } else { "gptq" },
                    bits,
                    group_size,
                    qweight: codes,
                    qzeros: get("qzeros")?,
                    scales: get("scales")?,
                    g_idx: tensor("g_idx"),
                })
            }
            Storage::Awq(Integers { bits, group_size, .. }) => Weights::awq(Awq {
                version: "gemm",
                bits,
                group_size,
                qweight: codes,
                qzeros: get("qzeros")?,
                scales: get("scales")?,
            }),
            Storage::PackQuantized(integers) => Weights::pack_quantized(PackQuantized {
                num_bits: integers.bits,
                group_size: integers.group_size,
                symmetric: !integers.has_zeros,
                weight_packed: codes,
                weight_shape: get("weight_shape")?,
                weight_scale: get("weight_scale")?,
                weight_zero_point: tensor("weight_zero_point"),
                weight_g_idx: tensor("weight_g_idx"),
            }),
            Storage::Int8 => Weights::int8(codes, get("weight_scale")?),
            Storage::Fp8 { has_blocks } => {
                let scale = get("weight_scale_inv").or_else(|_| get("weight_scale"))?;
                fp8(codes, scale, has_blocks)
            }
            Storage::Nvfp4ModelOpt => {
                Weights::nvfp4_modelopt(codes, get("weight_scale")?, get("weight_scale_2")?)?
                    .with_input_scale(tensor("input_scale"))
            }
            Storage::Nvfp4CompressedTensors => {
                let (scale, divisor) = (get("weight_scale")?, get("weight_global_scale")?);
                Weights::nvfp4_compressed_tensors(codes, scale, divisor)?
                    .with_input_scale(tensor("input_global_scale"))
            }
            Storage::Mxfp4GptOss => Weights::mxfp4(codes, get("scales")?),
            Storage::Mxfp4CompressedTensors => {
                Weights::mxfp4_compressed_tensors(codes, get("weight_scale")?)
            }
        }?;
        match self.storage.integers().map(|integers| integers.scale) {
            Some(Some(scale)) => weights.pack_scales_as(&[scale]),
            Some(None) => weights.pack_scales_as(&[Scale::Bf16, Scale::F16]),
            None => {}
        }
        self.check(&weights).map(|()| weights).map_err(|cause| codes.error(cause))
    }

    fn check(self, weights: &Weights<'_>) -> Result<(), Cause> {
        let (has, needs) = (weights.format(), self.weight_format(weights.cols()));
        let agrees = match self.storage.integers() {
            Some(_) => needs.has_act_order() || !has.has_act_order(),
            None => has == needs,
        };
        if agrees { Ok(()) } else { Err(Cause::NotAsConfigured { has, needs }) }
    }
}

fn fp8<'a>(codes: Tensor<'_, 'a>, scale: Tensor<'_, 'a>, has_blocks: bool) -> Result<Weights<'a>> {
    let mut weights = match *scale.shape {
        // ModelOpt's blocks.
        [down, 1, across, 1] => Weights::fp8(codes, Tensor { shape: &[down, across], ..scale }),
        _ => Weights::fp8(codes, scale),
    }?;
    // A lone block's scale looks like a tensor's.
    let is_one_block = weights.rows().max(weights.cols()) <= BLOCK.into();
    if has_blocks && is_one_block && scale.shape.iter().all(|&size| size == 1) {
        weights.description.group_size = BLOCK.into();
    }
    Ok(weights)
}

impl Weights<'_> {
    /// It is a multiplier or a divisor, as the weights' own is.
    fn with_input_scale(mut self, scale: Option<Tensor<'_, '_>>) -> Result<Self> {
        let Some(scale) = scale else { return Ok(self) };
        scale.check(&[Dtype::F32], if scale.shape.is_empty() { &[] } else { &[1] })?;
        let stored = f32::from_bits(little_endian(scale.bytes));
        let multiplier =
            if self.description.second_scale_divides { stored.recip() } else { stored };
        if !(multiplier.is_normal() && multiplier > 0.0) {
            return Err(scale.error(Cause::BadInputScale));
        }
        self.input_scale = Some(multiplier);
        Ok(self)
    }
}
