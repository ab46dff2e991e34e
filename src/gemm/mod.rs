//! `D = alpha·A·B + beta·C`.

mod builder;
mod call;
mod checks;
mod engine;
mod traversal;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use builder::{Automatic, Builder, Choice};
pub use call::Matmul;
use cutlass_rs_spec::typed::TypedConfig;
use cutlass_rs_spec::{KernelSpec, Signature};
use engine::Engine;
pub use traversal::{Raster, Split, Swizzle, Traversal};

use crate::sealed::Sealed;
use crate::{Inputs, Layout, Layouts, Linear, MatMut, MatRef, Output, Result};

/// The sizes of a product: `batch` times, an M×K matrix by a K×N one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// Rows of A and D.
    pub m: usize,
    /// Columns of B and D.
    pub n: usize,
    /// Columns of A, and rows of B.
    pub k: usize,
    /// Matrices in D.
    pub batch: usize,
}

impl Shape {
    /// A single product.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k, batch: 1 }
    }

    /// A batch of products of this size.
    pub const fn batched(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    fn has_no_output(self) -> bool {
        self.m == 0 || self.n == 0 || self.batch == 0
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let batch = if self.batch == 1 { String::new() } else { format!("x{}", self.batch) };
        f.pad(&format!("{}x{}x{}{batch}", self.m, self.n, self.k))
    }
}

/// What a kernel does with the product: [`Plain`] or [`WithSource`].
pub trait Epilogue: Sealed + 'static {
    /// Whether the kernel can read a C.
    const SOURCE: bool;
}

/// `D = alpha·A·B`.
#[derive(Debug)]
pub enum Plain {}

/// `D = alpha·A·B + beta·C`. Its buffers for C can cost the mainloop a stage.
#[derive(Debug)]
pub enum WithSource {}

impl Sealed for Plain {}

impl Epilogue for Plain {
    const SOURCE: bool = false;
}

impl Sealed for WithSource {}

impl Epilogue for WithSource {
    const SOURCE: bool = true;
}

/// A matrix product that is compiled, loaded and ready to launch in one context.
///
/// The type fixes what the kernel was compiled for: the [`Inputs`], the [`Output`], the [`Layouts`]
/// and the [`Epilogue`]. Sizes, buffers and scalars vary by call. A `Gemm` is cheap to clone, can be
/// shared between threads, and can be dropped with work in flight.
pub struct Gemm<I: Inputs, D = <I as Inputs>::Output, L = Linear, E = Plain> {
    engine: Arc<Engine>,
    types: Types<I, D, L, E>,
}

type Types<I, D, L, E> = PhantomData<fn() -> (I, D, L, E)>;

// Any one instantiation would do: it is what lets `Gemm::builder` be named without parameters.
impl Gemm<half::f16> {
    /// Starts a `Gemm` that multiplies `I`s, laid out as in a linear layer.
    pub fn builder<I: Inputs>() -> Builder<Gemm<I>> {
        Builder::new()
    }
}

impl<I: Inputs, D: Output, L: Layouts, E: Epilogue> Gemm<I, D, L, E> {
    /// The type parameters as a value.
    pub const SIGNATURE: Signature = Signature::new(I::DATA_TYPE, D::DATA_TYPE)
        .with_orders(L::A::ORDER, L::B::ORDER, L::D::ORDER)
        .with_source(E::SOURCE);

    /// The kernel that configuration `C` gives. It does not compile if `C` breaks a rule.
    pub const fn spec<C: TypedConfig>() -> KernelSpec {
        const { KernelSpec::expect(Self::SIGNATURE, C::CONFIG) }
    }

    /// Describes the call `d = a·b`. Nothing is checked or enqueued until [`Matmul::launch`].
    pub fn matmul<'a>(
        &'a self,
        a: MatRef<'a, I::A, L::A>,
        b: MatRef<'a, I::B, L::B>,
        d: MatMut<'a, D, L::D>,
    ) -> Matmul<'a, D, L::D, E> {
        Matmul::new(&self.engine, a, b, d)
    }

    /// The bytes of [workspace](Matmul::workspace) that a call of this shape and traversal needs.
    ///
    /// # Errors
    /// If such a call would be refused for its size or its split.
    pub fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> Result<usize> {
        self.engine.workspace_bytes(shape, traversal)
    }

    /// The kernel that a call runs.
    pub fn kernel(&self) -> KernelSpec {
        self.engine.kernel.spec
    }
}

impl<I: Inputs, D, L, E> Clone for Gemm<I, D, L, E> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), types: PhantomData }
    }
}

impl<I: Inputs, D, L, E> fmt::Debug for Gemm<I, D, L, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gemm").field(&self.engine).finish()
    }
}
