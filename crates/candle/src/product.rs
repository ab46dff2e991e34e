//! A product of tensors, with all that is fused into it.

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use cutlass_rs::config::Order;
use cutlass_rs::cudarc::driver::{CudaSlice, CudaView};
use cutlass_rs::{Activation, ColMajor, Inputs, Layout, MatMut, MatRef, Plain, RowMajor};

use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, Ending};
use crate::memory;
use crate::walk::{A, B, RESIDUAL, Walk};

/// The product of `[.., M, K]` and `[.., K, N]`, as `Tensor::broadcast_matmul` gives it.
///
/// On a CUDA device the tensors are read where they are, however they were narrowed, transposed or
/// broadcast. On any other, candle multiplies them.
///
/// # Errors
/// If the tensors differ in device or type, are not floats, or do not make a product.
/// Also if neither of a matrix's dimensions is contiguous, or if a kernel cannot be had.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    check_alike(a, b, "matmul")?;
    match (a.device(), a.dtype()) {
        (Device::Cuda(_), _) => {
            multiply::<Plain>(a, b, &Fused::new(None, Activation::Identity), None)
        }
        // candle has no such product.
        (Device::Cpu, DType::BF16) => {
            matmul(&a.to_dtype(DType::F32)?, &b.to_dtype(DType::F32)?)?.to_dtype(DType::BF16)
        }
        _ => a.broadcast_matmul(b),
    }
}

/// What a layer applies to its sums.
#[derive(Clone, Debug)]
pub(crate) struct Fused {
    pub bias: Option<Tensor>,
    pub activation: Activation,
    /// The result's columns, if the layer is gated. Its weight may have padding, and so does not say.
    pub width: Option<usize>,
}

impl Fused {
    pub fn new(bias: Option<Tensor>, activation: Activation) -> Self {
        Self { bias, activation, width: None }
    }
}

pub(crate) fn multiply<E: Ending>(
    a: &Tensor,
    b: &Tensor,
    fused: &Fused,
    residual: Option<&Tensor>,
) -> Result<Tensor> {
    check_alike(a, b, "matmul")?;
    let product = Product::new(a, b.layout(), fused, residual)?;
    let tensors = [a, b];
    with_scalar!(a, "matmul", T => match product.walk.storage.map(|(order, _)| order) {
        [Order::RowMajor, Order::ColMajor] => product.of_tensors::<T, RowMajor, ColMajor, E>(tensors),
        [Order::RowMajor, Order::RowMajor] => product.of_tensors::<T, RowMajor, RowMajor, E>(tensors),
        [Order::ColMajor, Order::ColMajor] => product.of_tensors::<T, ColMajor, ColMajor, E>(tensors),
        [Order::ColMajor, Order::RowMajor] => product.of_tensors::<T, ColMajor, RowMajor, E>(tensors),
    })
}

pub(crate) fn check_alike(a: &Tensor, b: &Tensor, op: &'static str) -> Result<()> {
    check_device(a.device(), b.device(), op)?;
    if a.dtype() != b.dtype() {
        return Err(Error::DTypeMismatchBinaryOp { lhs: a.dtype(), rhs: b.dtype(), op }.bt());
    }
    Ok(())
}

pub(crate) fn check_device(a: &Device, b: &Device, op: &'static str) -> Result<()> {
    if !a.same_device(b) {
        return Err(Error::DeviceMismatchBinaryOp { lhs: a.location(), rhs: b.location(), op }.bt());
    }
    Ok(())
}

/// The tensor, copied only if its rows are not contiguous. Epilogues and quantizers read along rows.
pub(crate) fn by_rows(tensor: &Tensor) -> Result<Tensor> {
    memory::keep(tensor);
    if tensor.stride().last() == Some(&1) { Ok(tensor.clone()) } else { tensor.contiguous() }
}

/// A checked call, apart from the elements of its two factors.
pub(crate) struct Product {
    pub walk: Walk,
    device: Device,
    fused: Fused,
    residual: Option<Tensor>,
}

impl Product {
    pub fn new(
        a: &Tensor,
        b: &candle_core::Layout,
        fused: &Fused,
        residual: Option<&Tensor>,
    ) -> Result<Self> {
        fused.bias.iter().chain(residual).try_for_each(|addend| check_alike(a, addend, "add"))?;
        let (bias, residual) =
            (fused.bias.as_ref().map(by_rows).transpose()?, residual.map(by_rows).transpose()?);
        let walk = Walk::new(a.layout(), b, residual.as_ref().map(Tensor::layout), fused.width)?;
        if let Some(bias) = bias
            .as_ref()
            .filter(|bias| bias.elem_count() != walk.n || bias.dims().last() != Some(&walk.n))
        {
            bail!("the bias has shape {:?}, and the weight has {} rows", bias.shape(), walk.n);
        }
        Ok(Self { walk, device: a.device().clone(), fused: Fused { bias, ..*fused }, residual })
    }

