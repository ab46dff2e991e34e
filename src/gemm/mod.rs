//! `D = activation(alpha·A·B + bias) + beta·C`.

mod builder;
mod call;
pub(crate) mod catalogue;
mod epilogue;
mod gather;
mod grouped;
mod inputs;
mod kernel_set;
mod layers;
pub(crate) mod limits;
mod loader;
mod matmul;
mod operands;
mod planner;
mod storable;
mod traversal;
mod vectors;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use builder::Configuration;
pub use cutlass_rs_spec::select::{Estimate, Plan, Raster, Shape, Swizzle};
use cutlass_rs_spec::typed::TypedConfig;
use cutlass_rs_spec::{KernelSpec, Signature};
pub use epilogue::{Activation, Epilogue, Gated, GatedWithSource, Gating, Plain, WithSource};
pub use grouped::{ByExpert, GroupedGemm, Listed};
pub use inputs::{AndCount, FastAccumulation, Inputs, ScaledFp8, Tf32, WeightOnly, XorCount};
pub(crate) use kernel_set::KernelSet;
pub(crate) use loader::Loader;
pub use matmul::{Alone, Matmul};
pub(crate) use operands::{Operands, Padding, stored};
pub(crate) use planner::{Choice, Planner};
pub use storable::Storable;
pub use traversal::{Split, Traversal};
pub(crate) use vectors::{PlacedVectors, Role};

use crate::{Builder, Layout, Layouts, LinearLayouts, MatMut, MatRef, Result};

/// A matrix product that is compiled, loaded and ready to launch in one context.
///
/// The type fixes what the kernel was compiled for: the [`Inputs`], the [output](Storable), the [`Layouts`]
/// and the [`Epilogue`]. Sizes, buffers and scalars vary by call. A `Gemm` is cheap to clone, can be
/// shared between threads, and can be dropped with work in flight.
pub struct Gemm<I: Inputs, D = <I as Inputs>::Output, L = LinearLayouts, E = Plain> {
    pub(crate) kernels: Arc<KernelSet>,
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

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue> Gemm<I, D, L, E> {
    /// The type parameters as a value. It does not follow [`Builder::weight_format`].
    pub const SIGNATURE: Signature = I::SIGNATURE
        .with_output(D::STORED)
        .with_orders(L::A::ORDER, L::B::ORDER, L::D::ORDER)
        .with_source(E::SOURCE)
        .with_gating(E::GATED);

    pub(crate) fn new(kernels: KernelSet) -> Self {
        Self { kernels: Arc::new(kernels), types: PhantomData }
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
        Matmul::new(Alone::new(&self.kernels), Self::SIGNATURE, a, b, d)
    }

    /// The bytes of [workspace](Matmul::workspace) that a call of this shape and traversal needs.
    /// Only a [`StreamK`](crate::config::StreamK) configuration, or a weight with act-order, needs any.
    ///
    /// # Errors
    /// If such a call would be refused for its size or its split, whether or not A and B are padded.
    pub fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> Result<usize> {
        if shape.is_empty() {
            return Ok(0);
        }
        let KernelSet { planner, loaded, .. } = &*self.kernels;
        let choice = (planner.foresee(shape, Padding::Packed, traversal))
            .or_else(|_| planner.foresee(shape, Padding::Aligned, traversal))?;
        let arguments = self.kernels.arguments(shape, &choice, traversal.split)?;
        Ok(self.kernels.gathered_bytes(shape) + loaded[choice.0].workspace_bytes(&arguments))
    }

    /// How a call of this shape is run, if its operands have no padding. It prints as an explanation.
    ///
    /// # Errors
    /// If such a call would be refused: it is too large, or no kernel takes its alignment.
    pub fn plan(&self, shape: Shape) -> Result<Plan> {
        Ok(self.kernels.planner.foresee(shape, Padding::Packed, Traversal::AUTO)?.1)
    }

    /// The kernels that calls choose from. A fixed configuration has one.
    pub fn kernels(&self) -> impl Iterator<Item = KernelSpec> {
        self.kernels.planner.candidates.iter().map(|candidate| candidate.spec)
    }
}

impl<I: Inputs, D, L, E> Clone for Gemm<I, D, L, E> {
    fn clone(&self) -> Self {
        Self { kernels: self.kernels.clone(), types: PhantomData }
    }
}

impl<I: Inputs, D, L, E> fmt::Debug for Gemm<I, D, L, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gemm").field(&self.kernels.loaded).finish()
    }
}
