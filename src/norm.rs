//! RMSNorm, fused with the residual before it and the quantizer after it.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::{DataType, NormSpec, Pass, Scheme, Target};

use crate::matrix::{Geometry, Readable};
use crate::quant::{Destination, Format, Nvfp4, Quantized, check_tensor_scale};
use crate::runtime::abi::layer::NormArguments;
use crate::runtime::checks::{self, MAX_EXTENT, TMA_ALIGNMENT};
use crate::runtime::{Bundle, Held, Placed, ship};
use crate::{Buffer, BufferMut, Builder, MatMut, MatRef, Operand, Result, SixteenBit};

/// `x / √(mean(x²) + epsilon) · weight` for each row, in one launch. It can first add a residual, and
/// can store its result in the quantized format `F` for the next product. Fusing changes no bits.
///
/// Rows are aligned multiples of 16 bytes, with up to 16,384 columns. It runs on any supported GPU.
///
/// ```no_run
/// # use cutlass_rs::{MatMut, MatRef, RmsNorm, half::bf16, quant::{Groupwise, Quantized}};
/// # use cutlass_rs::cudarc::driver::{CudaSlice, CudaStream};
/// # fn layer(stream: &std::sync::Arc<CudaStream>, x: MatRef<bf16>, hidden: MatMut<bf16>,
/// #          weight: &CudaSlice<bf16>) -> cutlass_rs::Result<()> {
/// let norm = RmsNorm::builder::<bf16>().quantizing::<Groupwise>().build(stream.context())?;
/// let mut tokens = Quantized::zeros(stream, x.rows(), x.cols())?;
///
/// // hidden += x, and tokens = quantize(norm(hidden)).
/// norm.quantize(x, weight, 1e-5, &mut tokens).accumulate(hidden).launch(stream)
/// # }
/// ```
pub struct RmsNorm<T, F = ()> {
    kernels: Arc<Bundle<NormSpec>>,
    pub(crate) quantized: Option<(DataType, Pass)>,
    types: PhantomData<fn(T) -> F>,
}

// Any one instantiation would do: it is what lets `RmsNorm::builder` be named without parameters.
impl RmsNorm<()> {
    /// Starts an `RmsNorm` that reads and writes `T`.
    pub fn builder<T: SixteenBit>() -> Builder<RmsNorm<T>> {
        Builder::new()
    }
}

impl<T: SixteenBit> Builder<RmsNorm<T>> {
    /// Makes it write `F`, with the scales that a [`Quantizer`](crate::quant::Quantizer) would find for each
    /// row or group. `Blockwise` is a format of weights, and does not compile.
    pub fn quantizing<F: Format>(self) -> Builder<RmsNorm<T, F>> {
        let pass = const {
            match F::SCHEME {
                Scheme::Rows => Pass::Rows,
                Scheme::Groups => Pass::Groups,
                Scheme::Nvfp4 => Pass::Nvfp4,
                Scheme::Mx => Pass::Mx,
                Scheme::Blocks => panic!("blockwise weights take Groupwise activations"),
            }
        };
        let mut builder = self.retype();
        builder.options.quantized = Some((F::DATA_TYPE, pass));
        builder
    }
}

impl<T: SixteenBit, F> Builder<RmsNorm<T, F>> {
    /// Finds or compiles the kernels, and loads them. Compiling them takes some seconds.
    ///
    /// # Errors
    /// If the device is not supported, or the kernels cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<RmsNorm<T, F>> {
        let specs = specs(T::DATA_TYPE, self.options.quantized);
        let kernels = Arc::new(Bundle::load(&specs, &self.options, context)?);
        Ok(RmsNorm { kernels, quantized: self.options.quantized, types: PhantomData })
    }

    /// Compiles the kernels into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If the toolchain cannot be had, or the folder cannot be written.
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        ship(&specs(T::DATA_TYPE, self.options.quantized), target, folder.as_ref())
    }
}

fn specs(element: DataType, quantized: Option<(DataType, Pass)>) -> [NormSpec; 2] {
    NormSpec::COLUMNS.map(|columns| NormSpec { element, columns, quantized })
}

impl<T: SixteenBit> RmsNorm<T> {
    /// Describes normalizing `input` into `output`. `weight` has an element for each column.
    pub fn normalize<'a, 'o: 'a>(
        &'a self,
        input: MatRef<'a, T>,
        weight: &'a impl Buffer<T>,
        epsilon: f32,
        output: MatMut<'o, T>,
    ) -> Normalize<'a, T> {
        Normalize::new(self, input, (weight, epsilon), Output::Plain(output.shorten()))
    }
}

impl<T: SixteenBit, F: Format> RmsNorm<T, F> {
    /// Describes normalizing `input` into `output`, which then has `input`'s number of rows.
    pub fn quantize<'a>(
        &'a self,
        input: MatRef<'a, T>,
        weight: &'a impl Buffer<T>,
        epsilon: f32,
        output: &'a mut Quantized<F, impl BufferMut<u8>>,
    ) -> Normalize<'a, T, F> {
        let output = Output::Quantized(output.destination());
        Normalize::new(self, input, (weight, epsilon), output)
    }
}

