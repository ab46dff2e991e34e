//! How one layer is quantized: which tensors it has, and what they become.

use cutlass_rs_spec::WeightFormat;
use cutlass_rs_spec::packing::{Code, Offset, Packing, RECORD_DEPTH, Scale};

use crate::error::Result;
use crate::source::BLOCK;
use crate::tensor::Dtype;
use crate::{Awq, Cause, Error, Gptq, PackQuantized, Tensor, Weights};

/// How one layer is quantized. It comes from a [`QuantizationConfig`](crate::QuantizationConfig), or
/// from [the layer's tensors](Self::recognize).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    pub(crate) storage: Storage,
    pub(crate) has_quantized_activations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    Gptq { integers: Integers, is_v2: bool },
    Awq(Integers),
    PackQuantized(Integers),
    Int8,
    Fp8 { has_blocks: bool },
    Nvfp4ModelOpt,
    Nvfp4CompressedTensors,
    Mxfp4GptOss,
    Mxfp4CompressedTensors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Integers {
    /// 4 or 8.
    pub bits: u32,
    /// 32, 64, 128, or −1 for a row.
    pub group_size: i64,
    /// `None` if only the scales themselves can say.
    pub scale: Option<Scale>,
    pub has_zeros: bool,
    pub has_act_order: bool,
}

impl Storage {
    pub fn weight_only(self) -> Quantization {
        self.with_activations(false)
    }

    pub fn with_activations(self, has_quantized_activations: bool) -> Quantization {
        Quantization { storage: self, has_quantized_activations }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gptq { .. } => "GPTQ",
            Self::Awq(_) => "AWQ",
            Self::PackQuantized(_) => "packed integers",
            Self::Int8 => "int8",
            Self::Fp8 { .. } => "FP8",
            Self::Nvfp4ModelOpt | Self::Nvfp4CompressedTensors => "NVFP4",
            Self::Mxfp4GptOss | Self::Mxfp4CompressedTensors => "MXFP4",
        }
    }

    fn integers(self) -> Option<Integers> {
        match self {
            Self::Gptq { integers, .. } | Self::Awq(integers) | Self::PackQuantized(integers) => {
                Some(integers)
            }
            _ => None,
        }
    }
}

impl Quantization {
    /// Whether the model was calibrated with activations as narrow as its weights.
    pub fn has_quantized_activations(self) -> bool {
        self.has_quantized_activations
    }

    /// The format of a layer with `cols` inputs, before any sharding.
    pub fn weight_format(self, cols: usize) -> WeightFormat {
        let plain = |code, scale, group| Packing { code, scale, group, offset: Offset::None };
        let by_row = |code| plain(code, Scale::None, RECORD_DEPTH as u8);
        let packing = match self.storage {
            Storage::Gptq { integers, .. }
            | Storage::Awq(integers)
            | Storage::PackQuantized(integers) => {
                let Integers { bits, group_size, scale, has_zeros, has_act_order } = integers;
                let code = if bits == 4 { Code::U4 } else { Code::U8 };
                let has_groups = usize::try_from(group_size).is_ok_and(|size| size < cols);
                let grouped = plain(code, scale.unwrap_or(Scale::F32), group_size as u8);
                let packing = if has_groups { grouped } else { by_row(code) };
                let offset = if has_zeros { Offset::Zero } else { Offset::None };
                return WeightFormat::new(
                    Packing { offset, ..packing },
                    has_groups && has_act_order,
                );
            }
            Storage::Int8 => by_row(Code::U8),
            Storage::Fp8 { has_blocks: false } => by_row(Code::E4m3),
            Storage::Fp8 { has_blocks: true } => plain(Code::E4m3, Scale::F32, BLOCK as u8),
            Storage::Nvfp4ModelOpt | Storage::Nvfp4CompressedTensors => {
                plain(Code::E2m1, Scale::E5m3, 16)
            }
            Storage::Mxfp4GptOss | Storage::Mxfp4CompressedTensors => {
                plain(Code::E2m1, Scale::E8m0, 32)
            }
        };
        WeightFormat::new(packing, false)
    }

    /// Each tensor that a layer may have, with a type that holds its elements. The codes come first.
    #[doc(hidden)]
    pub fn tensors(self) -> &'static [(&'static str, &'static str)] {
        match self.storage {
            Storage::Gptq { .. } => {
                &[("qweight", "I32"), ("qzeros", "I32"), ("scales", "F32"), ("g_idx", "I32")]
            }
            Storage::Awq(_) => &[("qweight", "I32"), ("qzeros", "I32"), ("scales", "F32")],
            Storage::PackQuantized(_) => &[
                ("weight_packed", "I32"),
                ("weight_shape", "I64"),
                ("weight_scale", "F32"),
                ("weight_zero_point", "I32"),
                ("weight_g_idx", "I32"),
            ],
            Storage::Int8 => &[("weight", "I8"), ("weight_scale", "F32")],
            Storage::Fp8 { .. } => {
                &[("weight", "F8_E4M3"), ("weight_scale", "F32"), ("weight_scale_inv", "F32")]
            }
            Storage::Nvfp4ModelOpt => &[
                ("weight", "U8"),
                ("weight_scale", "F8_E4M3"),
                ("weight_scale_2", "F32"),
                ("input_scale", "F32"),
            ],
            Storage::Nvfp4CompressedTensors => &[
                ("weight_packed", "U8"),
                ("weight_scale", "F8_E4M3"),
                ("weight_global_scale", "F32"),
                ("input_global_scale", "F32"),
            ],
            Storage::Mxfp4GptOss => &[("blocks", "U8"), ("scales", "F8_E8M0")],
            Storage::Mxfp4CompressedTensors => {
                &[("weight_packed", "U8"), ("weight_scale", "F8_E8M0")]
            }
        }
    }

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
        let stored = f32::from_bits(crate::field::little_endian(scale.bytes));
        let multiplier =
            if self.description.second_scale_divides { stored.recip() } else { stored };
        if !(multiplier.is_normal() && multiplier > 0.0) {
            return Err(scale.error(Cause::BadInputScale));
        }
        self.input_scale = Some(multiplier);
        Ok(self)
    }
}
