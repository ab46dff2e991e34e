//! A layer's format, as a value.

use std::fmt;
use std::str::FromStr;

use cutlass_rs_spec::packing::{Code, Offset, Packing, Scale};
use cutlass_rs_spec::{DataType, ParseFormatError, Signature, Target, WeightFormat};
use cutlass_rs_weights::{Quantization, QuantizationConfig};
use float8::F8E4M3;
use half::bf16;

use crate::gemm::catalogue;
use crate::quant::{Blockwise, Mxfp4, Nvfp4, Scaled};
use crate::runtime::Options;
use crate::{Inputs, Result};

/// What a layer's tensor cores multiply, which decides its kernels. It prints and parses as its name.
///
/// | Format | Name | Weights | Activations |
/// |---|---|---|---|
/// | `Dense` | `dense` | 16 bits | As they are |
/// | `Fp8` | `w8a8_fp8` | E4M3, with a scale for each channel or one for all | E4M3, with a scale for each token |
/// | `BlockwiseFp8` | `w8a8_fp8_block` | E4M3, with a scale for each 128×128 | E4M3, with a scale for each 128 |
/// | `Int8` | `w8a8_int8` | int8, with a scale for each channel or one for all | int8, with a scale for each token |
/// | `Nvfp4` | `w4a4_nvfp4` | NVFP4 | NVFP4 |
/// | `Mxfp4` | `w4a4_mxfp4` | MXFP4 | MXFP4 |
/// | `WeightOnly` | That of its [`WeightFormat`] | Packed | As they are |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the table explains them")]
pub enum Format {
    Dense,
    Fp8,
    BlockwiseFp8,
    Int8,
    Nvfp4,
    Mxfp4,
    WeightOnly(WeightFormat),
}

const NAMED: [(Format, &str); 6] = [
    (Format::Dense, "dense"),
    (Format::Fp8, "w8a8_fp8"),
    (Format::BlockwiseFp8, "w8a8_fp8_block"),
    (Format::Int8, "w8a8_int8"),
    (Format::Nvfp4, "w4a4_nvfp4"),
    (Format::Mxfp4, "w4a4_mxfp4"),
];

impl Format {
    /// The format of the linear layer called `name`, which has `cols` inputs before any sharding.
    /// It needs no tensors and no GPU.
    pub fn of_layer(config: &QuantizationConfig, name: &str, cols: usize, target: Target) -> Self {
        let of = |layer: Quantization| {
            Self::fastest(layer.weight_format(cols), layer.has_quantized_activations(), target)
        };
        config.layer(name).map_or(Self::Dense, of)
    }

    /// The fastest way that `target` has to multiply by weights that are stored as `weights`.
    ///
    /// Activations are quantized only if the model was calibrated for that, and the tensor cores take
    /// the weights as they are. Otherwise the layer is weight-only, which every target supports.
    pub fn fastest(weights: WeightFormat, quantize_activations: bool, target: Target) -> Self {
        let native = Self::native(weights).filter(|_| quantize_activations);
        native.filter(|format| format.is_supported_on(target)).unwrap_or(Self::WeightOnly(weights))
    }

    /// Whether each call rounds its input to the format.
    pub fn quantizes_activations(self) -> bool {
        !matches!(self, Self::Dense | Self::WeightOnly(_))
    }

    /// Whether `target` has kernels for it.
    pub fn is_supported_on(self, target: Target) -> bool {
        self.check(target).is_ok()
    }

    /// As [`is_supported_on`](Self::is_supported_on), with the reason.
    ///
    /// # Errors
    /// If the target's tensor cores lack the format.
    pub fn check(self, target: Target) -> Result<()> {
        let options = self.options(DataType::Bf16);
        let signature = options.signature(bf16::SIGNATURE);
        catalogue::current(signature, &options, target, &target.to_string()).map(drop)
    }

    /// Whether a layer of this format takes a weight of `other`. One with act-order takes those without.
    pub fn takes(self, other: Self) -> bool {
        match (self, other) {
            (Self::WeightOnly(own), Self::WeightOnly(other)) if own.has_act_order() => {
                own.packing() == other.packing()
            }
            _ => self == other,
        }
    }

    /// The one that multiplies `weights` as they are stored.
    pub(super) fn native(weights: WeightFormat) -> Option<Self> {
        let Packing { code, scale, offset, .. } = weights.packing();
        match (code, scale, offset) {
            (Code::E4m3, Scale::None, _) => Some(Self::Fp8),
            (Code::E4m3, _, _) => Some(Self::BlockwiseFp8),
            (Code::U8, Scale::None, Offset::None) => Some(Self::Int8),
            (Code::E2m1, Scale::E8m0, _) => Some(Self::Mxfp4),
            (Code::E2m1, _, _) => Some(Self::Nvfp4),
            _ => None,
        }
    }

