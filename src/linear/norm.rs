//! An RMS norm that makes a layer's input, in place of the layer's quantizer.

use cudarc::driver::CudaStream;
use cutlass_rs_spec::{DataType, Pass};

use super::Format;
use crate::matrix::Readable;
use crate::norm::{Normalize, Output};
use crate::{Buffer, Builder, Error, MatMut, MatRef, Result, RmsNorm, SixteenBit};

/// What follows it in a workspace stays aligned.
const ALIGNMENT: usize = 256;

impl<T: SixteenBit> Builder<RmsNorm<T>> {
    /// Makes a norm for the [`InputNorm`] of layers of `format`. It quantizes as they would.
    pub fn feeding(self, format: Format) -> Builder<RmsNorm<T, Format>> {
        let mut builder = self.retype();
        builder.options.quantized = activations(format);
        builder
    }
}

/// The type of a format's activations, and what shares a scale.
fn activations(format: Format) -> Option<(DataType, Pass)> {
    match format {
        Format::Dense | Format::WeightOnly(_) => None,
        Format::Fp8 => Some((DataType::E4m3, Pass::Rows)),
        Format::BlockwiseFp8 => Some((DataType::E4m3, Pass::Groups)),
        Format::Int8 => Some((DataType::I8, Pass::Rows)),
        Format::Nvfp4 => Some((DataType::E2m1, Pass::Nvfp4)),
        Format::Mxfp4 => Some((DataType::E2m1, Pass::Mx)),
    }
}

impl<T> RmsNorm<T, Format> {
    /// What it adds to a layer's [`workspace_bytes`](super::Linear::workspace_bytes), for an input of this
    /// size. That is nothing if the layer quantizes its input.
    pub fn workspace_bytes(&self, rows: usize, cols: usize) -> usize {
        let bytes = rows.saturating_mul(cols).saturating_mul(size_of::<T>());
        if self.quantized.is_some() {
            0
        } else {
            bytes.min(usize::MAX / 2).next_multiple_of(ALIGNMENT)
        }
    }
}

/// What a layer's call applies to its input first. Pass it to the call's `normalized`.
#[must_use]
pub struct InputNorm<'a, T> {
    pub(super) norm: &'a RmsNorm<T, Format>,
    weight: &'a dyn Readable,
    epsilon: f32,
    residual: Option<(MatRef<'a, T>, MatMut<'a, T>)>,
}

impl<'a, T: SixteenBit> InputNorm<'a, T> {
    /// `norm` is [`feeding`](Builder::feeding) the layer's format, and `weight` has an element for each
    /// of the input's columns.
    pub fn new(norm: &'a RmsNorm<T, Format>, weight: &'a impl Buffer<T>, epsilon: f32) -> Self {
        Self { norm, weight, epsilon, residual: None }
    }

    /// Stores the input plus `residual` in `sum`, and normalizes that. `sum` may be written even if the
    /// product is then refused.
    pub fn residual<'s: 'a>(self, residual: MatRef<'a, T>, sum: MatMut<'s, T>) -> Self {
        Self { residual: Some((residual, sum.shorten())), ..self }
    }

    pub(super) fn shorten<'b>(self) -> InputNorm<'b, T>
    where
        'a: 'b,
    {
        let Self { norm, weight, epsilon, residual } = self;
        let residual = residual.map(|(residual, sum)| (residual, sum.shorten()));
        InputNorm { norm, weight, epsilon, residual }
    }

    pub(super) fn check(&self, format: Format) -> Result<()> {
        if self.norm.quantized != activations(format) {
            return Err(Error::NormForOtherFormat { layer: format.to_string() });
        }
        Ok(())
    }

    /// `scale` is NVFP4's.
    pub(super) fn launch<'b>(
        self,
        x: MatRef<'b, T>,
        scale: Option<f32>,
        output: Output<'b, T>,
        stream: &CudaStream,
    ) -> Result<()>
    where
        'a: 'b,
    {
        let Self { norm, weight, epsilon, residual } = self;
        let mut call = Normalize::<T>::new(norm, x, (weight, epsilon), output);
        call.tensor_scale = scale.unwrap_or(call.tensor_scale);
        match residual {
            Some((residual, sum)) => call.residual(residual, sum).launch(stream),
            None => call.launch(stream),
        }
    }
}

impl<T> std::fmt::Debug for InputNorm<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InputNorm").field("norm", self.norm).finish_non_exhaustive()
    }
}
