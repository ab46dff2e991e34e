//! The step that turns a layer's activations into its product's A.

use std::path::Path;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::{Signature, Target};
use float8::F8E4M3;
use half::bf16;

use super::{Format, InputNorm};
use crate::norm::Output;
use crate::quant::{self, Groupwise, Mxfp4, Nvfp4, Quantize, Quantized, Quantizer, Scaled};
use crate::runtime::{Options, Queue};
use crate::sealed::Sealed;
use crate::{
    BufferMut, Builder, Error, Inputs, MatMut, MatRef, Operand, RawBuffer, Result, SixteenBit,
};

/// The [`Inputs`] of a product whose options say what it multiplies. Whoever calls such a product
/// must have checked that its operands are those.
#[derive(Debug)]
pub(super) enum Erased {}

impl Sealed for Erased {}

impl Inputs for Erased {
    type A = Self;
    type B = Self;
    type Output = bf16;
    const SIGNATURE: Signature = bf16::SIGNATURE;
}

pub(super) fn erase<T>(matrix: MatRef<'_, T>) -> MatRef<'_, Erased> {
    MatRef::from_parts(matrix.buffer, matrix.geometry, matrix.scales)
}

#[derive(Clone, Debug)]
pub(super) enum Input<T> {
    AsItIs,
    Fp8(Quantizer<T, Scaled<F8E4M3>>),
    BlockwiseFp8(Quantizer<T, Groupwise>),
    Int8(Quantizer<T, Scaled<i8>>),
    Nvfp4(Quantizer<T, Nvfp4>),
    Mxfp4(Quantizer<T, Mxfp4>),
}

/// What a call gives that step.
pub(super) struct Activations<'a, T> {
    pub x: MatRef<'a, T>,
    /// NVFP4's, if it is calibrated.
    pub scale: Option<f32>,
    /// It is for this step's format.
    pub norm: Option<InputNorm<'a, T>>,
}

impl<T: SixteenBit> Input<T> {
    pub fn build(format: Format, options: &Options, context: &Arc<CudaContext>) -> Result<Self> {
        match format {
            Format::Dense | Format::WeightOnly(_) => Ok(Self::AsItIs),
            Format::Fp8 => Self::quantizer(options).build(context).map(Self::Fp8),
            Format::BlockwiseFp8 => Self::quantizer(options).build(context).map(Self::BlockwiseFp8),
            Format::Int8 => Self::quantizer(options).build(context).map(Self::Int8),
            Format::Nvfp4 => Self::quantizer(options).build(context).map(Self::Nvfp4),
            Format::Mxfp4 => Self::quantizer(options).build(context).map(Self::Mxfp4),
        }
    }

    pub fn precompile(format: Format, options: &Options, target: Target, to: &Path) -> Result<()> {
        match format {
            Format::Dense | Format::WeightOnly(_) => Ok(()),
            Format::Fp8 => Self::quantizer::<Scaled<F8E4M3>>(options).precompile(target, to),
            Format::BlockwiseFp8 => Self::quantizer::<Groupwise>(options).precompile(target, to),
            Format::Int8 => Self::quantizer::<Scaled<i8>>(options).precompile(target, to),
            Format::Nvfp4 => Self::quantizer::<Nvfp4>(options).precompile(target, to),
            Format::Mxfp4 => Self::quantizer::<Mxfp4>(options).precompile(target, to),
        }
    }

    fn quantizer<F>(options: &Options) -> Builder<Quantizer<T, F>> {
        Builder::with(options.clone())
    }

    /// The bytes at the start of the workspace that `rows`×`cols` activations take.
    pub fn bytes(&self, rows: usize, cols: usize) -> Result<usize> {
        match self {
            Self::AsItIs => Ok(0),
            Self::Fp8(_) => Quantized::<Scaled<F8E4M3>>::bytes(rows, cols),
            Self::BlockwiseFp8(_) => Quantized::<Groupwise>::bytes(rows, cols),
            Self::Int8(_) => Quantized::<Scaled<i8>>::bytes(rows, cols),
            Self::Nvfp4(_) => Quantized::<Nvfp4>::bytes(rows, cols),
            Self::Mxfp4(_) => Quantized::<Mxfp4>::bytes(rows, cols),
        }
    }

