//! Quantizing on the GPU.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::{Pass, QuantizerSpec, Target};

use super::layout::BLOCK;
use super::quantized::check_tensor_scale;
use super::{Destination, Format, Quantized, Scaled, Scheme, TensorScaled};
use crate::runtime::abi::QuantizerArguments;
use crate::runtime::{Bundle, Placed, Queue, ship};
use crate::{BufferMut, Builder, EightBit, Float, MatRef, Operand, Result};

/// Turns matrices of `X` into the format `F`. It runs on any supported GPU.
///
/// Each scale brings the largest of its numbers to the format's largest value, or for MX formats is
/// the least power of two with which none overflows. Values round to nearest. Zeros stay zeros, and an
/// infinity or a NaN makes a scale that is measured from it NaN, so that it shows in the product.
pub struct Quantizer<X, F> {
    kernels: Arc<Bundle<QuantizerSpec>>,
    types: PhantomData<fn(X) -> F>,
}

// Any one instantiation would do: it is what lets `Quantizer::builder` be named without parameters.
impl Quantizer<(), ()> {
    /// Starts a `Quantizer` from `X` to `F`.
    pub fn builder<X: Float, F: Format>() -> Builder<Quantizer<X, F>> {
        Builder::new()
    }
}

impl<X: Float, F: Format> Builder<Quantizer<X, F>> {
    /// Finds or compiles the kernels, and loads them. Compiling them takes some seconds.
    ///
    /// # Errors
    /// If the device is not supported, or the kernels cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Quantizer<X, F>> {
        let kernels = Bundle::load(&Self::specs(), &self.options, context)?;
        Ok(Quantizer { kernels: Arc::new(kernels), types: PhantomData })
    }

    /// Compiles the kernels into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If the toolchain cannot be had, or the folder cannot be written.
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        ship(&Self::specs(), target, folder.as_ref())
    }

    fn specs() -> Vec<QuantizerSpec> {
        let passes: &[Pass] = match F::SCHEME {
            Scheme::Rows => &[Pass::Rows, Pass::Largest, Pass::Tensor],
            Scheme::Groups => &[Pass::Groups],
            Scheme::Blocks => &[Pass::Blocks],
            Scheme::Nvfp4 => &[Pass::Largest, Pass::Nvfp4],
            Scheme::Mx => &[Pass::Mx],
        };
        let spec = |&pass| QuantizerSpec { input: X::DATA_TYPE, value: F::DATA_TYPE, pass };
        passes.iter().map(spec).collect()
    }
}

impl<X: Float, F: Format> Quantizer<X, F> {
    /// Describes quantizing `input` into `output`, which then has `input`'s number of rows.
    ///
    /// For [`Blockwise`](super::Blockwise), `input` can be a batch of experts. They are stacked, each with
    /// blocks of its own, and each takes its rows rounded up to 128 of `output`'s capacity.
    ///
    /// In [lent memory](Quantized::new_in), NVFP4 whose columns are not a multiple of 64, and MX whose
    /// columns are not a multiple of 128, are cleared first, because products read their padding.
    pub fn quantize<'a>(
        &'a self,
        input: MatRef<'a, X>,
        output: &'a mut Quantized<F, impl BufferMut<u8>>,
    ) -> Quantize<'a, X, F> {
        let output = output.destination();
        Quantize { kernels: &self.kernels, input, output, scale: None, format: PhantomData }
    }
}

/// A quantization that is ready to [`launch`](Self::launch). [`Quantizer::quantize`] makes it.
#[must_use = "nothing happens until `launch`"]
#[derive(Debug)]
pub struct Quantize<'a, X, F: Format> {
    kernels: &'a Bundle<QuantizerSpec>,
    input: MatRef<'a, X>,
    output: Destination<'a>,
    scale: Option<f32>,
    format: PhantomData<fn() -> F>,
}

impl<X, T: EightBit> Quantize<'_, X, Scaled<T>> {
    /// Finds one scale for the whole tensor, instead of one for each row. That reads the input twice.
    pub fn per_tensor(mut self) -> Self {
        self.output.is_per_tensor = true;
        self
    }
}

impl<X, F: TensorScaled> Quantize<'_, X, F> {
    /// Uses this scale for the whole tensor, as calibration found it, and so reads the input once.
    /// Numbers that are too large for it saturate.
    pub fn tensor_scale(mut self, scale: f32) -> Self {
        (self.output.is_per_tensor, self.scale) = (true, Some(scale));
        self
    }
}

impl<X: Float, F: Format> Quantize<'_, X, F> {
    /// Checks the call and enqueues it. Like [`Matmul::launch`](crate::Matmul::launch), it does not
    /// compile, allocate or synchronize, and can be captured in a CUDA graph.
    ///
    /// # Errors
    /// If the input does not fit the output or is a batch of another format, or a fixed scale is not finite or is too
    /// small to divide by. The output is then untouched.
    pub fn launch(self, stream: &CudaStream) -> Result<()> {
        self.scale.map_or(Ok(()), |scale| check_tensor_scale(F::SCHEME, scale))?;
        self.kernels.device.submit(stream, |queue| self.enqueue(queue))
    }

    fn enqueue(self, queue: Queue<'_>) -> Result<()> {
        let passes = self.passes();
        let Self { kernels, input, output, scale, .. } = self;
        let (address, _guard) = queue.read(Operand::Input, input.buffer)?;
        let placed = Placed::new(Operand::Input, address, input.geometry, X::DATA_TYPE);
        placed.check_alignment(size_of::<X>() as u32, false)?;
        output.fill(queue, &placed, [], |mut arguments| {
            arguments.fixed_scale = scale.unwrap_or_default();
            for matrix in 0..input.batch() {
                if matrix > 0 {
                    // Only blockwise values come in batches: a byte each, with `f32` scales.
                    let QuantizerArguments { input: from, values, blocks, .. } = &mut arguments;
                    let scales = input.rows().div_ceil(BLOCK) * blocks.row_stride as usize;
                    from.address += (input.geometry.batch_stride * size_of::<X>()) as u64;
                    values.address += input.rows() as u64 * values.ld as u64;
                    blocks.address += (scales * size_of::<f32>()) as u64;
                }
                // SAFETY: the queue is from these kernels' device. The input lies within its buffer,
                // and the output has room for it.
                unsafe { kernels.launch(|spec| passes.contains(&spec.pass), &arguments, queue) }?;
            }
            Ok(())
        })
    }

    fn passes(&self) -> &'static [Pass] {
        match (F::SCHEME, self.scale) {
            (Scheme::Rows, None) if self.output.is_per_tensor => &[Pass::Largest, Pass::Tensor],
            (Scheme::Rows, None) => &[Pass::Rows],
            (Scheme::Rows, Some(_)) => &[Pass::Tensor],
            (Scheme::Nvfp4, None) => &[Pass::Largest, Pass::Nvfp4],
            (Scheme::Nvfp4, Some(_)) => &[Pass::Nvfp4],
            (Scheme::Groups, _) => &[Pass::Groups],
            (Scheme::Blocks, _) => &[Pass::Blocks],
            (Scheme::Mx, _) => &[Pass::Mx],
        }
    }
}

impl<X, F> Clone for Quantizer<X, F> {
    fn clone(&self) -> Self {
        Self { kernels: self.kernels.clone(), types: PhantomData }
    }
}

impl<X, F> fmt::Debug for Quantizer<X, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Quantizer").field(&self.kernels).finish()
    }
}
