//! An FP8 weight on the device, and its product with a tensor.

use candle_core::{Device, Layout, Result, Tensor};
use cutlass_rs::config::Order;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Checkpoint, Format, Quantized, Quantizer, Scaled};
use cutlass_rs::{ColMajor, Inputs, MatRef, RowMajor};

use super::checkpoint::Stored;
use super::scratch;
use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, Ending};
use crate::product::{Fused, Product, by_rows, check_device};
use crate::walk::A;

#[derive(Debug)]
pub struct Weight {
    device: Device,
    matrix: Matrix,
}

/// Each is at least one piece, whose rows follow the last one's and which takes a launch of its own.
#[derive(Debug)]
enum Matrix {
    PerChannel(Vec<Quantized<Scaled<F8E4M3>>>),
    Blockwise(Vec<Quantized<Blockwise>>),
}

impl Weight {
    pub fn upload(stored: Stored) -> Result<Self> {
        let device = stored.device.clone();
        let matrix = match stored.is_blockwise {
            true => Matrix::Blockwise(upload(&device, &stored.into_pieces()?)?),
            false => Matrix::PerChannel(upload(&device, &stored.into_pieces()?)?),
        };
        Ok(Self { device, matrix })
    }

    pub fn upload_interleaved(gate: Stored, up: Stored) -> Result<Self> {
        fn woven<F: Format<Scale = f32>>(gate: Stored, up: Stored) -> Result<Vec<Checkpoint<F>>> {
            let pairs = gate.into_pieces()?.into_iter().zip(up.into_pieces()?);
            pairs.map(|(gate, up)| Checkpoint::interleave(&gate, &up).in_candle()).collect()
        }
        gate.check_same_kind(&up)?;
        let device = gate.device.clone();
        let matrix = match gate.is_blockwise {
            true => Matrix::Blockwise(upload(&device, &woven(gate, up)?)?),
            false => Matrix::PerChannel(upload(&device, &woven(gate, up)?)?),
        };
        Ok(Self { device, matrix })
    }

    pub fn quantize(weight: &Tensor) -> Result<Self> {
        let (weight, (rows, cols)) = (weight.contiguous()?, weight.dims2()?);
        let mut matrix =
            Quantized::zeros(&cuda::stream(weight.device())?, rows, cols).in_candle()?;
        let start = weight.layout().start_offset();
        with_scalar!(weight, "quantize", T in [BF16 bf16, F16 f16] => {
            quantize::<T, _>(&weight, start, [rows, cols], cols, &mut matrix)
        })?;
        Ok(Self { device: weight.device().clone(), matrix: Matrix::PerChannel(vec![matrix]) })
    }

    pub fn multiply<E: Ending>(
        &self,
        x: &Tensor,
        fused: &Fused,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        check_device(x.device(), &self.device, "matmul")?;
        let x = &by_rows(x)?;
        with_scalar!(x, "FP8 matmul", T in [BF16 bf16, F16 f16] => match &self.matrix {
            Matrix::PerChannel(weight) => multiply::<Scaled<F8E4M3>, T, E>(x, weight, fused, residual),
            Matrix::Blockwise(weight) => multiply::<Blockwise, T, E>(x, weight, fused, residual),
        })
    }
}

fn upload<F: Format>(device: &Device, pieces: &[Checkpoint<F>]) -> Result<Vec<Quantized<F>>> {
    let stream = cuda::stream(device)?;
    pieces.iter().map(|piece| Quantized::upload(&stream, piece).in_candle()).collect()
}

fn multiply<I: Inputs<A: Format, B: Format>, T: Scalar, E: Ending>(
    x: &Tensor,
    weight: &[Quantized<I::B>],
    fused: &Fused,
    residual: Option<&Tensor>,
) -> Result<Tensor> {
    let (rows, cols) = (weight.iter().map(Quantized::rows).sum::<usize>(), weight[0].cols());
    let transposed = Layout::contiguous((rows, cols)).transpose(0, 1)?;
    let product = Product::new(x, &transposed, fused, residual)?;
    let (order, ld) = product.walk.storage[A];
    // A quantizer reads one row-major matrix.
    let is_one_matrix = order == Order::RowMajor && product.walk.batch.size <= 1;
    if !is_one_matrix && product.walk.shape.elem_count() > 0 && x.elem_count() > 0 {
        let residual = residual.map(Tensor::force_contiguous).transpose()?;
        return multiply::<I, T, E>(&x.force_contiguous()?, weight, fused, residual.as_ref());
    }
    let (stream, extents) = (cuda::stream(x.device())?, [product.walk.rows.size, cols]);
    product.run::<I, T, RowMajor, ColMajor, E>(|starts, launch| {
        scratch::with(&stream, extents, |tokens| {
            quantize::<T, _>(x, starts[A], extents, ld, tokens)?;
            weight.iter().try_for_each(|piece| launch(tokens.view(), piece.view().t()))
        })
    })
}

fn quantize<T: Scalar, F: Format>(
    tensor: &Tensor,
    start: usize,
    [rows, cols]: [usize; 2],
    ld: usize,
    into: &mut Quantized<F>,
) -> Result<()> {
    let stream = cuda::stream(tensor.device())?;
    let quantizer =
        kernels::shared(stream.context(), |context| Quantizer::builder::<T, F>().build(context))?;
    let storage = tensor.storage_and_layout().0;
    let view = cuda::view::<T>(&storage, start)?;
    let matrix = MatRef::row_major_strided(&view, rows, cols, ld).in_candle()?;
    quantizer.quantize(matrix, into).launch(&stream).in_candle()
}
