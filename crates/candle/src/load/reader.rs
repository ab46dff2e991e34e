//! A quantized layer's tensors, as bytes on the host.

use std::borrow::Cow;

use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, Tensor, bail};
use candle_nn::{Init, VarBuilder};
use cutlass_rs::quant::decode_e8m0;
use cutlass_rs::weights::{self, Quantization};

use super::config::configured;
use crate::cuda::InCandle;

/// As a number this would scale weights past 28,000, and as an E8M0 it is 2⁻⁶³. No model has either.
const LEAST_EXPONENT: f32 = 64.0;

/// A tensor as a file has it.
pub struct Raw<'a> {
    pub name: String,
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub bytes: Cow<'a, [u8]>,
}

impl Raw<'_> {
    pub fn view(&self) -> weights::Tensor<'_, '_> {
        let Self { name, dtype, shape, bytes } = self;
        weights::Tensor { name, dtype, shape, bytes }
    }
}

/// One layer's builder, on the host.
pub struct Reader<'a>(VarBuilder<'a>);

impl<'a> Reader<'a> {
    pub fn new(vb: &VarBuilder<'a>) -> Self {
        Self(vb.clone().set_device(Device::Cpu))
    }

    /// That of the configuration or, failing that, of the tensors. Stored scales are never ignored.
    pub fn quantization(&self, extents: [usize; 2]) -> Result<Option<Quantization>> {
        if let Some(quantization) = configured(&self.0) {
            return Ok(Some(quantization));
        }
        // One that cannot be read is refused when it is.
        let dims = |name: &str| self.floats(name).map(|it| it.dims().to_vec()).unwrap_or_default();
        let shape = |name: &str| self.has(name).then(|| dims(name));
        Quantization::recognize(&self.0.prefix(), extents, shape).in_candle()
    }

    /// Whether it claims to contain any tensor at all, as `VarBuilder::zeros` does.
    pub fn invents_tensors(&self) -> bool {
        self.0.contains_tensor("no checkpoint has this name")
    }

    /// Only a tensor that is stored can be had without giving its shape.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_tensor(name)
            && (!self.invents_tensors() || self.0.get_unchecked(name).is_ok())
    }

    /// Those of `quantization`'s tensors that the layer has, each with the last part of its name.
    pub fn tensors(
        &self,
        quantization: Quantization,
        extents: [usize; 2],
    ) -> Result<Vec<(&'static str, Raw<'static>)>> {
        let is_fp8 = quantization.tensors()[0].1 == "F8_E4M3";
        let read = |&(name, dtype): &(&'static str, &'static str)| {
            let tensor = match (name, dtype) {
                ("weight", "F8_E4M3") => self.matrix(extents, DType::F8E4M3),
                ("weight", "I8") => self.matrix(extents, DType::I16),
                (_, "F32") if is_fp8 => self.fp8_scales(name),
                (_, "F32") => self.0.get_unchecked_dtype(name, DType::F32),
                (_, "F8_E4M3") => self.0.get_unchecked_dtype(name, DType::F8E4M3),
                (_, "I32") => self.0.get_unchecked_dtype(name, DType::I32),
                (_, "I64") => self.0.get_unchecked_dtype(name, DType::I64),
                _ => self.e8m0(name).or_else(|_| self.0.get_unchecked_dtype(name, DType::U8)),
            };
            let path = self.0.pp(name).prefix();
            let raw = tensor.and_then(|tensor| {
                let (shape, bytes) = (tensor.dims().to_vec(), bytes(&tensor)?.into());
                Ok(Raw { name: path.clone(), dtype, shape, bytes })
            });
            raw.map(|raw| (name, raw)).map_err(|cause| unreadable(&path, dtype, cause))
        };
        quantization.tensors().iter().filter(|(name, _)| self.has(name)).map(read).collect()
    }

    pub fn matrix(&self, [rows, cols]: [usize; 2], dtype: DType) -> Result<Tensor> {
        self.0.get_with_hints_dtype((rows, cols), "weight", Init::Const(0.0), dtype)
    }

    /// The numbers that a tensor of FP8's scales stands for, as `f32`.
    pub fn fp8_scales(&self, name: &str) -> Result<Tensor> {
        let stored = self.floats(name)?;
        // A builder does not say which type it converted from, so a U8 is known by its values.
        let values = stored.flatten_all()?.to_vec1::<f32>()?;
        let are_bytes = values.iter().all(|&value| f32::from(value as u8) == value);
        if !are_bytes || values.iter().all(|&value| value < LEAST_EXPONENT) {
            return Ok(stored);
        }
        powers_of_two(values.into_iter().map(|byte| byte as u8), &stored)
    }

    fn floats(&self, name: &str) -> Result<Tensor> {
        self.0.get_unchecked_dtype(name, DType::F32).or_else(|cause| match self.e8m0(name) {
            Ok(stored) => powers_of_two(bytes(&stored)?.into_iter(), &stored),
            Err(_) => Err(cause),
        })
    }

    /// candle converts nothing to or from this type, so only a tensor that has it is given.
    fn e8m0(&self, name: &str) -> Result<Tensor> {
        self.0.get_unchecked_dtype(name, DType::F8E8M0)
    }
}

fn unreadable(path: &str, dtype: &str, cause: Error) -> Error {
    let advice = "; for int8, open the files with cutlass_rs_candle::from_mmaped_safetensors";
    let is_int8 = dtype == "I8" && matches!(cause, Error::UnsupportedSafeTensorDtype(_));
    cause.context(format!("{path} cannot be read{}", if is_int8 { advice } else { "" }))
}

fn powers_of_two(exponents: impl Iterator<Item = u8>, like: &Tensor) -> Result<Tensor> {
    Tensor::from_iter(exponents.map(decode_e8m0), &Device::Cpu)?.reshape(like.shape())
}

/// Those of a tensor on the host. An `I16` stands for the int8 that candle lacks.
fn bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    fn each<T: Copy, const N: usize>(all: &[T], bytes: impl Fn(T) -> [u8; N]) -> Vec<u8> {
        Vec::from_iter(all.iter().copied().map(bytes)).into_flattened()
    }
    let tensor = tensor.contiguous()?;
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { bail!("the builder did not put it on the CPU") };
    let own = layout.start_offset()..layout.start_offset() + tensor.elem_count();
    Ok(match storage {
        CpuStorage::U8(all) | CpuStorage::F8E8M0(all) => all[own].to_vec(),
        CpuStorage::F8E4M3(all) => each(&all[own], |value| [value.to_bits()]),
        CpuStorage::I16(all) if all[own.clone()].iter().all(|&it| i8::try_from(it).is_ok()) => {
            each(&all[own], |value| [value as u8])
        }
        CpuStorage::I32(all) => each(&all[own], i32::to_le_bytes),
        CpuStorage::I64(all) => each(&all[own], i64::to_le_bytes),
        CpuStorage::F32(all) => each(&all[own], f32::to_le_bytes),
        _ => bail!("its elements do not fit the format"),
    })
}
