//! How one layer is quantized: which tensors it has, and what they become.

use cutlass_rs_spec::WeightFormat;
use cutlass_rs_spec::packing::{Code, Offset, Packing, RECORD_DEPTH, Scale};

use crate::source::BLOCK;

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

    pub fn name(self) -> &'static str {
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

    pub fn integers(self) -> Option<Integers> {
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
}
