//! One call of a `Gemm`, as the caller describes it.

use std::marker::PhantomData;

use cudarc::driver::CudaStream;
use cutlass_rs_spec::Signature;

use super::call::{Call, Scalars};
use super::epilogue::{Activation, GatedWithSource, Gating, WithSource};
use super::kernel_set::KernelSet;
use super::limits;
use super::operands::Operands;
use super::traversal::Traversal;
use super::vectors::{Role, Vectors};
use crate::matrix::{VectorRef, Writable};
use crate::runtime::{Values, Workspace};
use crate::{Buffer, BufferMut, Float, FloatOutput, Fp8, MatMut, MatRef, Result, Storable};

/// A product that is ready to launch. [`Gemm::matmul`](crate::Gemm::matmul) makes one that runs
/// [`Alone`], and a [`GroupedGemm`](crate::GroupedGemm) makes the other kinds, `K`.
#[must_use = "nothing happens until `launch`"]
pub struct Matmul<'a, D, L, E, K = Alone<'a>> {
    pub(super) kind: K,
    pub(super) call: Call<'a>,
    types: PhantomData<fn(D, L, E)>,
}

/// The kind of [`Matmul`] that has a launch to itself.
pub struct Alone<'a> {
    pub(super) kernels: &'a KernelSet,
    pub(super) traversal: Traversal,
    pub(super) workspace: Option<&'a mut dyn Writable>,
    /// The arguments of a custom epilogue.
    pub(super) custom: Option<Values<'a>>,
}

impl<'a> Alone<'a> {
    pub(crate) fn new(kernels: &'a KernelSet) -> Self {
        Self { kernels, traversal: Traversal::AUTO, workspace: None, custom: None }
    }

    fn launch(self, call: Call<'_>, stream: &CudaStream) -> Result<()> {
        let Self { kernels, traversal, workspace, mut custom } = self;
        let (planner, scalars) = (&kernels.planner, call.scalars);
        call.check_format(planner.signature, kernels.gather.is_some())?;
        let shape = call.shape(planner.signature)?;
        call.vectors.check_lengths(call.b.1.cols)?;

        kernels.device.submit(stream, |queue| {
            let workspace = workspace.map(|buffer| Workspace::place(buffer, queue));
            let (workspace, _guard) = workspace.transpose()?.unzip();
            let (operands, _guards) =
                Operands::place(call, workspace.unwrap_or_default(), planner.signature, queue)?;
            let custom = custom.as_mut().map(|values| values.place(queue)).transpose()?;
            if shape.is_empty() {
                return Ok(());
            }
            limits::extents(shape, planner.signature)?;
            let choice = planner.plan(shape, &operands, traversal)?;
            let mut arguments = kernels.arguments(shape, &choice, traversal.split)?;
            scalars.write_to(&mut arguments.problem, &kernels.loaded[choice.0])?;
            arguments.problem.custom =
                custom.as_ref().map_or(0, |(words, _)| words.as_ptr().expose_provenance());
            // SAFETY: the queue is from this set's device. Each view lies within its buffer, whose
            // guard is alive.
            unsafe { kernels.enqueue(&choice, arguments, &operands, queue) }
        })
    }
}

impl<'a, D, L, E, K> Matmul<'a, D, L, E, K> {
    pub(super) fn new<'d: 'a, A, LA, B, LB>(
        kind: K,
        signature: Signature,
        a: MatRef<'a, A, LA>,
        b: MatRef<'a, B, LB>,
        d: MatMut<'d, D, L>,
    ) -> Self {
        let call = Call {
            a: (a.buffer, a.geometry),
            b: (b.buffer, b.geometry),
            c: None,
            d: (d.buffer, d.geometry),
            output_scales: d.scales,
            vectors: Vectors::new(a.scales, b.scales),
            scalars: Scalars {
                activation: Activation::usual(signature.gated),
                swiglu_limit: None,
                alpha: 1.0,
                beta: 0.0,
            },
        };
        Self { kind, call, types: PhantomData }
    }

    pub(crate) fn map_kind<J>(self, map: impl FnOnce(K) -> J) -> Matmul<'a, D, L, E, J> {
        Matmul { kind: map(self.kind), call: self.call, types: PhantomData }
    }

    pub(crate) fn take_kind(self) -> (K, Matmul<'a, D, L, E, ()>) {
        (self.kind, Matmul { kind: (), call: self.call, types: PhantomData })
    }

    /// The same call with another A, which must be of the type that its kernels take.
    pub(crate) fn with_a<'b, A>(self, a: MatRef<'b, A>) -> Matmul<'b, D, L, E, K>
    where
        'a: 'b,
    {
        let Call { b, c, d: (d, geometry), output_scales, vectors, scalars, .. } = self.call;
        let (vectors, a) = (vectors.with_a(a.scales), (a.buffer, a.geometry));
        let call = Call { a, b, c, d: (d, geometry), output_scales, vectors, scalars };
        Matmul { kind: self.kind, call, types: PhantomData }
    }
}

