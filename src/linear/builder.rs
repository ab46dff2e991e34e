//! Building a layer's product and its quantizer, side by side.

use std::path::Path;
use std::sync::Arc;
use std::{panic, thread};

use cudarc::driver::CudaContext;
use cutlass_rs_spec::{KernelSpec, Target};

use super::call::Front;
use super::input::{Erased, Input};
use super::{Format, GroupedLinear, Linear};
use crate::gemm::Loader;
use crate::runtime::Options;
use crate::weights::Packer;
use crate::{
    Builder, Epilogue, Gated, Gemm, Inputs, LinearLayouts, Plain, Result, SixteenBit, WithSource,
};

impl<T: SixteenBit> Builder<Linear<T, Plain>> {
    /// Lets calls add `beta·C`, such as a residual.
    pub fn with_source(self) -> Builder<Linear<T, WithSource>> {
        self.retype()
    }

    /// Makes a [`Gated`] layer, such as SwiGLU.
    pub fn gated(self) -> Builder<Linear<T, Gated>> {
        self.retype()
    }

    /// Chooses the epilogue by its type, for code that serves them all.
    pub fn epilogue<E: Epilogue>(self) -> Builder<Linear<T, E>> {
        self.retype()
    }
}

impl<T: SixteenBit, E: Epilogue> Builder<Linear<T, E>> {
    /// Makes a row of the result have the same bits whatever it is batched with, as for a [`Gemm`].
    /// [`Format::Nvfp4`] then needs an [input scale](super::Weight::with_input_scale).
    pub fn batch_invariant(self) -> Self {
        product::<T, E>(&self.options).batch_invariant().retype()
    }

    /// Names the N and K of the weights, so that only the kernels that those can select are compiled, as
    /// for a [`Gemm`]. A gated layer's N counts its gates and its ups, and experts' is that of each.
    pub fn layers(self, layers: impl IntoIterator<Item = (usize, usize)>) -> Self {
        product::<T, E>(&self.options).layers(layers).retype()
    }

    /// Makes a [`GroupedLinear`], for a layer of experts. It comes after the other choices.
    pub fn grouped(self) -> Builder<GroupedLinear<T, E>> {
        self.retype()
    }

    /// Finds or compiles the product's kernels and the quantizer's, and loads them.
    ///
    /// # Errors
    /// If the device does not support the format, or a kernel cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Linear<T, E>> {
        let build = || product::<T, E>(&self.options).build(context);
        let (product, front) = with_front(&self.options, context, build)?;
        Ok(Linear { product, front })
    }

    /// The product's kernels on a device of `target`. It needs no GPU.
    ///
    /// # Errors
    /// If the target does not support the format.
    pub fn kernels(&self, target: Target) -> Result<Vec<KernelSpec>> {
        product::<T, E>(&self.options).kernels(target)
    }

    /// Compiles the product, and the format's quantizer or packer, into `folder`, for
    /// [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If the target does not support the format, or as for [`precompile`](crate::precompile).
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        let (product, folder) = (product::<T, E>(&self.options), folder.as_ref());
        product.kernels(target)?;
        ship::<T>(&self.options, target, folder, || product.precompile(target, folder))
    }
}

impl<T: SixteenBit, E: Epilogue> Builder<GroupedLinear<T, E>> {
    /// Finds or compiles the product's kernels and the quantizer's, and loads them.
    ///
    /// # Errors
    /// If the device does not support the format, or a kernel cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<GroupedLinear<T, E>> {
        let build = || product::<T, E>(&self.options).grouped().build(context);
        let (product, front) = with_front(&self.options, context, build)?;
        Ok(GroupedLinear { product, front })
    }

    /// The product's kernels on a device of `target`. It needs no GPU.
    ///
    /// # Errors
    /// If the target does not support the format.
    pub fn kernels(&self, target: Target) -> Result<Vec<KernelSpec>> {
        product::<T, E>(&self.options).grouped().kernels(target)
    }

    /// Compiles the product, and the format's quantizer or packer, into `folder`, for
    /// [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If the target does not support the format, or as for [`precompile`](crate::precompile).
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        let (product, folder) = (product::<T, E>(&self.options).grouped(), folder.as_ref());
        product.kernels(target)?;
        ship::<T>(&self.options, target, folder, || product.precompile(target, folder))
    }
}

fn product<T, E>(options: &Options) -> Builder<Gemm<Erased, T, LinearLayouts, E>> {
    Builder::with(options.clone())
}

fn with_front<T: SixteenBit, P>(
    options: &Options,
    context: &Arc<CudaContext>,
    product: impl FnOnce() -> Result<P>,
) -> Result<(P, Front<T>)> {
    let format = Format::of_options(options, T::DATA_TYPE);
    // A refusal should not wait for the quantizer to compile.
    format.check(Loader::new(Erased::SIGNATURE, options, context)?.target)?;
    let (product, input) = together(product, || Input::build(format, options, context))?;
    Ok((product, Front { format, input, is_batch_invariant: options.batch_invariant }))
}

fn ship<T: SixteenBit>(
    options: &Options,
    target: Target,
    folder: &Path,
    product: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let others = || match Format::of_options(options, T::DATA_TYPE) {
        Format::WeightOnly(_) => Packer::builder().precompile(target, folder),
        format => Input::<T>::precompile(format, options, target, folder),
    };
    together(product, others).map(drop)
}

fn together<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        let first = first();
        let second = second.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        Ok((first?, second?))
    })
}