/// A norm that is ready to [`launch`](Self::launch). An [`RmsNorm`] makes it.
#[must_use = "nothing happens until `launch`"]
pub struct Normalize<'a, T, F = ()> {
    kernels: &'a Bundle<NormSpec>,
    input: MatRef<'a, T>,
    weight: &'a dyn Readable,
    epsilon: f32,
    /// The sum, and what is added if that is not the sum itself.
    residual: Option<(MatMut<'a, T>, Option<MatRef<'a, T>>)>,
    output: Output<'a, T>,
    pub(crate) tensor_scale: f32,
    format: PhantomData<fn() -> F>,
}

pub(crate) enum Output<'a, T> {
    Plain(MatMut<'a, T>),
    Quantized(Destination<'a>),
}

impl<T> Normalize<'_, T, Nvfp4> {
    /// Sets the scale of the whole tensor, as calibration found it. It is 1 by default. Numbers that are
    /// too large for it saturate.
    pub fn tensor_scale(self, tensor_scale: f32) -> Self {
        Self { tensor_scale, ..self }
    }
}

impl<'a, T: SixteenBit, F> Normalize<'a, T, F> {
    /// `output` is of the format that `norm` writes.
    pub(crate) fn new<G>(
        norm: &'a RmsNorm<T, G>,
        input: MatRef<'a, T>,
        (weight, epsilon): (&'a dyn Readable, f32),
        output: Output<'a, T>,
    ) -> Self {
        let (residual, tensor_scale, format) = (None, 1.0, PhantomData);
        Self {
            kernels: &norm.kernels,
            input,
            weight,
            epsilon,
            residual,
            output,
            tensor_scale,
            format,
        }
    }

    /// Stores `input + residual` in `sum`, and normalizes that.
    pub fn residual<'s: 'a>(self, residual: MatRef<'a, T>, sum: MatMut<'s, T>) -> Self {
        Self { residual: Some((sum.shorten(), Some(residual))), ..self }
    }

    /// Adds the input to `sum` in place, and normalizes that.
    pub fn accumulate<'s: 'a>(self, sum: MatMut<'s, T>) -> Self {
        Self { residual: Some((sum.shorten(), None)), ..self }
    }

    /// Checks the call and enqueues it. Like [`Matmul::launch`](crate::Matmul::launch), it does not
    /// compile, allocate or synchronize, and can be captured in a CUDA graph.
    ///
    /// # Errors
    /// If the shapes do not agree, the rows are too long or misaligned, or the epsilon or a scale is out of
    /// its range. Nothing is then enqueued.
    pub fn launch(self, stream: &CudaStream) -> Result<()> {
        let Self { kernels, input, weight, epsilon, residual, output, tensor_scale, .. } = self;
        let (rows, columns) = (input.rows(), input.cols());
        let [shorter, longest] = NormSpec::COLUMNS;
        checks::at_most(Operand::Input, "rows", rows as u128, MAX_EXTENT)?;
        checks::at_most(Operand::Input, "columns", columns as u128, longest.into())?;
        checks::norm(weight.elements(), columns, epsilon)?;
        check_tensor_scale(Scheme::Nvfp4, tensor_scale)?;
        let fitting = if columns <= shorter as usize { shorter } else { longest };
        let alike = |operand, other: MatRef<'_, T>| {
            checks::exactly(operand, "rows", other.rows(), rows)?;
            checks::exactly(operand, "columns", other.cols(), columns)
        };
        let (rows, columns) = (rows as i32, columns as i32);
        let mut arguments = NormArguments { rows, columns, epsilon, ..Default::default() };

        kernels.device.submit(stream, |queue| {
            let mut held = Held::new(queue);
            arguments.input = held.read_rows(Operand::Input, input)?;
            arguments.weight = held.read_list::<T>(Operand::NormWeight, Some(weight))?;
            checks::aligned_address(Operand::NormWeight, arguments.weight, TMA_ALIGNMENT)?;
            if let Some((sum, residual)) = residual {
                alike(Operand::Sum, sum.as_ref())?;
                arguments.sum = held.write_rows(Operand::Sum, sum.shorten())?;
                arguments.residual = arguments.sum;
                if let Some(residual) = residual {
                    alike(Operand::Residual, residual)?;
                    arguments.residual = held.read_rows(Operand::Residual, residual)?;
                }
            }
            let runs = |spec: &NormSpec| spec.columns == fitting && rows > 0 && columns > 0;
            // SAFETY: `held` has matrices of this shape, and a destination fills only what has room.
            let launch =
                |arguments: NormArguments| unsafe { kernels.launch(runs, &arguments, queue) };
            match output {
                Output::Plain(output) => {
                    alike(Operand::Output, output.as_ref())?;
                    let output = held.write_rows(Operand::Output, output.shorten())?;
                    launch(NormArguments { output, ..arguments })
                }
                Output::Quantized(output) => {
                    let geometry = Geometry { offset: 0, ..input.geometry };
                    let input = Placed::new(
                        Operand::Input,
                        arguments.input.address,
                        geometry,
                        T::DATA_TYPE,
                    );
                    output.fill(queue, &input, held.spans(), |mut quantizer| {
                        quantizer.fixed_scale = tensor_scale;
                        launch(NormArguments { quantizer, ..arguments })
                    })
                }
            }
        })
    }
}

impl<T, F> Clone for RmsNorm<T, F> {
    fn clone(&self) -> Self {
        Self { kernels: self.kernels.clone(), ..*self }
    }
}

impl<T, F> fmt::Debug for RmsNorm<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RmsNorm").field(&self.kernels).finish()
    }
}

impl<T, F> fmt::Debug for Normalize<'_, T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Normalize").field("input", &self.input).finish_non_exhaustive()
    }
}
