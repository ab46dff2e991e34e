//! A layer as several of candle's own operations.

use candle_core::{DType, Module, Result, Tensor, bail};
use cutlass_rs::{Activation, Plain};

use super::Projection;
use crate::matrix::Matrix;
use crate::{cuda, kernels, memory, product};

impl Projection {
    pub(super) fn in_steps(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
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
