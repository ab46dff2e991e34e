//! SwiGLU and its kin.

use candle_core::{Module, Result, Tensor, bail};
use cutlass_rs::{Activation, Gated, MatRef};

use crate::Linear;
use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::product::{Fused, check_alike, multiply};

/// `activation(gate(x)) * up(x)` in one launch, with no full-width intermediate. The activation is SiLU,
/// which makes SwiGLU, unless another is chosen.
#[derive(Clone, Debug)]
pub struct GatedLinear {
    pub(crate) weight: Tensor,
    pub(crate) fused: Fused,
}

impl GatedLinear {
    /// Interleaves the two layers' weights and biases into a new tensor, after which the layers can be
    /// dropped. Their own activations are not used.
    ///
    /// # Errors
    /// If they differ in shape, type or device.
    pub fn new(gate: &Linear, up: &Linear) -> Result<Self> {
        let weight = interleave(gate.weight(), up.weight())?;
        Ok(Self { weight, fused: swiglu(gate.weight().dim(0)?, gate.bias(), up.bias())? })
    }

    /// Applies `activation` to the gate. [`Activation::Gelu`] makes GeGLU.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.fused.activation = activation;
        self
    }
}

impl Module for GatedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        multiply::<Gated>(x, &self.weight.t()?, &self.fused, None)
    }
}

/// The ending of a layer of `width` outputs, whose halves have these biases.
pub(crate) fn swiglu(width: usize, gate: Option<&Tensor>, up: Option<&Tensor>) -> Result<Fused> {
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
    interleave(&gate?, &up?)?.flatten_all().map(Some)
}

fn interleave(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    check_alike(gate, up, "interleave")?;
    with_scalar!(gate, "interleave", T => interleave_as::<T>(&gate.contiguous()?, &up.contiguous()?))
}

fn interleave_as<T: Scalar>(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    let stream = cuda::stream(gate.device())?;
    let [(gates, gates_at), (ups, ups_at)] = [gate, up].map(Tensor::storage_and_layout);
    let (gates, ups) = (
        cuda::view::<T>(&gates, gates_at.start_offset())?,
        cuda::view::<T>(&ups, ups_at.start_offset())?,
    );
    let ((rows, cols), (up_rows, up_cols)) = (gate.dims2()?, up.dims2()?);
    let woven = || {
        cutlass_rs::interleave(
            &stream,
            MatRef::row_major(&gates, rows, cols)?,
            MatRef::row_major(&ups, up_rows, up_cols)?,
        )
    };
    cuda::tensor(woven().in_candle()?, (2 * rows.next_multiple_of(8), cols), gate.device())
}
