//! A product whose epilogue calls a function of a user's.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::{KernelSpec, Target};

use super::{Arguments, Generated, Parameters, Source};
use crate::gemm::Loader;
use crate::runtime::require;
use crate::{
    Builder, Configuration, Epilogue, FloatOutput, Gemm, Inputs, Layouts, LinearLayouts, MatMut,
    MatRef, Matmul, Plain, Plan, Result, Shape, Traversal,
};

/// A [`Gemm`] that passes each element through a C++ function, which also takes the [`Parameters`]
/// `P`. [`Builder::custom_epilogue`] makes it, and the [module's page](super) has an example.
pub struct CustomGemm<P, I: Inputs, D = <I as Inputs>::Output, L = LinearLayouts, E = Plain> {
    gemm: Gemm<I, D, L, E>,
    parameters: PhantomData<fn(P)>,
}

impl<P: Parameters, I: Inputs, D: FloatOutput, L: Layouts, E: Epilogue> CustomGemm<P, I, D, L, E> {
    /// Describes a call, as [`Gemm::matmul`] does, whose function gets `arguments`.
    ///
    /// # Safety
    /// With these arguments, for any `x` at any row and column of `d`, the function must return, must
    /// read only within its buffers, and must write to no memory but its own locals.
    pub unsafe fn matmul<'a, 'd: 'a>(
        &'a self,
        a: MatRef<'a, I::A, L::A>,
        b: MatRef<'a, I::B, L::B>,
        d: MatMut<'d, D, L::D>,
        arguments: impl Arguments<'a, P>,
    ) -> Matmul<'a, D, L::D, E> {
        self.gemm.matmul(a, b, d).with_custom(arguments.values())
    }

    /// As [`Gemm::workspace_bytes`].
    ///
    /// # Errors
    /// If such a call would be refused for its size or its split.
    pub fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> Result<usize> {
        self.gemm.workspace_bytes(shape, traversal)
    }

    /// As [`Gemm::plan`].
    ///
    /// # Errors
    /// If such a call would be refused.
    pub fn plan(&self, shape: Shape) -> Result<Plan> {
        self.gemm.plan(shape)
    }
}

impl<I: Inputs, D: FloatOutput, L: Layouts, E: Epilogue, C> Builder<Gemm<I, D, L, E>, C> {
    /// Makes a [`CustomGemm`]. It comes after the types and the configuration.
    pub fn custom_epilogue<P: Parameters>(self) -> Builder<CustomGemm<P, I, D, L, E>, C> {
        const { assert!(size_of::<D>() <= 4, "a custom epilogue works in f32, so D cannot be f64") };
        const { assert!(!P::ANY_IS_WRITTEN, "a custom epilogue can only read its buffers") };
        self.retype()
    }
}

impl<P: Parameters, I: Inputs, D: FloatOutput, L: Layouts, E: Epilogue, C: Configuration>
    Builder<CustomGemm<P, I, D, L, E>, C>
{
    /// Finds or compiles the kernels with `source`'s function, and loads them. With no fixed
    /// configuration they are the product's whole catalogue.
    ///
    /// # Safety
    /// Any initializer of a static in the source runs in this process, and must be sound.
    ///
    /// # Errors
    /// [`Error::Cpp`](crate::Error::Cpp) if the source does not compile. Otherwise as for a [`Gemm`].
    pub unsafe fn build(
        self,
        source: &Source,
        context: &Arc<CudaContext>,
    ) -> Result<CustomGemm<P, I, D, L, E>> {
        const { Self::assert_legal(Gemm::<I, D, L, E>::SIGNATURE) };
        let options = self.options();
        let loader = Loader::new(Gemm::<I, D, L, E>::SIGNATURE, &options, context)?;
        let kernels = loader.load(|spec| Generated::epilogue::<P>(source, spec));
        let gemm = Gemm::new(kernels.map_err(|error| source.diagnose(error))?);
        Ok(CustomGemm { gemm, parameters: PhantomData })
    }

    /// Compiles those kernels into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU,
    /// and runs none of the source's code.
    ///
    /// # Errors
    /// [`Error::Cpp`](crate::Error::Cpp) if the source does not compile. Otherwise as for
    /// [`precompile`](crate::precompile).
    pub fn precompile(
        &self,
        source: &Source,
        target: Target,
        folder: impl AsRef<Path>,
    ) -> Result<()> {
        let specs = self.clone().retype::<Gemm<I, D, L, E>, C>().kernels(target)?;
        require(target, specs.iter().map(KernelSpec::arch))?;
        let generate = |spec| Generated::epilogue::<P>(source, spec);
        let kernels: Vec<_> = specs.iter().map(generate).collect::<Result<_>>()?;
        source.ship(&kernels, target, folder.as_ref())?;
        self.ship_gather(target, folder.as_ref())
    }
}

impl<P, I: Inputs, D, L, E> Clone for CustomGemm<P, I, D, L, E> {
    fn clone(&self) -> Self {
        Self { gemm: self.gemm.clone(), parameters: PhantomData }
    }
}

impl<P, I: Inputs, D, L, E> fmt::Debug for CustomGemm<P, I, D, L, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomGemm").field(&self.gemm).finish()
    }
}
