//! This crate's side of a product.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use cudarc::driver::{CudaSlice, CudaView};
use cutlass_rs::config::Order;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::internal::Replay;
use cutlass_rs::quant::{Blockwise, Checkpoint, Groupwise, Quantized, Scaled};
use cutlass_rs::{
    Activation, Builder, ColMajor, FastAccumulation, Float, Gemm, Inputs, Layout, MatMut, MatRef,
    RowMajor, Shape, Tf32, Traversal,
};
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::Number;
use cutlass_rs_support::bench::verify::Expected;

use super::operands::Operands;
use super::scales::{Copies, Scales};

pub type GemmOf<I> = Gemm<InputsOf<I>, OutputOf<I>, (RowMajor, <I as Dtype>::B, RowMajor)>;
pub type OperandsOf<'a, I> = Operands<'a, <I as Dtype>::Value, OutputOf<I>>;
type InputsOf<I> = <I as Dtype>::Inputs;
pub type OutputOf<I> = <InputsOf<I> as Inputs>::Output;
type Views<'a, I> = (
    MatRef<'a, <InputsOf<I> as Inputs>::A>,
    MatRef<'a, <InputsOf<I> as Inputs>::B, <I as Dtype>::B>,
);

/// Inputs of `I` whose weights are stored K×N.
pub struct RowMajorB<I>(PhantomData<I>);

/// Inputs that the benchmark can make.
pub trait Dtype: Sized {
    type Inputs: Inputs<Output: Float + Number>;
    /// The layout of Wᵀ.
    type B: Layout;
    /// The elements of X and W.
    type Value: Number;
    /// What a call needs besides the operands that both sides share.
    type Scales;
    /// The part of that which one call borrows.
    type Borrowed<'a>;

    fn builder(harness: &Harness) -> Builder<GemmOf<Self>> {
        harness.builder::<Self::Inputs>().layouts()
    }

    fn scales(operands: &OperandsOf<'_, Self>) -> Result<Self::Scales>;

    fn borrow(scales: &Self::Scales, call: usize) -> Self::Borrowed<'_>;

    fn attach<'a>(
        x: MatRef<'a, Self::Value>,
        b: MatRef<'a, Self::Value, Self::B>,
        scales: &'a Self::Borrowed<'_>,
    ) -> Result<Views<'a, Self>>;
}

macro_rules! unscaled {
    ($($dtype:ty: $inputs:ty, $b:ty, $value:ty;)+) => {$(
        impl Dtype for $dtype {
            type Inputs = $inputs;
            type B = $b;
            type Value = $value;
            type Scales = ();
            type Borrowed<'a> = ();

            fn scales(_: &OperandsOf<'_, Self>) -> Result<()> {
                Ok(())
            }

            fn borrow((): &(), _: usize) {}

            fn attach<'a>(
                x: MatRef<'a, $value>,
                b: MatRef<'a, $value, $b>,
                (): &'a (),
            ) -> Result<Views<'a, Self>> {
                Ok((x, b))
            }
        }
    )+};
}

macro_rules! row_scaled {
    ($($inputs:ty),+) => {$(
        impl Dtype for $inputs {
            type Inputs = Self;
            type B = ColMajor;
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
                b: MatRef<'a, F8E4M3, ColMajor>,
                [x_scales, w_scales]: &'a Self::Borrowed<'_>,
            ) -> Result<Views<'a, Self>> {
                Ok((x.with_scales(x_scales)?, b.t().with_scales(w_scales)?.t()))
            }
        }
    )+};
}

unscaled! {
    bf16: bf16, ColMajor, bf16;
    f16: f16, ColMajor, f16;
    Tf32: Tf32, ColMajor, f32;
    f32: f32, ColMajor, f32;
    RowMajorB<bf16>: bf16, RowMajor, bf16;
    RowMajorB<f16>: f16, RowMajor, f16;
}
row_scaled!(Scaled<F8E4M3>, FastAccumulation<Scaled<F8E4M3>>);

/// Groupwise activations cannot be borrowed, so this side reads a copy of X.
impl Dtype for Blockwise {
    type Inputs = Self;
    type B = ColMajor;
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
        b: MatRef<'a, F8E4M3, ColMajor>,
        (x, w_scales): &'a Self::Borrowed<'_>,
    ) -> Result<Views<'a, Self>> {
        Ok((x.view(), b.t().with_block_scales(w_scales)?.t()))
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
        gemms: impl IntoIterator<Item = &'a GemmOf<I>>,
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
        gemm: &GemmOf<I>,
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
        gemm: &GemmOf<I>,
        operands: &mut OperandsOf<'_, I>,
        call: usize,
    ) -> Result<()> {
        let (Shape { m, n, k, batch, .. }, stream) = (operands.problem.shape, operands.stream());
        let (x, w) = (operands.inputs.x(), operands.inputs.w(call % operands.weight_copies));
        let ld = if I::B::ORDER == Order::ColMajor { k } else { n };
        let (mut x, mut b) = (MatRef::row_major(&x, m, k)?, MatRef::strided(&w, k, n, ld)?);
        let mut y = MatMut::row_major(&mut operands.y, m, n)?;
        if batch > 1 {
            (x, b) = (x.batched(batch, m * k)?, b.batched(batch, n * k)?);
            y = y.batched(batch, m * n)?;
        }
        let scales = I::borrow(&self.scales, call);
        let (x, b) = I::attach(x, b, &scales)?;
        let mut matmul = gemm.matmul(x, b, y).workspace(&mut self.workspace);
        if operands.problem.bias_gelu {
            matmul = matmul.bias(&operands.bias).activation(Activation::GeluTanh);
        }
        Ok(matmul.launch(stream)?)
    }
}