    fn of_tensors<T: Scalar, LA: Layout, LB: Layout, E: Ending>(
        &self,
        tensors: [&Tensor; 2],
    ) -> Result<Tensor> {
        let Walk { rows, n, k, storage: [(_, a_ld), (_, b_ld)], .. } = self.walk;
        let [a, b] = tensors.map(|tensor| memory::input(tensor).storage);
        self.run::<T, T, LA, LB, E>(|starts, launch| {
            let (a, b) = (cuda::view(&a, starts[A])?, cuda::view(&b, starts[B])?);
            launch(self.matrix(&a, A, [rows.size, k], a_ld)?, self.matrix(&b, B, [k, n], b_ld)?)
        })
    }

    /// For each launch, `with_factors` is told where the operands start, and hands the factors on.
    /// It may hand B on in pieces, from left to right, but must hand on all of it.
    pub fn run<I: Inputs, T: Scalar, LA: Layout, LB: Layout, E: Ending>(
        &self,
        with_factors: impl FnMut([usize; 3], &mut Launch<'_, I, LA, LB>) -> Result<()>,
    ) -> Result<Tensor> {
        memory::output(&self.walk.shape, &self.device, |result| {
            self.write::<I, T, LA, LB, E>(result, with_factors)
        })
    }

    fn write<I: Inputs, T: Scalar, LA: Layout, LB: Layout, E: Ending>(
        &self,
        result: &mut CudaSlice<T>,
        mut with_factors: impl FnMut([usize; 3], &mut Launch<'_, I, LA, LB>) -> Result<()>,
    ) -> Result<()> {
        let (Self { walk, fused, .. }, stream) = (self, cuda::stream(&self.device)?);
        let len = walk.shape.elem_count();
        if len == 0 {
            return Ok(());
        }
        let gemm = kernels::gemm::<I, T, LA, LB, E>(stream.context())?;
        let [bias, residual] =
            [&fused.bias, &self.residual].map(|tensor| tensor.as_ref().map(memory::input));
        let bias = bias
            .as_ref()
            .map(|bias| cuda::view::<T>(&bias.storage, bias.layout.start_offset()))
            .transpose()?;

        let each = len / walk.launches().len();
        let (rows, matrices) = (walk.rows.size, walk.batch.size);
        let columns = each / (rows * matrices);
        for (index, starts) in walk.launches().enumerate() {
            let residual = residual
                .as_ref()
                .map(|residual| cuda::view(&residual.storage, starts[RESIDUAL]))
                .transpose()?;
            let mut part = result.slice_mut(index * each..);
            let mut first = 0;
            with_factors(starts, &mut |a, b| {
                let channels = first..first + b.cols();
                // A gated result is narrower than its B.
                let window = first..channels.end.min(columns);
                first = channels.end;
                let bias = bias.as_ref().map(|bias| bias.slice(channels));
                let d = MatMut::row_major(&mut part, rows, columns)
                    .and_then(|d| d.batched(matrices, rows * columns))
                    .and_then(|d| d.submatrix(0..rows, window.clone()));
                let mut call = gemm.matmul(a, b, d.in_candle()?).activation(fused.activation);
                if let Some(bias) = &bias {
                    call = call.bias(bias);
                }
                if let Some(residual) = &residual {
                    let ld = if rows > 1 { walk.rows.strides[RESIDUAL] } else { columns };
                    let whole = self.matrix(residual, RESIDUAL, [rows, columns], ld)?;
                    call = E::add(call, whole.submatrix(0..rows, window).in_candle()?);
                }
                call.launch(&stream).in_candle()
            })?;
        }
        Ok(())
    }

    fn matrix<'a, T: Scalar, L: Layout>(
        &self,
        view: &'a CudaView<'_, T>,
        operand: usize,
        [rows, cols]: [usize; 2],
        ld: usize,
    ) -> Result<MatRef<'a, T, L>> {
        let matrix = MatRef::strided(view, rows, cols, ld);
        match self.walk.batch.strides[operand] {
            // One matrix serves the whole batch.
            0 => matrix,
            stride => matrix.and_then(|matrix| matrix.batched(self.walk.batch.size, stride)),
        }
        .in_candle()
    }
}

type Launch<'a, I, LA, LB> = dyn FnMut(MatRef<'_, <I as Inputs>::A, LA>, MatRef<'_, <I as Inputs>::B, LB>) -> Result<()>
    + 'a;
