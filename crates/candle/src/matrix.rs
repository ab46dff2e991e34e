//! A weight on the device, in any format.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use candle_core::quantized::QMatMul;
use candle_core::{DType, Result, Tensor, bail};
use cutlass_rs::MatRef;
use cutlass_rs::SixteenBit;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::linear::{Format, Weight, WeightRef};
use cutlass_rs::quant::{Quantized, Quantizer, Scaled};
use cutlass_rs::weights::{Layer, Rounding};

use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, BuildOptions, Packing, Recipe};
use crate::memory;

/// 16-bit elements that make the alignment of the fastest kernels.
pub const ALIGNMENT: usize = 8;

/// What a dense layer is rounded to, with no calibration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantize {
    /// E4M3, with a scale for each output channel. Each call quantizes its input too. It needs Ada or later.
    Fp8,
    /// Symmetric int4 in groups of 128. Inputs keep their 16 bits.
    Int4,
    /// Any other integers.
    Integers(Rounding),
}

/// Its clones share the memory.
#[derive(Clone, Debug)]
pub enum Matrix {
    Dense(Tensor),
    /// It is never dense, and so serves either type of activations.
    Quantized(Arc<Weight<bf16>>),
    /// With its rows and columns.
    Ggml(QMatMul, [usize; 2]),
}

impl Matrix {
    /// Its rows, of all its experts, and its columns.
    pub fn extents(&self) -> [usize; 2] {
        match self {
            Self::Dense(weight) => *weight.dims().last_chunk().unwrap_or(&[0; 2]),
            Self::Quantized(weight) => [weight.rows(), weight.cols()],
            Self::Ggml(_, extents) => *extents,
        }
    }

    /// `None` unless a [`cutlass_rs::linear::Linear`] can take it as it lies.
    pub fn format(&self) -> Option<Format> {
        match self {
            Self::Dense(weight) => {
                let is_plain = weight.device().is_cuda()
                    && matches!(weight.dtype(), DType::BF16 | DType::F16)
                    && weight.rank() == 2
                    && weight.elem_count() > 0
                    && weight.is_contiguous()
                    && weight.layout().start_offset().is_multiple_of(ALIGNMENT);
                is_plain.then_some(Format::Dense)
            }
            Self::Quantized(weight) => Some(weight.format()),
            Self::Ggml(..) => None,
        }
    }

    /// Lends one that has a [`format`](Self::format) to a launch, and has a graph keep it.
    pub fn lend<T: Scalar + SixteenBit, R>(
        &self,
        launch: impl FnOnce(WeightRef<'_>) -> Result<R>,
    ) -> Result<R> {
        match self {
            Self::Dense(weight) => {
                let (input, [rows, cols]) = (memory::input(weight), self.extents());
                launch(MatRef::row_major(&input.view::<T>()?, rows, cols).in_candle()?.into())
            }
            Self::Quantized(weight) => {
                memory::keep(weight);
                launch(weight.view())
            }
            Self::Ggml(..) => bail!("only candle's kernels take this GGUF type"),
        }
    }

    /// The `experts` share its rows equally. A plain layer is one.
    pub fn quantize(&self, how: Quantize, experts: usize, is_interleaved: bool) -> Result<Self> {
        let Self::Dense(weight) = self else { bail!("the layer is quantized already") };
        let weight = with_scalar!(weight, "quantize", T in [BF16 bf16, F16 f16] => {
            quantize::<T>(&weight.contiguous()?, how, experts, is_interleaved)
        })?;
        Ok(Self::Quantized(Arc::new(weight)))
    }
}

fn quantize<T: Scalar + SixteenBit>(
    weight: &Tensor,
    how: Quantize,
    experts: usize,
    is_interleaved: bool,
) -> Result<Weight<bf16>> {
    let (stream, (rows, cols)) = (cuda::stream(weight.device())?, weight.dims2()?);
    let (context, input) = (stream.context(), memory::input(weight));
    let view = input.view::<T>()?;
    let matrix = MatRef::row_major(&view, rows, cols).in_candle()?;
    let rounding = match how {
        Quantize::Fp8 => {
            cutlass_rs::target_of(context).and_then(|it| Format::Fp8.check(it)).in_candle()?;
            let quantizer = kernels::get(context, &ToFp8::<T>(PhantomData), None)?;
            let mut rounded = Quantized::zeros(&stream, rows, cols).in_candle()?;
            quantizer.quantize(matrix, &mut rounded).launch(&stream).in_candle()?;
            return Ok(rounded.into());
        }
        Quantize::Int4 => Rounding::INT4,
        Quantize::Integers(rounding) => rounding,
    };
    let each = rows / experts;
    let batch = matrix.submatrix(0..each, 0..cols).and_then(|it| it.batched(experts, each * cols));
    let layer = Layer::rounded(batch.in_candle()?, rounding);
    let layer = if is_interleaved { layer.assume_interleaved() } else { layer };
    Ok(kernels::get(context, &Packing, None)?.pack(&stream, layer).in_candle()?.into())
}

#[derive(Clone, PartialEq)]
struct ToFp8<T>(PhantomData<T>);

impl<T: SixteenBit> Recipe for ToFp8<T> {
    type Kernels = Quantizer<T, Scaled<F8E4M3>>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        _: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels> {
        Quantizer::builder().build(context)
    }
}

impl<T: SixteenBit> fmt::Display for ToFp8<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "quantizer_{}", T::DATA_TYPE)
    }
}
