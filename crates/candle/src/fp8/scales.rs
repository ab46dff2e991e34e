//! Reads a quantized layer's scales, in the types and shapes that published checkpoints use.

use std::iter;

use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor, bail};
use candle_nn::{Init, VarBuilder};
use cutlass_rs::quant::decode_e8m0;

pub const BLOCK: usize = 128;

/// As a number this would scale weights past 28,000, and as an E8M0 it is 2⁻⁶³. No model has either.
const LEAST_EXPONENT: f32 = 64.0;

/// Despite its name, `weight_scale_inv` also multiplies the weight.
const NAMES: [&str; 2] = ["weight_scale", "weight_scale_inv"];

/// The name under which `vb` stores scales, if it does.
pub fn name(vb: &VarBuilder) -> Option<&'static str> {
    // Only a tensor that is stored can be had without giving its shape.
    let is_stored = |name| !invents_tensors(vb) || vb.get_unchecked(name).is_ok();
    NAMES.into_iter().find(|&name| vb.contains_tensor(name) && is_stored(name))
}

/// Whether `vb` claims to contain any tensor at all, as `VarBuilder::zeros` does.
fn invents_tensors(vb: &VarBuilder) -> bool {
    vb.contains_tensor("no checkpoint has this name")
}

pub struct Scales {
    pub is_blockwise: bool,
    /// One for each row, or for each block.
    pub values: Vec<f32>,
}

impl Scales {
    /// For a weight whose `parts`, of so many rows each, were quantized apart.
    pub fn read(cols: usize, parts: &[usize], vb: &VarBuilder) -> Result<Self> {
        let (layer, host) = (vb.prefix(), vb.clone().set_device(Device::Cpu));
        let (name, scales) = match name(vb) {
            Some(name) => (
                name,
                numbers(&host, name)
                    .map_err(|cause| cause.context(format!("{layer}.{name} cannot be read")))?,
            ),
            None if invents_tensors(vb) => {
                (NAMES[0], host.get_with_hints_dtype(1, NAMES[0], Init::Const(1.0), DType::F32)?)
            }
            None => bail!(
                "{layer} has neither weight_scale nor weight_scale_inv, so it is not an FP8 layer"
            ),
        };
        let (rows, stored) = (parts.iter().sum(), scales.flatten_all()?.to_vec1::<f32>()?);
        let blocks = [parts.iter().map(|rows| rows.div_ceil(BLOCK)).sum(), cols.div_ceil(BLOCK)];
        let (is_blockwise, values) = match *scales.dims() {
            [] | [1] | [1, 1] => (false, vec![stored[0]; rows]),
            [count] | [count, 1] if count == rows => (false, stored),
            [down, across] | [down, 1, across, 1] if [down, across] == blocks => (true, stored),
            [count] | [count, 1] if count == parts.len() => {
                let each = stored.into_iter().zip(parts);
                (false, each.flat_map(|(scale, &rows)| iter::repeat_n(scale, rows)).collect())
            }
            ref other => bail!(
                "{layer}.{name} has shape {other:?}, and a {rows}x{cols} weight needs one scale, \
                 [{rows}, 1] for its channels, or {blocks:?} for blocks of {BLOCK}x{BLOCK}. If it has \
                 parts that were quantized apart, give Fp8Linear::load_fused their sizes"
            ),
        };
        Ok(Self { is_blockwise, values })
    }
}

/// The numbers that a tensor of scales stands for, as `f32`.
fn numbers(host: &VarBuilder, name: &str) -> Result<Tensor> {
    // candle converts nothing to or from this type, so only a tensor that has it gets here.
    if let Ok(stored) = host.get_unchecked_dtype(name, DType::F8E8M0) {
        let stored = stored.contiguous()?;
        let (storage, layout) = stored.storage_and_layout();
        if let Storage::Cpu(CpuStorage::F8E8M0(bytes)) = &*storage {
            let bytes = bytes[layout.start_offset()..][..stored.elem_count()].iter();
            return Tensor::from_iter(bytes.copied().map(decode_e8m0), &Device::Cpu)?
                .reshape(stored.shape());
        }
    }
    // A builder does not say which type it converted from, so a U8 is known by its values.
    let stored = host.get_unchecked_dtype(name, DType::F32)?;
    let values = stored.flatten_all()?.to_vec1::<f32>()?;
    let are_bytes = values.iter().all(|&value| f32::from(value as u8) == value);
    if !are_bytes || values.iter().all(|&value| value < LEAST_EXPONENT) {
        return Ok(stored);
    }
    Tensor::from_iter(values.into_iter().map(|byte| decode_e8m0(byte as u8)), &Device::Cpu)?
        .reshape(stored.shape())
}