    /// Enqueues what makes A, and gives `multiply` that and the rest of the workspace.
    pub fn feed(
        &self,
        activations: Activations<'_, T>,
        workspace: &mut impl BufferMut<u8>,
        stream: &CudaStream,
        multiply: impl FnOnce(MatRef<'_, Erased>, &mut RawBuffer<u8>) -> Result<()>,
    ) -> Result<()> {
        let (x, scale) = (activations.x, activations.scale);
        let norm =
            activations.norm.as_ref().map(|norm| norm.norm.workspace_bytes(x.rows(), x.cols()));
        let (has, needs) =
            (workspace.elements(), self.bytes(x.rows(), x.cols())? + norm.unwrap_or(0));
        let left = has.checked_sub(needs).ok_or(Error::WorkspaceTooSmall { has, needs })?;
        Queue::with(stream, |queue| {
            let (address, _guard) = queue.write(Operand::Workspace, workspace)?;
            // SAFETY: the two parts divide the workspace, whose guard outlives the launches.
            let (own, mut rest) = unsafe {
                let context = stream.context();
                (
                    RawBuffer::new(context, address, needs),
                    RawBuffer::new(context, address + needs as u64, left),
                )
            };
            let multiply = |a: MatRef<'_, _>| multiply(a, &mut rest);
            let to = Destination { own, activations, stream, multiply };
            match self {
                Self::AsItIs => to.keep_type(),
                Self::Fp8(quantizer) => to.quantize(quantizer, |call| call),
                Self::BlockwiseFp8(quantizer) => to.quantize(quantizer, |call| call),
                Self::Int8(quantizer) => to.quantize(quantizer, |call| call),
                Self::Mxfp4(quantizer) => to.quantize(quantizer, |call| call),
                Self::Nvfp4(quantizer) => to.quantize(quantizer, |call| match scale {
                    Some(scale) => call.tensor_scale(scale),
                    None => call,
                }),
            }
        })
        .map_err(|error| match error {
            // The product knows only of its own part.
            Error::WorkspaceTooSmall { needs: more, .. } => {
                Error::WorkspaceTooSmall { has, needs: needs + more }
            }
            error => error,
        })
    }
}

struct Destination<'a, 's, T, M> {
    own: RawBuffer<u8>,
    activations: Activations<'a, T>,
    stream: &'s CudaStream,
    multiply: M,
}

impl<T: SixteenBit, M: FnOnce(MatRef<'_, Erased>) -> Result<()>> Destination<'_, '_, T, M> {
    fn keep_type(self) -> Result<()> {
        let Activations { x, norm, .. } = self.activations;
        let Some(norm) = norm else { return (self.multiply)(erase(x)) };
        let mut own = self.own.cast::<T>();
        let mut normalized = MatMut::row_major(&mut own, x.rows(), x.cols())?;
        norm.launch(x, None, Output::Plain(normalized.reborrow()), self.stream)?;
        (self.multiply)(erase(normalized.as_ref()))
    }

    fn quantize<F: quant::Format>(
        self,
        quantizer: &Quantizer<T, F>,
        adjust: impl FnOnce(Quantize<'_, T, F>) -> Quantize<'_, T, F>,
    ) -> Result<()> {
        let Activations { x, scale, norm } = self.activations;
        let mut tokens = Quantized::<F>::new_in(self.own, x.rows(), x.cols())?;
        match norm {
            Some(norm) => {
                norm.launch(x, scale, Output::Quantized(tokens.destination()), self.stream)
            }
            None => adjust(quantizer.quantize(x, &mut tokens)).launch(self.stream),
        }?;
        (self.multiply)(erase(tokens.view()))
    }
}
