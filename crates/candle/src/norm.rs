//! The stand-in for `candle_nn::RmsNorm`.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use candle_core::{DType, Error, Module, Result, Tensor};
use candle_nn::VarBuilder;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{MatMut, MatRef, SixteenBit};

use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, BuildOptions, Need, Recipe};
use crate::matrix::ALIGNMENT;
use crate::memory;
use crate::product::check_alike;
use crate::rows::with_rows;

/// The longest row that the kernel takes.
const MAX_COLUMNS: usize = 16_384;

/// `x / √(mean(x²) + eps) · weight` along the last dimension. It stands in for [`candle_nn::RmsNorm`] in inference.
///
/// On CUDA it has a kernel for bf16 and f16, and rows of a multiple of 8 elements up to 16,384. Otherwise it
/// uses candle's.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    weight: Tensor,
    eps: f64,
    /// `None` if no kernel takes it.
    need: Option<Need>,
}

impl RmsNorm {
    /// `weight` has an element for each of a row's. It is shared, and not copied.
    pub fn new(weight: Tensor, eps: f64) -> Self {
        let (device, size) = (weight.device(), weight.elem_count());
        let lies_well = weight.is_contiguous()
            && (size | weight.layout().start_offset()).is_multiple_of(ALIGNMENT);
        let need = match weight.dtype() {
            _ if !(device.is_cuda() && lies_well && size <= MAX_COLUMNS) => None,
            DType::BF16 => Some(kernels::need(device, &Norm::<bf16>(PhantomData), None)),
            DType::F16 => Some(kernels::need(device, &Norm::<f16>(PhantomData), None)),
            _ => None,
        };
        Self { weight, eps, need }
    }

    /// The weight.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// What is added to the mean of the squares.
    pub fn eps(&self) -> f64 {
        self.eps
    }

    /// The norm of `x + residual`, and that sum, in one launch.
    ///
    /// # Errors
    /// If the tensors differ in shape, or differ from the weight in type, device or width.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<(Tensor, Tensor)> {
        self.check(x, Some(residual))?;
        if self.need.is_none() {
            [x, residual].into_iter().for_each(memory::keep);
            let sum = (x + residual)?;
            return Ok((self.forward(&sum)?, sum));
        }
        with_scalar!(x, "rms-norm", T in [BF16 bf16, F16 f16] => {
            let mut normalized = None;
            let sum = memory::output::<T>(x.shape(), x.device(), |sum| with_rows(residual, ALIGNMENT, |residual| {
                let sum = MatMut::row_major(sum, residual.rows(), residual.cols()).in_candle()?;
                self.launch(x, Some((residual, sum))).map(|result| normalized = Some(result))
            }))?;
            Ok((normalized.expect("the launch gave it"), sum))
        })
    }

    /// Whether it has a kernel, which a layer's quantizer can be fused with.
    pub(crate) fn has_kernel(&self) -> bool {
        self.need.is_some()
    }

    pub(crate) fn check(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<()> {
        if let Some(residual) = residual {
            check_alike(x, residual, "add")?;
            check_shapes(x, residual, x.dims() == residual.dims(), "add")?;
        }
        check_alike(x, &self.weight, "rms-norm")?;
        check_shapes(x, &self.weight, x.dims().last() == Some(&self.weight.dims1()?), "rms-norm")
    }

    fn launch<T: Scalar + SixteenBit>(
        &self,
        x: &Tensor,
        residual_and_sum: Option<(MatRef<'_, T>, MatMut<'_, T>)>,
    ) -> Result<Tensor> {
        let (stream, weight) = (cuda::stream(x.device())?, memory::input(&self.weight));
        let norm = kernels::get(stream.context(), &Norm::<T>(PhantomData), None)?;
        let weight = weight.view::<T>()?;
        memory::output(x.shape(), x.device(), |output| {
            with_rows(x, ALIGNMENT, |x| {
                let output = MatMut::row_major(output, x.rows(), x.cols()).in_candle()?;
                let mut call = norm.normalize(x, &weight, self.eps as f32, output);
                if let Some((residual, sum)) = residual_and_sum {
                    call = call.residual(residual, sum);
                }
                call.launch(&stream).in_candle()
            })
        })
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.check(x, None)?;
        if self.need.is_some() {
            return with_scalar!(x, "rms-norm", T in [BF16 bf16, F16 f16] => self.launch::<T>(x, None));
        }
        [x, &self.weight].into_iter().for_each(memory::keep);
        candle_nn::ops::rms_norm(&x.contiguous()?, &self.weight.contiguous()?, self.eps as f32)
    }
}

impl From<candle_nn::RmsNorm> for RmsNorm {
    fn from(norm: candle_nn::RmsNorm) -> Self {
        Self::new(norm.weight().clone(), norm.eps())
    }
}

/// Loads `weight`, as [`candle_nn::rms_norm`] does.
///
/// # Errors
/// If it is missing or has another shape.
pub fn rms_norm(size: usize, eps: f64, vb: VarBuilder) -> Result<RmsNorm> {
    candle_nn::rms_norm(size, eps, vb).map(RmsNorm::from)
}

fn check_shapes(lhs: &Tensor, rhs: &Tensor, agree: bool, op: &'static str) -> Result<()> {
    let mismatch =
        || Error::ShapeMismatchBinaryOp { lhs: lhs.shape().clone(), rhs: rhs.shape().clone(), op };
    if agree { Ok(()) } else { Err(mismatch().bt()) }
}

#[derive(Clone, PartialEq)]
struct Norm<T>(PhantomData<T>);

impl<T: SixteenBit> Recipe for Norm<T> {
    type Kernels = cutlass_rs::RmsNorm<T>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        _: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels> {
        cutlass_rs::RmsNorm::builder().build(context)
    }
}

impl<T: SixteenBit> fmt::Display for Norm<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rms_norm_{}", T::DATA_TYPE)
    }
}
