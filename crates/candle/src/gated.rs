//! SwiGLU and its kin.

use std::slice;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Module, Result, Tensor, bail};
use cutlass_rs::{Activation, Gated};

use crate::Linear;
use crate::kernels::Need;
use crate::linear::matrix_part;
use crate::load::{self, Part, Source, interleave_tensors};
use crate::matrix::{Matrix, Quantize};
use crate::product::{Fused, check_alike, check_device};
use crate::projection::Projection;

/// `activation(gate(x)) * up(x)` in one launch, with no full-width intermediate, and with weights in
/// any format. The activation is SiLU, which makes SwiGLU, unless another is chosen.
#[derive(Clone, Debug)]
pub struct GatedLinear(pub(crate) Halves);

#[derive(Clone, Debug)]
pub(crate) enum Halves {
    Interleaved {
        projection: Projection,
        _needs: Vec<Need>,
    },
    /// They cannot share a matrix, or the device is not CUDA. The gate has the activation.
    Apart(Box<[Linear; 2]>),
}

impl GatedLinear {
    /// Interleaves the two layers' weights and biases into a new tensor, after which the layers can be
    /// dropped. Their own activations are not used.
    ///
    /// Quantized layers stay as they are, and take a launch each. [`load`](Self::load) makes them one.
    ///
    /// # Errors
    /// If they differ in shape, type or device.
    pub fn new(gate: &Linear, up: &Linear) -> Result<Self> {
        check_device(&gate.projection.device, &up.projection.device, "interleave")?;
        if let Some((gates, ups)) = gate.dense_weight().zip(up.dense_weight()) {
            check_alike(gates, ups, "interleave")?;
            if gates.device().is_cuda() {
                let weight = interleave_tensors(gates, ups)?;
                let fused = swiglu(gates.dim(0)?, gate.bias(), up.bias())?;
                return Ok(Self::interleaved(Projection::dense(weight, fused)));
            }
        }
        let [has, needs] = [up, gate].map(|half| half.projection.extents());
        if has != needs {
            bail!("the ups' weight is {has:?}, and the gates' is {needs:?}");
        }
        let halves = [(gate, Activation::Silu), (up, Activation::Identity)];
        Ok(Self(Halves::Apart(halves.map(|(half, it)| half.clone().with_activation(it)).into())))
    }

    /// Loads the two halves, as [`Linear::load`] does, and interleaves them. Nothing is rounded again.
    /// Halves of differing formats take a launch each.
    ///
    /// # Errors
    /// As for [`Linear::load`].
    pub fn load<'a, 'b>(
        in_dim: usize,
        out_dim: usize,
        gate: impl Source<'a>,
        up: impl Source<'b>,
    ) -> Result<Self> {
        Self::from_parts(&Part::read(in_dim, out_dim, &gate)?, &Part::read(in_dim, out_dim, &up)?)
    }

    /// From GGUF tensors of `[out, in]`, as in [`Linear::from_qtensors`].
    ///
    /// # Errors
    /// If they differ in shape.
    pub fn from_qtensors(
        gate: &QTensor,
        up: &QTensor,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::from_parts(&matrix_part(gate, dtype, device)?, &matrix_part(up, dtype, device)?)
    }

    pub(crate) fn from_parts(gate: &Part<'_>, up: &Part<'_>) -> Result<Self> {
        let (gates, ups) = (slice::from_ref(gate), slice::from_ref(up));
        let Some(matrix) = load::interleave(gates, ups)? else {
            return Self::new(&Linear::from_parts(gates)?, &Linear::from_parts(ups)?);
        };
        let fused = swiglu(gate.rows.len(), gate.bias.as_ref(), up.bias.as_ref())?;
        let (device, dtype) = (gate.device.clone(), gate.dtype);
        Ok(Self::interleaved(Projection { pieces: vec![matrix], device, dtype, fused }))
    }

    fn interleaved(projection: Projection) -> Self {
        Self(Halves::Interleaved { _needs: projection.needs::<Gated>(), projection })
    }

    /// Rounds a dense layer on its GPU. The original can then be dropped.
    ///
    /// # Errors
    /// As for [`Linear::quantize`].
    pub fn quantize(&self, how: Quantize) -> Result<Self> {
        Ok(match &self.0 {
            Halves::Interleaved { projection, .. } => {
                let pieces = vec![Matrix::quantize(&projection.pieces[0], how, 1, true)?];
                Self::interleaved(Projection { pieces, ..projection.clone() })
            }
            Halves::Apart(halves) => {
                Self(Halves::Apart([halves[0].quantize(how)?, halves[1].quantize(how)?].into()))
            }
        })
    }

    /// Applies `activation` to the gate. [`Activation::Gelu`] makes GeGLU.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        let gate = match &mut self.0 {
            Halves::Interleaved { projection, .. } => projection,
            Halves::Apart(halves) => &mut halves[0].projection,
        };
        gate.fused.activation = activation;
        self
    }
}

impl Module for GatedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match &self.0 {
            Halves::Interleaved { projection, .. } => projection.multiply::<Gated>(x, None),
            Halves::Apart(halves) => halves[0].forward(x)? * halves[1].forward(x)?,
        }
    }
}

/// The epilogue of a layer of `width` outputs, whose halves have these biases.
fn swiglu(width: usize, gate: Option<&Tensor>, up: Option<&Tensor>) -> Result<Fused> {
    // Padding would hide a bias that is a little short.
    if let Some(bias) = gate.into_iter().chain(up).find(|bias| bias.elem_count() != width) {
        bail!("the bias has shape {:?}, and the weight has {width} rows", bias.shape());
    }
    Ok(Fused {
        bias: interleave_biases(gate, up)?,
        activation: Activation::Silu,
        width: Some(width),
    })
}

/// A half that has no bias gets zeros.
fn interleave_biases(gate: Option<&Tensor>, up: Option<&Tensor>) -> Result<Option<Tensor>> {
    let Some(either) = gate.or(up) else { return Ok(None) };
    let zeros = either.zeros_like()?;
    let [gate, up] = [gate, up].map(|bias| bias.unwrap_or(&zeros).reshape(((), 1)));
    interleave_tensors(&gate?, &up?)?.flatten_all().map(Some)
}
