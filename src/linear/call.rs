//! One call of a layer: a [`Matmul`] whose A is made when it is launched.

use cudarc::driver::CudaStream;

use super::input::{Activations, Erased, Input, erase};
use super::{Format, GroupedLinear, InputNorm, Linear, WeightRef};
use crate::gemm::KernelSet;
use crate::{
    Alone, Buffer, BufferMut, ByExpert, Epilogue, Error, MatMut, MatRef, Matmul, OffsetReport,
    RawBuffer, Result, RowMajor, SixteenBit,
};

/// All of a layer but its product.
#[derive(Clone, Debug)]
pub(super) struct Front<T> {
    pub format: Format,
    pub input: Input<T>,
    pub is_batch_invariant: bool,
}

/// The kind of [`Matmul`] that a layer makes. `P` is [`Single`] or [`Experts`].
pub struct Forward<'a, T, P> {
    front: &'a Front<T>,
    activations: Activations<'a, T>,
    weight: WeightRef<'a>,
    product: P,
}

/// The product of a [`Linear`]'s call.
pub struct Single<'a>(&'a KernelSet);

/// The product of a [`GroupedLinear`]'s call.
pub struct Experts<'a> {
    kind: ByExpert<'a>,
    report: Option<&'a mut OffsetReport>,
}

type Call<'a, T, E, P> = Matmul<'a, T, RowMajor, E, Forward<'a, T, P>>;

impl<T: SixteenBit, E: Epilogue> Linear<T, E> {
    /// Describes the call `y = x·weightᵀ`, where `weight` is N×K. Nothing is checked or enqueued until
    /// `launch`. It takes a bias, an activation and a source as any [`Matmul`] does.
    pub fn forward<'a, 'y: 'a>(
        &'a self,
        x: MatRef<'a, T>,
        weight: impl Into<WeightRef<'a>>,
        y: MatMut<'y, T>,
    ) -> Call<'a, T, E, Single<'a>> {
        let weight = weight.into();
        let call = self.product.matmul(erase(x), weight.matrix.t(), y);
        call.map_kind(|_| self.front.forward(x, weight, Single(&self.product.kernels)))
    }
}

impl<T: SixteenBit, E: Epilogue> GroupedLinear<T, E> {
    /// Describes a call in which expert `e` multiplies rows `offsets[e]..offsets[e + 1]` of `x` by its
    /// own weights, into the same rows of `y`. The rules are those of
    /// [`GroupedGemm::experts`](crate::GroupedGemm::experts).
    pub fn forward<'a, 'y: 'a>(
        &'a self,
        x: MatRef<'a, T>,
        weight: impl Into<WeightRef<'a>>,
        y: MatMut<'y, T>,
        offsets: &'a impl Buffer<i32>,
    ) -> Call<'a, T, E, Experts<'a>> {
        let weight = weight.into();
        let call = self.product.experts(erase(x), weight.matrix.t(), y, offsets);
        call.map_kind(|kind| self.front.forward(x, weight, Experts { kind, report: None }))
    }
}

impl<T> Front<T> {
    fn forward<'a, P>(
        &'a self,
        x: MatRef<'a, T>,
        weight: WeightRef<'a>,
        product: P,
    ) -> Forward<'a, T, P> {
        let activations = Activations { x, scale: weight.input_scale, norm: None };
        Forward { front: self, activations, weight, product }
    }
}

impl<T: SixteenBit, P> Forward<'_, T, P> {
    fn launch(
        self,
        workspace: &mut impl BufferMut<u8>,
        stream: &CudaStream,
        multiply: impl FnOnce(P, MatRef<'_, Erased>, &mut RawBuffer<u8>) -> Result<()>,
    ) -> Result<()> {
        let Self { front, activations, weight, product } = self;
        weight.check(front.format, T::DATA_TYPE)?;
        activations.norm.iter().try_for_each(|norm| norm.check(front.format))?;
        let sees_one_row = front.is_batch_invariant || activations.norm.is_some();
        if sees_one_row && front.format == Format::Nvfp4 && activations.scale.is_none() {
            return Err(Error::NoInputScale {});
        }
        front.input.feed(activations, workspace, stream, |a, rest| multiply(product, a, rest))
    }
}

impl<'a, T: SixteenBit, E> Call<'a, T, E, Single<'a>> {
    /// Applies an RMS norm to `x` first. If the layer quantizes `x`, one kernel does both.
    pub fn normalized<'n: 'a>(self, norm: InputNorm<'n, T>) -> Self {
        self.map_kind(|mut forward| {
            forward.activations.norm = Some(norm.shorten());
            forward
        })
    }

    /// Checks the call and enqueues it. It does not compile, allocate or synchronize, and can be
    /// captured in a CUDA graph.
    ///
    /// `workspace` has at least [`workspace_bytes`](Linear::workspace_bytes), from a multiple of 16
    /// bytes. Its contents do not matter, and the next call on the stream can use it again.
    ///
    /// # Errors
    /// If the weight has another format, or the operands do not suit each other. `y` is then untouched.
    pub fn launch(self, workspace: &mut impl BufferMut<u8>, stream: &CudaStream) -> Result<()> {
        let (forward, call) = self.take_kind();
        forward.launch(workspace, stream, |Single(kernels), a, rest| {
            call.with_a(a).map_kind(|()| Alone::new(kernels)).workspace(rest).launch(stream)
        })
    }
}

impl<'a, T: SixteenBit, E> Call<'a, T, E, Experts<'a>> {
    /// Has each run of the call, or replay of it, say in `report` whether its offsets were good.
    pub fn report(self, report: &'a mut OffsetReport) -> Self {
        self.map_kind(|mut forward| {
            forward.product.report = Some(report);
            forward
        })
    }

    /// Checks the call and enqueues it, as a [`Linear`]'s is. Replays follow the offsets of the moment.
    ///
    /// `workspace` has at least [`workspace_bytes`](GroupedLinear::workspace_bytes).
    ///
    /// # Errors
    /// If the weight has another format, or the operands do not suit each other. `y` is then untouched.
    pub fn launch(self, workspace: &mut impl BufferMut<u8>, stream: &CudaStream) -> Result<()> {
        let (forward, call) = self.take_kind();
        forward.launch(workspace, stream, |Experts { kind, report }, a, rest| {
            let call = call.with_a(a).map_kind(|()| kind);
            match report {
                Some(report) => call.report(report).launch(rest, stream),
                None => call.launch(rest, stream),
            }
        })
    }
}
