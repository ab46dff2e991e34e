//! This crate's side of a product.

use anyhow::{Context, Result};
use cudarc::driver::{CudaSlice, CudaView};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::internal::Replay;
use cutlass_rs::quant::{Blockwise, Checkpoint, Groupwise, Quantized, Scaled};
use cutlass_rs::{
    Activation, FastAccumulation, Float, Gemm, Inputs, MatMut, MatRef, Shape, Tf32, Traversal,
};
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::Number;
use cutlass_rs_support::bench::verify::Expected;

use super::operands::Operands;
use super::scales::{Copies, Scales};

pub type OperandsOf<'a, I> = Operands<'a, <I as Dtype>::Value, <I as Inputs>::Output>;
type Views<'a, I> = (MatRef<'a, <I as Inputs>::A>, MatRef<'a, <I as Inputs>::B>);

/// Inputs that the benchmark can make.
pub trait Dtype: Inputs<Output: Float + Number> + Sized {
    /// The elements of X and W.
    type Value: Number;
    /// What a call needs besides the operands that both sides share.
    type Scales;
    /// The part of that which one call borrows.
    type Borrowed<'a>;

    fn scales(operands: &OperandsOf<'_, Self>) -> Result<Self::Scales>;

    fn borrow(scales: &Self::Scales, call: usize) -> Self::Borrowed<'_>;

    fn attach<'a>(
        x: MatRef<'a, Self::Value>,
        w: MatRef<'a, Self::Value>,
        scales: &'a Self::Borrowed<'_>,
    ) -> Result<Views<'a, Self>>;
}

macro_rules! unscaled {
    ($($inputs:ty: $value:ty),+) => {$(
        impl Dtype for $inputs {
            type Value = $value;
            type Scales = ();
            type Borrowed<'a> = ();

            fn scales(_: &OperandsOf<'_, Self>) -> Result<()> {
                Ok(())
            }

            fn borrow((): &(), _: usize) {}

            fn attach<'a>(
                x: MatRef<'a, $value>,
                w: MatRef<'a, $value>,
                (): &'a (),
            ) -> Result<Views<'a, Self>> {
                Ok((x, w))
            }
        }
    )+};
}

macro_rules! row_scaled {
    ($($inputs:ty),+) => {$(
        impl Dtype for $inputs {
            type Value = F8E4M3;
            type Scales = [Copies; 2];
            type Borrowed<'a> = [CudaView<'a, f32>; 2];

            fn scales(operands: &OperandsOf<'_, Self>) -> Result<Self::Scales> {
                let (x, w) = plain_scales(operands)?;
                Ok([Copies::new(operands.stream(), x, 1)?, w])
            }

            fn borrow(scales: &Self::Scales, call: usize) -> Self::Borrowed<'_> {
                scales.each_ref().map(|copies| copies.for_call(call))
            }

            fn attach<'a>(
                x: MatRef<'a, F8E4M3>,
                w: MatRef<'a, F8E4M3>,
                [x_scales, w_scales]: &'a Self::Borrowed<'_>,
            ) -> Result<Views<'a, Self>> {
                Ok((x.with_scales(x_scales)?, w.with_scales(w_scales)?))
            }
        }
    )+};
}

unscaled!(bf16: bf16, f16: f16, Tf32: f32, f32: f32);
row_scaled!(Scaled<F8E4M3>, FastAccumulation<Scaled<F8E4M3>>);

/// Groupwise activations cannot be borrowed, so this side reads a copy of X.
impl Dtype for Blockwise {
    type Value = F8E4M3;
    type Scales = (Quantized<Groupwise>, Copies);
    type Borrowed<'a> = (&'a Quantized<Groupwise>, CudaView<'a, f32>);

