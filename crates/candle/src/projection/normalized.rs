//! A layer whose quantizer also adds a residual and normalizes.

use std::marker::PhantomData;

use candle_core::{Result, Tensor};
use cutlass_rs::linear::{Format, InputNorm};
use cutlass_rs::{MatMut, MatRef, Shape, SixteenBit};

use super::Projection;
use crate::cuda::{self, InCandle, Scalar};
use crate::kernels::{self, FeedingNorm, Layer, LayerEpilogue};
use crate::matrix::{ALIGNMENT, Matrix};
use crate::product::{Product, by_rows};
use crate::rows::with_rows;
use crate::{RmsNorm, memory};

impl Projection {
    /// Its format, if it is one launch whose quantizer a norm can replace.
    pub fn fusing_format(&self) -> Option<Format> {
        let [Matrix::Quantized(weight)] = &self.pieces[..] else { return None };
        let has_scale = weight.format() != Format::Nvfp4 || weight.input_scale().is_some();
        Some(weight.format()).filter(|format| format.quantizes_activations() && has_scale)
    }

    /// The result for `norm(x + residual)`, and that sum. It has `format` to fuse with, and the norm has
    /// checked the tensors.
    pub fn multiply_normalized<T: Scalar + SixteenBit, E: LayerEpilogue>(
        &self,
        format: Format,
        norm: &RmsNorm,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let shape = Product::new(x, &self.layout()?, &self.fused, None)?.walk.shape;
        let (stream, piece) = (cuda::stream(&self.device)?, &self.pieces[0]);
        let context = stream.context();
        let layer =
            kernels::get(context, &Layer::<T, E>::new(format), self.extents_to_build(piece))?;
        let kernels = kernels::get(context, &FeedingNorm::<T>(format, PhantomData), None)?;
        let bias = self.fused.bias.as_ref().map(by_rows).transpose()?;
        let (bias, gains) = (bias.as_ref().map(memory::input), memory::input(norm.weight()));
        let (bias, gains) =
            (bias.as_ref().map(|it| it.view::<T>()).transpose()?, gains.view::<T>()?);

        let launch = |x: MatRef<'_, T>, first: InputNorm<'_, T>| {
            let ([n, k], tokens) = (piece.extents(), x.rows());
            let bytes = layer.workspace_bytes(Shape::new(tokens, n, k)).in_candle()?;
            memory::output::<T>(&shape, &self.device, |y| {
                let y = MatMut::row_major(y, tokens, self.fused.width.unwrap_or(n)).in_candle()?;
                memory::workspace(&stream, bytes, |workspace| {
                    piece.lend::<T, _>(|weight| {
                        let call = layer.forward(x, weight, y).activation(self.fused.activation);
                        let call =
                            bias.iter().fold(call.normalized(first), |call, bias| call.bias(bias));
                        call.launch(workspace, &stream).in_candle()
                    })
                })
            })
        };
        let epsilon = norm.eps() as f32;
        let Some(residual) = residual else {
            let first = InputNorm::new(&kernels, &gains, epsilon);
            return Ok((with_rows(x, ALIGNMENT, |rows| launch(rows, first))?, x.clone()));
        };
        let mut y = None;
        let sum = memory::output::<T>(x.shape(), x.device(), |sum| {
            with_rows(x, ALIGNMENT, |x| {
                with_rows(residual, ALIGNMENT, |residual| {
                    let sum = MatMut::row_major(sum, x.rows(), x.cols()).in_candle()?;
                    let first = InputNorm::new(&kernels, &gains, epsilon).residual(residual, sum);
                    launch(x, first).map(|result| y = Some(result))
                })
            })
        })?;
        Ok((y.expect("the launch gave it"), sum))
    }
}