impl<'a, D, L, E> Matmul<'a, D, L, E> {
    pub(crate) fn with_custom(mut self, values: Values<'a>) -> Self {
        self.kind.custom = Some(values);
        self
    }

    /// Sets the raster order, swizzle and split.
    pub fn traversal(mut self, traversal: Traversal) -> Self {
        self.kind.traversal = traversal;
        self
    }

    /// Lends the kernel a workspace of at least [`workspace_bytes`](crate::Gemm::workspace_bytes).
    /// Its contents do not matter.
    pub fn workspace(mut self, workspace: &'a mut impl BufferMut<u8>) -> Self {
        self.kind.workspace = Some(workspace);
        self
    }

    /// Checks the call and enqueues it. It does not compile, allocate or synchronize, and can be
    /// captured in a CUDA graph.
    ///
    /// cudarc keeps a buffer alive for the work that uses it, but has gaps: a graph's buffers must
    /// outlive its last replay, and you must order a buffer's use yourself if it passes between threads
    /// on the per-thread stream, or is dropped or overwritten while two other streams read it.
    ///
    /// # Errors
    /// If the operands do not suit each other or the kernel. D is then untouched.
    pub fn launch(self, stream: &CudaStream) -> Result<()> {
        self.kind.launch(self.call, stream)
    }
}

impl<'a, D: Storable<Like: FloatOutput>, L, E, K> Matmul<'a, D, L, E, K> {
    /// Scales the product. Unless the inputs are `f64`, alpha and beta are rounded to `f32`.
    pub fn alpha(mut self, alpha: impl Into<f64>) -> Self {
        self.call.scalars.alpha = alpha.into();
        self
    }

    /// Also scales the product by the one number in `alpha`, which the kernel reads as it runs.
    pub fn device_alpha(mut self, alpha: &'a impl Buffer<f32>) -> Self {
        self.call.vectors.set(Role::Alpha, VectorRef::whole::<f32>(alpha));
        self
    }

    /// Adds `bias`, which has an element for each column of B, before the activation.
    pub fn bias<T: Float>(mut self, bias: &'a impl Buffer<T>) -> Self {
        self.call.vectors.set(Role::Bias, VectorRef::whole::<T>(bias));
        self.call.vectors.bias_type = T::DATA_TYPE;
        self
    }

    /// Applies `activation` after the bias, and before C is added.
    pub fn activation(mut self, activation: Activation) -> Self {
        (self.call.scalars.activation, self.call.scalars.swiglu_limit) = (activation, None);
        self
    }
}

impl<D, L, E: Gating, K> Matmul<'_, D, L, E, K> {
    /// Gates as gpt-oss does, in place of an [`activation`](Self::activation). `limit` is its
    /// configuration's `swiglu_limit`, and must be positive.
    ///
    /// With `g = min(gate, limit)`, the result is `g·sigmoid(1.702·g)·(clamp(up, ±limit) + 1)`.
    pub fn clamped_swiglu(mut self, limit: f32) -> Self {
        self.call.scalars.swiglu_limit = Some(limit);
        self
    }
}

impl<'a, D: Fp8, L, E, K> Matmul<'a, D, L, E, K> {
    /// Divides the result by the one number in `scale`, so that D
    /// [with that scale](MatRef::with_scales) stands for it. What is still too large saturates.
    pub fn output_scale(mut self, scale: &'a impl Buffer<f32>) -> Self {
        self.call.vectors.set(Role::OutputScale, VectorRef::whole::<f32>(scale));
        self
    }
}

impl<'a, D, L, K> Matmul<'a, D, L, WithSource, K> {
    /// Adds `beta·c`. If `beta` is zero, `c` is not read.
    pub fn source(mut self, c: MatRef<'a, D, L>, beta: impl Into<f64>) -> Self {
        (self.call.c, self.call.scalars.beta) = (Some((c.buffer, c.geometry)), beta.into());
        self
    }

    /// Adds `beta` times what D held before: C = D, in place.
    pub fn accumulate(mut self, beta: impl Into<f64>) -> Self {
        (self.call.c, self.call.scalars.beta) = (None, beta.into());
        self
    }
}

impl<'a, D, L, K> Matmul<'a, D, L, GatedWithSource, K> {
    /// Adds `beta·c` to the gates and the ups. `c` has a column for each of B's, interleaved as those
    /// are, and D cannot be a batch. If `beta` is zero, `c` is not read.
    pub fn gate_source(mut self, c: MatRef<'a, D, L>, beta: impl Into<f64>) -> Self {
        (self.call.c, self.call.scalars.beta) = (Some((c.buffer, c.geometry)), beta.into());
        self
    }
}

impl<D, L, E, K> std::fmt::Debug for Matmul<'_, D, L, E, K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Call { a, b, d, .. } = &self.call;
        f.debug_struct("Matmul")
            .field("a", &a.1)
            .field("b", &b.1)
            .field("d", &d.1)
            .finish_non_exhaustive()
    }
}
