//! A builder that carries the model's `quantization_config`.
//!
//! A builder gives nothing but tensors. So this one has a made-up tensor for each quantized layer, which
//! holds the place of the layer's quantization in a list.

use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use cutlass_rs::weights::{Quantization, QuantizationConfig};

use super::builders::{AnyVarBuilder, in_place_of};
use crate::cuda::InCandle;

const MADE_UP: &str = "cutlass-rs quantization";

/// Gives the layers that are loaded from `vb` the `quantization_config` in the text of config.json.
/// A dense model's changes nothing.
///
/// The configuration names layers as the checkpoint does, so call this before `rename`.
///
/// # Errors
/// If the text is not JSON, or asks for what cannot be honoured.
pub fn with_quantization_config<'a>(
    vb: impl AnyVarBuilder<'a>,
    config_json: &str,
) -> Result<VarBuilder<'a>> {
    let (vb, config) = (vb.whole(), QuantizationConfig::parse(config_json).in_candle()?);
    Ok(in_place_of(&vb, Configured { root: vb.root(), config }))
}

/// What the configuration says of `vb`'s layer, if there is one and it is quantized.
pub fn configured(vb: &VarBuilder<'_>) -> Option<Quantization> {
    if !vb.contains_tensor(MADE_UP) {
        return None;
    }
    let place = vb.clone().set_device(Device::Cpu).get_unchecked_dtype(MADE_UP, DType::U32).ok()?;
    known().get(place.to_scalar::<u32>().ok()? as usize).copied()
}

fn known() -> MutexGuard<'static, Vec<Quantization>> {
    static KNOWN: Mutex<Vec<Quantization>> = Mutex::new(Vec::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Configured<'a> {
    root: VarBuilder<'a>,
    config: QuantizationConfig,
}

impl<'a> Configured<'a> {
    fn on(&self, device: &Device) -> VarBuilder<'a> {
        self.root.clone().set_device(device.clone())
    }

    fn made_up(&self, name: &str) -> Option<Quantization> {
        let prefix = name.strip_suffix(MADE_UP)?;
        let has = |tensor: &str| self.root.contains_tensor(&format!("{prefix}{tensor}"));
        self.config.stored_layer(prefix.trim_end_matches('.'), has)
    }
}

impl SimpleBackend for Configured<'_> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        to: &Device,
    ) -> Result<Tensor> {
        self.on(to).get_with_hints_dtype(shape, name, init, dtype)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, to: &Device) -> Result<Tensor> {
        let Some(quantization) = self.made_up(name) else {
            return self.on(to).get_unchecked_dtype(name, dtype);
        };
        let mut known = known();
        let place = known.iter().position(|&other| other == quantization).unwrap_or(known.len());
        if place == known.len() {
            known.push(quantization);
        }
        Tensor::new(place as u32, to)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.made_up(name).is_some() || self.root.contains_tensor(name)
    }
}
