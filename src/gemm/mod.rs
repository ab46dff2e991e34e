//! `D = activation(alpha·A·B + bias) + beta·C`.

mod builder;
mod call;
pub(crate) mod checks;
mod epilogue;
mod grouped;
mod inputs;
mod interleave;
mod kernel_set;
mod launch;
mod operands;
mod planner;
mod traversal;
mod vectors;

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use builder::{Automatic, Builder, Configuration};
pub use call::{Alone, Matmul};
pub use cutlass_rs_spec::select::{Estimate, Plan, Raster, Shape, Swizzle};
use cutlass_rs_spec::typed::TypedConfig;
use cutlass_rs_spec::{KernelSpec, Signature};
pub use epilogue::{Activation, Epilogue, Gated, Plain, WithSource};
pub use grouped::{ByExpert, GroupedGemm, Listed, OffsetReport};
pub use inputs::{FastAccumulation, Inputs, ScaledFp8, Tf32};
pub use interleave::interleave;
pub(crate) use interleave::{GATE_RUN, check_halves};
pub(crate) use kernel_set::KernelSet;
pub(crate) use operands::{Operands, Placed};
pub(crate) use planner::{Choice, Planner};
pub use traversal::{Split, Traversal};
pub(crate) use vectors::{PlacedVectors, Role};

use crate::{Layout, Layouts, LinearLayouts, MatMut, MatRef, Output, Progress, Result, Tuning};

/// A matrix product that is compiled, loaded and ready to launch in one context.
///
/// The type fixes what the kernel was compiled for: the [`Inputs`], the [`Output`], the [`Layouts`]
/// and the [`Epilogue`]. Sizes, buffers and scalars vary by call. A `Gemm` is cheap to clone, can be
/// shared between threads, and can be dropped with work in flight.
pub struct Gemm<I: Inputs, D = <I as Inputs>::Output, L = LinearLayouts, E = Plain> {
    planner: Arc<Planner>,
    types: Types<I, D, L, E>,
}

type Types<I, D, L, E> = PhantomData<fn() -> (I, D, L, E)>;

// Any one instantiation would do: it is what lets `Gemm::builder` be named without parameters.
impl Gemm<half::f16> {
    /// Starts a `Gemm` that multiplies `I`s, laid out as in a linear layer. It serves every type, and
    /// is written `Gemm::builder::<bf16>()`.
    pub fn builder<I: Inputs>() -> Builder<Gemm<I>> {
        Builder::new()
    }
}

impl<I: Inputs, D: Output, L: Layouts, E: Epilogue> Gemm<I, D, L, E> {
    /// The type parameters as a value.
    pub const SIGNATURE: Signature = I::SIGNATURE
        .with_output(D::DATA_TYPE)
        .with_orders(L::A::ORDER, L::B::ORDER, L::D::ORDER)
        .with_source(E::SOURCE)
        .with_gating(E::GATED);

    pub(crate) fn untuned(kernels: KernelSet) -> Self {
        let planner = Planner::new(Arc::new(kernels), HashMap::new());
        Self { planner: Arc::new(planner), types: PhantomData }
    }

    /// The kernel that configuration `C` gives. It does not compile if `C` breaks a rule.
    pub const fn spec<C: TypedConfig>() -> KernelSpec {
        const { KernelSpec::expect(Self::SIGNATURE, C::CONFIG) }
    }

    /// Describes the call `d = a·b`. Nothing is checked or enqueued until [`Matmul::launch`].
    pub fn matmul<'a, 'd: 'a>(
        &'a self,
        a: MatRef<'a, I::A, L::A>,
        b: MatRef<'a, I::B, L::B>,
        d: MatMut<'d, D, L::D>,
    ) -> Matmul<'a, D, L::D, E> {
        let alone = Alone {
            planner: &self.planner,
            traversal: Traversal::AUTO,
            workspace: None,
            custom: None,
        };
        Matmul::new(alone, Self::SIGNATURE, a, b, d)
    }

    /// The bytes of [workspace](Matmul::workspace) that a call of this shape and traversal needs.
    /// Only a [`StreamK`](crate::config::StreamK) configuration needs any.
    ///
    /// # Errors
    /// If such a call would be refused for its size or its split.
    pub fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> Result<usize> {
        if shape.is_empty() {
            return Ok(0);
        }
        let (choice, kernels) = (self.choice(shape, traversal)?, &self.planner.kernels);
        Ok(kernels.loaded[choice.0].workspace_bytes(&kernels.arguments(
            shape,
            &choice,
            traversal.split,
        )?))
    }

    /// How a call of this shape is run, if its operands have no padding. It prints as an explanation.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn plan(&self, shape: Shape) -> Result<Plan> {
        let choice = self.choice(shape, Traversal::AUTO)?;
        self.planner.kernels.arguments(shape, &choice, None)?;
        Ok(choice.1)
    }

    fn choice(&self, shape: Shape, traversal: Traversal) -> Result<Choice> {
        checks::extents(shape, Self::SIGNATURE)?;
        self.planner.plan(self.planner.packed(shape), traversal)
    }

    /// The kernels that calls choose from. A fixed configuration has one.
    pub fn kernels(&self) -> impl Iterator<Item = KernelSpec> {
        self.planner.kernels.candidates.iter().map(|candidate| candidate.spec)
    }

    /// Times the plausible plans for each shape, and returns the fastest, together with any that this
    /// `Gemm` already has. It allocates its own operands, and wants the GPU to itself for a fraction
    /// of a second a shape.
    ///
    /// # Errors
    /// If a shape is too large for the kernels or for the GPU's memory.
    pub fn tune(&self, shapes: &[Shape], progress: impl FnMut(Progress)) -> Result<Tuning> {
        crate::tune::tune(&self.planner, shapes, progress)
    }

    /// A `Gemm` with the same kernels, which follows `tuning` for its shapes.
    ///
    /// # Errors
    /// If the tuning is for another device or another set of kernels, or has a plan that this `Gemm`
    /// cannot follow, as a batch-invariant one cannot follow a split.
    pub fn with_tuning(&self, tuning: &Tuning) -> Result<Self> {
        let kernels = self.planner.kernels.clone();
        let tuned = tuning.resolve(&self.planner)?;
        Ok(Self { planner: Arc::new(Planner::new(kernels, tuned)), types: PhantomData })
    }
}

impl<I: Inputs, D, L, E> Clone for Gemm<I, D, L, E> {
    fn clone(&self) -> Self {
        Self { planner: self.planner.clone(), types: PhantomData }
    }
}

impl<I: Inputs, D, L, E> fmt::Debug for Gemm<I, D, L, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gemm").field(&self.planner.kernels.loaded).finish()
    }
}
