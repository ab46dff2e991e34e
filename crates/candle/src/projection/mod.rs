//! The product of a tensor with a layer's weights, by the fastest way that they have.

mod launch;
mod normalized;
mod steps;

use std::marker::PhantomData;

use candle_core::{DType, Device, Result, Tensor};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Activation, ColMajor, Plain, RowMajor, SixteenBit};
pub use steps::add;

use crate::cuda::{self, Scalar, with_scalar};
use crate::kernels::{self, Dense, Extents, FeedingNorm, Layer, LayerEpilogue, Need};
use crate::matrix::{ALIGNMENT, Matrix};
use crate::product::{self, Fused, by_rows, check_alike, check_device};

/// A layer's weights, with its epilogue.
#[derive(Clone, Debug)]
pub struct Projection {
    /// At least one. Each one's rows follow the last one's, and take a launch of their own.
    pub pieces: Vec<Matrix>,
    pub device: Device,
    /// That of the activations which it expects.
    pub dtype: DType,
    pub fused: Fused,
}

impl Projection {
    pub fn dense(weight: Tensor, fused: Fused) -> Self {
        let (device, dtype) = (weight.device().clone(), weight.dtype());
        Self { pieces: vec![Matrix::Dense(weight)], device, dtype, fused }
    }

    /// The kernels that [`multiply`](Self::multiply) calls, once the device is prepared.
    pub fn needs<E: LayerEpilogue>(&self) -> Vec<Need> {
        match (&self.pieces[..], self.dtype) {
            _ if !self.device.is_cuda() => Vec::new(),
            (_, DType::BF16) if self.has_formats() => self.layer_needs::<bf16, E>(),
            (_, DType::F16) if self.has_formats() => self.layer_needs::<f16, E>(),
            // No kernel takes any other type, and a call says so.
            ([Matrix::Dense(weight)], _) => {
                Vec::from_iter(with_scalar!(weight, "matmul", T => Ok(dense_need::<T, E>(weight))))
            }
            ([_], _) => Vec::new(),
            (pieces, _) => pieces.iter().flat_map(|it| self.only(it).needs::<Plain>()).collect(),
        }
    }

    pub fn multiply<E: LayerEpilogue>(
        &self,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        check_device(x.device(), &self.device, "matmul")?;
        if let ([Matrix::Dense(weight)], true) = (&self.pieces[..], self.device.is_cuda()) {
            check_alike(x, weight, "matmul")?;
            let is_prepared = self.is_prepared()?;
            if !self.has_formats() || !(is_prepared || self.is_matrix(x, residual)) {
                let x = if is_prepared { by_rows(x)? } else { x.clone() };
                return product::multiply::<E>(&x, &weight.t()?, &self.fused, residual);
            }
        }
        if !self.has_formats() {
            return self.in_steps(x, residual);
        }
        with_scalar!(x, "quantized matmul", T in [BF16 bf16, F16 f16] => self.launch::<T, E>(x, residual))
    }

    /// Whether [`prepare`](crate::prepare) has been called on its device.
    pub fn is_prepared(&self) -> Result<bool> {
        Ok(self.device.is_cuda() && kernels::is_prepared(cuda::stream(&self.device)?.context()))
    }

    /// The rows and columns of all the pieces together.
    pub fn extents(&self) -> [usize; 2] {
        [self.pieces.iter().map(|piece| piece.extents()[0]).sum(), self.pieces[0].extents()[1]]
    }

    fn has_formats(&self) -> bool {
        self.pieces.iter().all(|piece| piece.format().is_some())
    }

    fn only(&self, piece: &Matrix) -> Self {
        let (device, fused) = (self.device.clone(), Fused::new(None, Activation::Identity));
        Self { pieces: vec![piece.clone()], device, dtype: self.dtype, fused }
    }

    fn layer_needs<T: SixteenBit, E: LayerEpilogue>(&self) -> Vec<Need> {
        let need = |piece: &Matrix| {
            let recipe = Layer::<T, E>::new(piece.format()?);
            Some(kernels::need(&self.device, &recipe, self.extents_to_build(piece)))
        };
        let norm =
            |format| kernels::need(&self.device, &FeedingNorm::<T>(format, PhantomData), None);
        self.pieces.iter().filter_map(need).chain(self.fusing_format().map(norm)).collect()
    }

    /// A piece's own shape says which kernels it needs, unless its part of the result is misaligned.
    fn extents_to_build(&self, piece: &Matrix) -> Extents {
        let rows = self.pieces.iter().map(|piece| piece.extents()[0]);
        let is_aligned = rows.chain(self.fused.width).all(|rows| rows.is_multiple_of(ALIGNMENT));
        let is_alone = self.pieces.len() == 1 && self.fused.width.is_none();
        (is_aligned || is_alone).then(|| piece.extents().into())
    }
}

fn dense_need<T: Scalar, E: LayerEpilogue>(weight: &Tensor) -> Need {
    match weight.stride().last() {
        Some(1) => kernels::need(weight.device(), &Dense::<T, RowMajor, ColMajor, E>::RECIPE, None),
        _ => kernels::need(weight.device(), &Dense::<T, RowMajor, RowMajor, E>::RECIPE, None),
    }
}