    /// The options that give a product this format, for activations of `element`.
    pub(super) fn options(self, element: DataType) -> Options {
        let weight_format = if let Self::WeightOnly(format) = self { Some(format) } else { None };
        Options { inputs: Some(self.inputs(element)), weight_format, ..Options::default() }
    }

    /// The format whose [`options`](Self::options) these began as.
    pub(super) fn of_options(options: &Options, element: DataType) -> Self {
        let mut named = NAMED.into_iter().map(|(format, _)| format);
        let named = named.find(|format| Some(format.inputs(element)) == options.inputs);
        options.weight_format.map(Self::WeightOnly).or(named).unwrap_or(Self::Dense)
    }

    fn inputs(self, element: DataType) -> Signature {
        match self {
            Self::Dense | Self::WeightOnly(_) => Signature::new(element, element),
            Self::Fp8 => Scaled::<F8E4M3>::SIGNATURE,
            Self::BlockwiseFp8 => Blockwise::<F8E4M3>::SIGNATURE,
            Self::Int8 => Scaled::<i8>::SIGNATURE,
            Self::Nvfp4 => Nvfp4::SIGNATURE,
            Self::Mxfp4 => Mxfp4::SIGNATURE,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WeightOnly(format) => format.fmt(f),
            _ => NAMED.iter().filter(|(format, _)| format == self).try_for_each(|it| f.pad(it.1)),
        }
    }
}

impl FromStr for Format {
    type Err = ParseFormatError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match NAMED.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim())) {
            Some(&(format, _)) => Ok(format),
            None => text.parse().map(Self::WeightOnly),
        }
    }
}

#[cfg(test)]
mod tests {
    use cutlass_rs_spec::Target::*;
    use half::f16;

    use super::*;
    use crate::linear::Linear;
    use crate::{Gemm, WeightOnly};

    #[test]
    fn each_target_takes_its_fastest_way() {
        let fp4 = [Sm100a, Sm103a, Sm120a, Sm121a];
        for &target in Target::ALL {
            let has_fp8 = !matches!(target, Sm80 | Sm87);
            for (stored, native, has) in [
                ("e4m3_row", Format::Fp8, has_fp8),
                ("e4m3_g128_f32", Format::BlockwiseFp8, has_fp8),
                ("int8_row", Format::Int8, true),
                ("nvfp4", Format::Nvfp4, fp4.contains(&target)),
                ("mxfp4", Format::Mxfp4, fp4.contains(&target)),
            ] {
                let stored = stored.parse().unwrap();
                let weight_only = Format::WeightOnly(stored);
                let expected = if has { native } else { weight_only };
                assert_eq!(Format::fastest(stored, true, target), expected, "{target}");
                assert_eq!(Format::fastest(stored, false, target), weight_only, "{target}");
                assert!(weight_only.is_supported_on(target), "{stored} on {target}");
                assert_eq!(native.to_string().to_uppercase().parse(), Ok(native));
            }
            for stored in ["int8_row_zeros", "e5m2_row", "q4_k"].map(|it| it.parse().unwrap()) {
                assert_eq!(Format::fastest(stored, true, target), Format::WeightOnly(stored));
            }
        }
        let refusal = Format::Fp8.check(Sm80).unwrap_err().to_string();
        assert_eq!(refusal, "sm_80 cannot run this product: its tensor cores have no e4m3");
    }

    #[test]
    fn each_format_has_the_kernels_of_its_typed_product() -> Result<()> {
        fn same<I: Inputs>(format: Format, typed: crate::Builder<Gemm<I>>) -> Result<()> {
            let (own, typed) = (Linear::builder::<f16>(format), typed.output::<f16>());
            assert_eq!(Format::of_options(&own.options, DataType::F16), format);
            assert_eq!(own.kernels(Sm100a)?, typed.kernels(Sm100a)?, "{format}");
            let (own, typed) = (own.gated().grouped(), typed.gated().grouped());
            assert_eq!(own.kernels(Sm100a)?, typed.kernels(Sm100a)?, "{format}");
            Ok(())
        }
        let q4_k = "q4_k".parse().unwrap();
        same(Format::Dense, Gemm::builder::<f16>())?;
        same(Format::Fp8, Gemm::builder::<Scaled<F8E4M3>>())?;
        same(Format::BlockwiseFp8, Gemm::builder::<Blockwise>())?;
        same(Format::Int8, Gemm::builder::<Scaled<i8>>())?;
        same(Format::Nvfp4, Gemm::builder::<Nvfp4>())?;
        same(Format::Mxfp4, Gemm::builder::<Mxfp4>())?;
        same(Format::WeightOnly(q4_k), Gemm::builder::<WeightOnly<f16>>().weight_format(q4_k))
    }
}