    fn scales(operands: &OperandsOf<'_, Self>) -> Result<Self::Scales> {
        let Shape { m, k, .. } = operands.problem.shape;
        let (x_scales, w_scales) = plain_scales(operands)?;
        let values = operands.noise.first(m * k).map(|value| value.to_bits()).collect();
        let x = Quantized::upload(operands.stream(), &Checkpoint::new(m, k, values, x_scales)?)?;
        Ok((x, w_scales))
    }

    fn borrow((x, w_scales): &Self::Scales, call: usize) -> Self::Borrowed<'_> {
        (x, w_scales.for_call(call))
    }

    fn attach<'a>(
        _: MatRef<'a, F8E4M3>,
        w: MatRef<'a, F8E4M3>,
        (x, w_scales): &'a Self::Borrowed<'_>,
    ) -> Result<Views<'a, Self>> {
        Ok((x.view(), w.with_block_scales(w_scales)?))
    }
}

/// X's scales on the host, and W's on the device.
fn plain_scales(operands: &Operands<'_, F8E4M3, bf16>) -> Result<(Vec<f32>, Copies)> {
    let Shape { m, n, k, .. } = operands.problem.shape;
    let [x, w] = Scales::pair(operands.problem.scale_modes.context("FP8 needs scales")?);
    Ok((x.plain(m, k), Copies::new(operands.stream(), w.plain(n, k), operands.weight_copies)?))
}

/// What this side keeps for one shape. Its replays run only while it and the operands live.
pub struct Ours<I: Dtype> {
    scales: I::Scales,
    workspace: CudaSlice<u8>,
    expected: Expected,
}

impl<I: Dtype> Ours<I> {
    /// Prepares to launch any of `gemms`.
    pub fn new<'a>(
        operands: &OperandsOf<'_, I>,
        gemms: impl IntoIterator<Item = &'a Gemm<I>>,
    ) -> Result<Self> {
        let mut bytes = 1;
        for gemm in gemms {
            bytes = bytes.max(gemm.workspace_bytes(operands.problem.shape, Traversal::AUTO)?);
        }
        Ok(Self {
            scales: I::scales(operands)?,
            workspace: operands.stream().alloc_zeros(bytes)?,
            expected: operands.expected(&operands.problem),
        })
    }

    /// Checks `gemm`'s result, and then captures that many calls.
    pub fn replay(
        &mut self,
        harness: &Harness,
        gemm: &Gemm<I>,
        operands: &mut OperandsOf<'_, I>,
        calls: usize,
    ) -> Result<Replay> {
        let (shape, stream) = (operands.problem.shape, operands.stream());
        let kernel = gemm.plan(shape)?.kernel;
        stream.memset_zeros(&mut operands.y)?;
        self.launch(gemm, operands, 0).with_context(|| kernel)?;
        self.expected.check(&operands.y, shape.n).with_context(|| kernel)?;
        harness.capture(calls, |call| self.launch(gemm, operands, call))
    }

    /// Launches `gemm` with the W for this call.
    pub fn launch(
        &mut self,
        gemm: &Gemm<I>,
        operands: &mut OperandsOf<'_, I>,
        call: usize,
    ) -> Result<()> {
        let (Shape { m, n, k, batch, .. }, stream) = (operands.problem.shape, operands.stream());
        let (x, w) = (operands.inputs.x(), operands.inputs.w(call % operands.weight_copies));
        let (mut x, mut w) = (MatRef::row_major(&x, m, k)?, MatRef::row_major(&w, n, k)?);
        let mut y = MatMut::row_major(&mut operands.y, m, n)?;
        if batch > 1 {
            (x, w) = (x.batched(batch, m * k)?, w.batched(batch, n * k)?);
            y = y.batched(batch, m * n)?;
        }
        let scales = I::borrow(&self.scales, call);
        let (x, w) = I::attach(x, w, &scales)?;
        let mut matmul = gemm.matmul(x, w.t(), y).workspace(&mut self.workspace);
        if operands.problem.bias_gelu {
            matmul = matmul.bias(&operands.bias).activation(Activation::GeluTanh);
        }
        Ok(matmul.launch(stream)?)
    }
}
