//! The product of a tensor with a layer's weights, by the fastest way that they have.

use candle_core::{DType, Device, Layout, Module, Result, Tensor, bail};
use cutlass_rs::config::Order;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Activation, ColMajor, MatMut, MatRef, Plain, RowMajor, Shape, SixteenBit};

use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, Dense, Ending, Extents, Layer, Need};
use crate::matrix::{ALIGNMENT, Matrix};
use crate::memory;
use crate::product::{self, Fused, Product, by_rows, check_alike, check_device};
use crate::walk::{A, RESIDUAL, Walk};

/// A layer's weights, with what is applied to their sums.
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
    pub fn needs<E: Ending>(&self) -> Vec<Need> {
        let needs = match &self.pieces[..] {
            _ if !self.device.is_cuda() => Ok(Vec::new()),
            _ if self.has_formats() => {
                with_scalar!(self, "matmul", T in [BF16 bf16, F16 f16] => Ok(self.layer_needs::<T, E>()))
            }
            [Matrix::Dense(weight)] => with_scalar!(weight, "matmul", T => Ok(vec![
                match weight.stride().last() {
                    Some(1) => kernels::need(&self.device, &Dense::<T, T, RowMajor, ColMajor, E>::RECIPE, None),
                    _ => kernels::need(&self.device, &Dense::<T, T, RowMajor, RowMajor, E>::RECIPE, None),
                }
            ])),
            [_] => Ok(Vec::new()),
            pieces => Ok(pieces.iter().flat_map(|it| self.only(it).needs::<Plain>()).collect()),
        };
        // No kernel takes any other type, and a call says so.
        needs.unwrap_or_default()
    }

    pub fn multiply<E: Ending>(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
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

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn has_formats(&self) -> bool {
        self.pieces.iter().all(|piece| piece.format().is_some())
    }

    fn only(&self, piece: &Matrix) -> Self {
        let (device, fused) = (self.device.clone(), Fused::new(None, Activation::Identity));
        Self { pieces: vec![piece.clone()], device, dtype: self.dtype, fused }
    }

    fn layer_needs<T: SixteenBit, E: Ending>(&self) -> Vec<Need> {
        let need = |piece: &Matrix| {
            let recipe = Layer::<T, E>::new(piece.format()?);
            Some(kernels::need(&self.device, &recipe, self.extents_to_build(piece)))
        };
        self.pieces.iter().filter_map(need).collect()
    }

    /// A piece's own shape says which kernels it needs, unless its part of the result is misaligned.
    fn extents_to_build(&self, piece: &Matrix) -> Extents {
        let rows = self.pieces.iter().map(|piece| piece.extents()[0]);
        let is_aligned = rows.chain(self.fused.width).all(|rows| rows.is_multiple_of(ALIGNMENT));
        let is_alone = self.pieces.len() == 1 && self.fused.width.is_none();
        (is_aligned || is_alone).then(|| piece.extents().into())
    }

    /// That of the weights' transpose.
    fn layout(&self) -> Result<Layout> {
        Layout::contiguous(&self.extents()).transpose(0, 1)
    }

    fn walk(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Walk> {
        Walk::new(x.layout(), &self.layout()?, residual.map(Tensor::layout), self.fused.width)
    }

    /// Whether each is one row-major matrix, which is as well aligned as its shape allows.
    fn is_matrix(&self, x: &Tensor, residual: Option<&Tensor>) -> bool {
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

    fn launch<T: Scalar + SixteenBit, E: Ending>(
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
                let mut launch = |weight: cutlass_rs::linear::WeightRef<'_>, workspace: &mut _| {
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

    /// With candle's own operations.
    fn in_steps(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        memory::keep(x);
        let mut y = match &self.pieces[..] {
            [Matrix::Dense(weight)] if weight.rank() == 2 && x.rank() > 2 => {
                let rows = product::matmul(&x.flatten_to(x.rank() - 2)?, &weight.t()?)?;
                rows.reshape([&x.dims()[..x.rank() - 1], &weight.dims()[..1]].concat())?
            }
            [Matrix::Dense(weight)] => product::matmul(x, &weight.t()?)?,
            [Matrix::Ggml(weight, _)] => {
                if self.device.is_cuda()
                    && kernels::is_batch_invariant(cuda::stream(&self.device)?.context())
                {
                    bail!("this GGUF layer is on candle's kernels, which are not batch-invariant");
                }
                memory::keep(weight);
                weight.forward(&x.to_dtype(DType::F32)?.contiguous()?)?.to_dtype(x.dtype())?
            }
            pieces => {
                let each = pieces.iter().map(|piece| self.only(piece).multiply::<Plain>(x, None));
                Tensor::cat(&each.collect::<Result<Vec<_>>>()?, x.rank() - 1)?
            }
        };
        if let Some(bias) = &self.fused.bias {
            let rows = y.dims()[y.rank() - 1];
            if bias.elem_count() != rows {
                bail!("the bias has shape {:?}, and the weight has {rows} rows", bias.shape());
            }
            memory::keep(bias);
            y = y.broadcast_add(&bias.flatten_all()?)?;
        }
        add(activate(y, self.fused.activation)?, residual)
    }
}

pub fn add(y: Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
    let Some(residual) = residual else { return Ok(y) };
    memory::keep(residual);
    y + residual
}

fn activate(z: Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::Identity => Ok(z),
        Activation::Relu => z.relu(),
        Activation::Gelu => z.gelu_erf(),
        Activation::GeluTanh => z.gelu(),
        Activation::Silu => z.silu(),
        other => bail!("candle has no {other:?}"),
    }
}
