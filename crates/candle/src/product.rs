//! A product of tensors, with all that is fused into it.

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use cutlass_rs::config::Order;
use cutlass_rs::cudarc::driver::{CudaSlice, CudaView};
use cutlass_rs::{Activation, ColMajor, Layout, MatMut, MatRef, Plain, RowMajor};

use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, Dense, LayerEpilogue};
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

/// A layer's epilogue: what it applies to its accumulators.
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

pub(crate) fn multiply<E: LayerEpilogue>(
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

    fn of_tensors<T: Scalar, LA: Layout, LB: Layout, E: LayerEpilogue>(
        &self,
        tensors: [&Tensor; 2],
    ) -> Result<Tensor> {
        memory::output(&self.walk.shape, &self.device, |result| {
            self.write::<T, LA, LB, E>(tensors, result)
        })
    }

    fn write<T: Scalar, LA: Layout, LB: Layout, E: LayerEpilogue>(
        &self,
        tensors: [&Tensor; 2],
        result: &mut CudaSlice<T>,
    ) -> Result<()> {
        let (Self { walk, fused, .. }, stream) = (self, cuda::stream(&self.device)?);
        let len = walk.shape.elem_count();
        if len == 0 {
            return Ok(());
        }
        let gemm = kernels::get(stream.context(), &Dense::<T, LA, LB, E>::RECIPE, None)?;
        let [a, b] = tensors.map(|tensor| memory::input(tensor).storage);
        let [bias, residual] =
            [&fused.bias, &self.residual].map(|tensor| tensor.as_ref().map(memory::input));
        let bias = bias.as_ref().map(|bias| bias.view::<T>()).transpose()?;

        let Walk { n, k, storage: [(_, a_ld), (_, b_ld)], .. } = *walk;
        let each = len / walk.launches().len();
        let (rows, matrices) = (walk.rows.size, walk.batch.size);
        let columns = each / (rows * matrices);
        for (index, starts) in walk.launches().enumerate() {
            let residual = residual
                .as_ref()
                .map(|residual| cuda::view(&residual.storage, starts[RESIDUAL]))
                .transpose()?;
            let (a, b) = (cuda::view(&a, starts[A])?, cuda::view(&b, starts[B])?);
            let (a, b) = (self.matrix(&a, A, [rows, k], a_ld)?, self.matrix(&b, B, [k, n], b_ld)?);
            let mut part = result.slice_mut(index * each..);
            let d = MatMut::row_major(&mut part, rows, columns)
                .and_then(|d| d.batched(matrices, rows * columns));
            let mut call = gemm.matmul(a, b, d.in_candle()?).activation(fused.activation);
            if let Some(bias) = &bias {
                call = call.bias(bias);
            }
            if let Some(residual) = &residual {
                let ld = if rows > 1 { walk.rows.strides[RESIDUAL] } else { columns };
                call = E::add(call, self.matrix(residual, RESIDUAL, [rows, columns], ld)?);
            }
            call.launch(&stream).in_candle()?;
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
