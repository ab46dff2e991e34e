//! The recipes of the linear layers' kernels.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::linear::{Format, Linear};
use cutlass_rs::weights::Packer;
use cutlass_rs::{
    Builder, Epilogue, Gated, Gemm, Inputs, Layout, LinearLayouts, MatRef, Matmul, Output, Plain,
    RmsNorm, RowMajor, Shape, SixteenBit, Tuning, WithSource,
};

use super::prepare::tuning_file;
use super::{BuildOptions, Recipe};
use crate::cuda::Scalar;

/// A layer of any format, with 16-bit activations.
pub struct Layer<T, E>(Format, Types<(T, E)>);

impl<T: SixteenBit, E: LayerEpilogue> Layer<T, E> {
    pub fn new(format: Format) -> Self {
        Self(format, PhantomData)
    }

    pub fn builder(&self, options: &BuildOptions) -> Builder<Linear<T, E>> {
        let builder = Linear::builder(self.0).epilogue().layers(options.layers.iter().copied());
        if options.batch_invariant { builder.batch_invariant() } else { builder }
    }
}

impl<T: SixteenBit, E: LayerEpilogue> Recipe for Layer<T, E> {
    type Kernels = Linear<T, E>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Linear<T, E>> {
        let layer = self.builder(options).build(context)?;
        let file = options.tuning.as_ref().map(|folder| tuning_file(folder, &self.to_string()));
        match file.filter(|file| file.exists()) {
            Some(file) => layer.with_tuning(&Tuning::load(file)?),
            None => Ok(layer),
        }
    }

    fn tune(layer: &Linear<T, E>, shapes: &[Shape]) -> Option<cutlass_rs::Result<Tuning>> {
        Some(layer.tune(shapes, |_| ()))
    }
}

impl<T, E> Clone for Layer<T, E> {
    fn clone(&self) -> Self {
        Self(self.0, PhantomData)
    }
}

impl<T, E> PartialEq for Layer<T, E> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: SixteenBit, E: LayerEpilogue> fmt::Display for Layer<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", E::NAME, self.0, T::DATA_TYPE)
    }
}

/// The norm that also quantizes the input of a layer of this format.
#[derive(Clone, PartialEq)]
pub struct FeedingNorm<T>(pub Format, pub Types<T>);

impl<T: SixteenBit> Recipe for FeedingNorm<T> {
    type Kernels = RmsNorm<T, Format>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        _: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels> {
        RmsNorm::builder().feeding(self.0).build(context)
    }
}

impl<T: SixteenBit> fmt::Display for FeedingNorm<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rms_norm_{}_{}", self.0, T::DATA_TYPE)
    }
}

/// A product of tensors, of any type and in any layouts.
pub struct Dense<T, A, B, E>(Types<(T, A, B, E)>);

type Types<T> = PhantomData<fn(T)>;

impl<T, A, B, E> Dense<T, A, B, E> {
    pub const RECIPE: Self = Self(PhantomData);
}

impl<T: Scalar, A: Layout, B: Layout, E: LayerEpilogue> Recipe for Dense<T, A, B, E> {
    type Kernels = Gemm<T, T, (A, B, RowMajor), E>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels> {
        let builder = E::choose(Gemm::builder::<T>().output::<T>()).layouts::<A, B, RowMajor>();
        if options.batch_invariant { builder.batch_invariant() } else { builder }.build(context)
    }
}

impl<T, A, B, E> Clone for Dense<T, A, B, E> {
    fn clone(&self) -> Self {
        Self::RECIPE
    }
}

impl<T, A, B, E> PartialEq for Dense<T, A, B, E> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T: Scalar, A: Layout, B: Layout, E: LayerEpilogue> fmt::Display for Dense<T, A, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{:?}_{:?}", E::NAME, T::DATA_TYPE, A::ORDER, B::ORDER)
    }
}

/// The kernel that packs weight-only layers as they are loaded.
#[derive(Clone, PartialEq)]
pub struct Packing;

impl Recipe for Packing {
    type Kernels = Packer;

    fn build(&self, context: &Arc<CudaContext>, _: &BuildOptions) -> cutlass_rs::Result<Packer> {
        Packer::builder().build(context)
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("packer")
    }
}

/// What differs between the epilogues, for code that serves them all.
pub trait LayerEpilogue: Epilogue + Sized {
    const NAME: &str;

    fn choose<I: Inputs, D: Output>(
        builder: Builder<Gemm<I, D>>,
    ) -> Builder<Gemm<I, D, LinearLayouts, Self>>;

    fn add<'a, D, K>(
        call: Matmul<'a, D, RowMajor, Self, K>,
        _residual: MatRef<'a, D>,
    ) -> Matmul<'a, D, RowMajor, Self, K> {
        call
    }
}

impl LayerEpilogue for Plain {
    const NAME: &str = "linear";

    fn choose<I: Inputs, D: Output>(builder: Builder<Gemm<I, D>>) -> Builder<Gemm<I, D>> {
        builder
    }
}

impl LayerEpilogue for Gated {
    const NAME: &str = "gated";

    fn choose<I: Inputs, D: Output>(
        builder: Builder<Gemm<I, D>>,
    ) -> Builder<Gemm<I, D, LinearLayouts, Self>> {
        builder.gated()
    }
}

impl LayerEpilogue for WithSource {
    const NAME: &str = "residual";

    fn choose<I: Inputs, D: Output>(
        builder: Builder<Gemm<I, D>>,
    ) -> Builder<Gemm<I, D, LinearLayouts, Self>> {
        builder.with_source()
    }

    fn add<'a, D, K>(
        call: Matmul<'a, D, RowMajor, Self, K>,
        residual: MatRef<'a, D>,
    ) -> Matmul<'a, D, RowMajor, Self, K> {
        call.source(residual, 1.0)
    }
}
