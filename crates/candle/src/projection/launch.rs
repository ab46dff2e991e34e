//! A launch for each piece of a layer, into its own columns of the result.

use candle_core::{Layout, Result, Tensor};
use cutlass_rs::config::Order;
use cutlass_rs::linear::WeightRef;
use cutlass_rs::{MatMut, MatRef, Shape, SixteenBit};

use super::Projection;
use crate::cuda::{self, InCandle, Scalar};
use crate::kernels::{self, Layer, LayerEpilogue};
use crate::matrix::ALIGNMENT;
use crate::memory;
use crate::product::{Fused, Product, by_rows};
use crate::walk::{A, RESIDUAL, Walk};

impl Projection {
    /// That of the weights' transpose.
    pub(super) fn layout(&self) -> Result<Layout> {
        Layout::contiguous(&self.extents()).transpose(0, 1)
    }

    fn walk(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Walk> {
        Walk::new(x.layout(), &self.layout()?, residual.map(Tensor::layout), self.fused.width)
    }

    /// Whether each is one row-major matrix, which is as well aligned as its shape allows.
    pub(super) fn is_matrix(&self, x: &Tensor, residual: Option<&Tensor>) -> bool {
        let Ok(walk) = self.walk(x, residual) else { return false };
        let lies_well = |tensor: &Tensor, operand: usize| {
            let (cols, ld) = (tensor.dims()[tensor.rank() - 1], walk.rows.strides[operand]);
            let is_padded = ld > cols && (ld | cols).is_multiple_of(ALIGNMENT);
            (walk.rows.size <= 1 || ld == cols || is_padded)
                && (cols <= 1 || tensor.stride().last() == Some(&1))
                && tensor.layout().start_offset().is_multiple_of(ALIGNMENT)
        };
        walk.storage[A].0 == Order::RowMajor
            && walk.batch.size * walk.launches().len() <= 1
            && lies_well(x, A)
            && residual.is_none_or(|residual| lies_well(residual, RESIDUAL))
    }

    pub(super) fn launch<T: Scalar + SixteenBit, E: LayerEpilogue>(
        &self,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        let is_matrix = self.is_matrix(x, residual);
        let in_place = |tensor: &Tensor| {
            memory::keep(tensor);
            let is_whole = tensor.is_contiguous() && tensor.layout().start_offset() == 0;
            if is_matrix || is_whole { Ok(tensor.clone()) } else { tensor.force_contiguous() }
        };
        let (x, residual) = (in_place(x)?, residual.map(in_place).transpose()?);
        let bias = self.fused.bias.as_ref().map(by_rows).transpose()?;
        let fused = Fused { bias, ..self.fused };
        let walk = Product::new(&x, &self.layout()?, &fused, residual.as_ref())?.walk;
        let (stream, (tokens, k)) = (cuda::stream(&self.device)?, (walk.rows.size, walk.k));
        let width = fused.width.unwrap_or(walk.n);
        let ld = |operand, cols| if tokens > 1 { walk.rows.strides[operand] } else { cols };

        memory::output::<T>(&walk.shape, &self.device, |y| {
            if walk.shape.elem_count() == 0 {
                return Ok(());
            }
            let x = memory::input(&x);
            let [bias, residual] =
                [&fused.bias, &residual].map(|it| it.as_ref().map(memory::input));
            let [bias, residual] =
                [&bias, &residual].map(|it| it.as_ref().map(|it| it.view::<T>()));
            let (x, bias, residual) = (x.view::<T>()?, bias.transpose()?, residual.transpose()?);
            let x = MatRef::row_major_strided(&x, tokens, k, ld(A, k)).in_candle()?;
            let mut first = 0;
            for (piece, format) in self.pieces.iter().filter_map(|it| Some((it, it.format()?))) {
                let channels = first..first + piece.extents()[0];
                // A gated result is narrower than its weight.
                let window = first..channels.end.min(width);
                first = channels.end;
                let recipe = Layer::<T, E>::new(format);
                let layer = kernels::get(stream.context(), &recipe, self.extents_to_build(piece))?;
                let bytes = layer.workspace_bytes(Shape::new(tokens, channels.len(), k));
                let bias = bias.as_ref().map(|bias| bias.slice(channels));
                let mut launch = |weight: WeightRef<'_>, workspace: &mut _| {
                    let y = MatMut::row_major(&mut *y, tokens, width)?;
                    let y = y.submatrix(0..tokens, window.clone())?;
                    let mut call = layer.forward(x, weight, y).activation(fused.activation);
                    if let Some(bias) = &bias {
                        call = call.bias(bias);
                    }
                    if let Some(c) = &residual {
                        let c = MatRef::row_major_strided(c, tokens, width, ld(RESIDUAL, width))?;
                        call = E::add(call, c.submatrix(0..tokens, window.clone())?);
                    }
                    call.launch(workspace, &stream)
                };
                memory::workspace(&stream, bytes.in_candle()?, |workspace| {
                    piece.lend::<T, _>(|weight| launch(weight, workspace).in_candle())
                })?;
            }
            Ok(())
        })
    }
}
