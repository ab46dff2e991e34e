//! Choosing a `Gemm`'s types and kernel, and doing everything slow.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::select::{Alignment, Candidate, Hardware, Plan, Problem, Shape};
use cutlass_rs_spec::typed::TypedConfig;
use cutlass_rs_spec::{Config, KernelSpec, Signature, Target};

use super::kernel_set::{KernelSet, Options};
use super::planner::choose_any;
use super::{Epilogue, FastAccumulation, Gated, Gemm, GroupedGemm, ScaledFp8, WithSource, checks};
use crate::internal::StandIn;
use crate::runtime::require;
use crate::{Inputs, Layout, Layouts, Output, Result, precompile};

/// What a [`Builder`] knows of its configuration at compile time: a [`TypedConfig`], or [`Automatic`].
pub trait Configuration: sealed::Configuration {}

/// No configuration is fixed at compile time. Unless one is at run time, each call chooses its kernel.
#[derive(Debug)]
pub enum Automatic {}

mod sealed {
    pub trait Configuration {
        const CONFIG: Option<cutlass_rs_spec::Config>;
    }
}

impl Configuration for Automatic {}

impl sealed::Configuration for Automatic {
    const CONFIG: Option<Config> = None;
}

impl<C: TypedConfig> Configuration for C {}

impl<C: TypedConfig> sealed::Configuration for C {
    const CONFIG: Option<Config> = Some(<C as TypedConfig>::CONFIG);
}

/// Builds a `G`. Start with [`Gemm::builder`] or [`Quantizer::builder`](crate::quant::Quantizer::builder).
#[derive(Debug)]
#[must_use]
pub struct Builder<G, C = Automatic> {
    pub(crate) options: Options,
    types: PhantomData<fn() -> (G, C)>,
}

impl<G, C> Clone for Builder<G, C> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), types: PhantomData }
    }
}

impl<G, C> Builder<G, C> {
    pub(crate) fn new() -> Self {
        Self { options: Options::default(), types: PhantomData }
    }

    pub(crate) fn retype<H, K>(self) -> Builder<H, K> {
        Builder { options: self.options, types: PhantomData }
    }

    /// Whether a launch may overlap the end of the previous kernel in its stream. For the crate's own
    /// kernels it is on by default, and does not change results: they wait before they touch an operand.
    pub fn dependent_launch(mut self, enabled: bool) -> Self {
        self.options.ordinary_launch = !enabled;
        self
    }

    /// Looks for kernels first in `folder`, which [`precompile`](Self::precompile) filled.
    ///
    /// The folder holds native code. Trust it as you would any shared library that the program loads.
    pub fn precompiled(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.sources.precompiled.push(folder.into());
        self
    }

    /// Makes `build` fail, instead of running nvcc, if a kernel is neither built in nor precompiled.
    pub fn forbid_compiling(mut self) -> Self {
        self.options.sources.forbid_compiling = true;
        self
    }

    #[doc(hidden)]
    pub fn stand_in(mut self, stand_in: Arc<dyn StandIn>) -> Self {
        self.options.stand_in = Some(stand_in);
        self
    }
}

impl<I: Inputs, D, L, E, C> Builder<Gemm<I, D, L, E>, C> {
    /// Fixes the kernel's configuration. If it breaks a rule, the call to `build` does not compile.
    pub fn config<K: TypedConfig>(self) -> Builder<Gemm<I, D, L, E>, K> {
        self.retype()
    }

    /// Fixes a configuration that is known only at run time. If it breaks a rule, `build` fails.
    pub fn runtime_config(mut self, config: Config) -> Builder<Gemm<I, D, L, E>> {
        self.options.config = Some(config);
        self.retype()
    }

    /// Makes a row of D have the same bits whatever M is, so that a request's result does not depend on
    /// what it is batched with. K is then not split, which slows some small products.
    pub fn batch_invariant(mut self) -> Self {
        self.options.batch_invariant = true;
        self
    }
}

impl<I: ScaledFp8, D, L, E, C> Builder<Gemm<I, D, L, E>, C> {
    /// Lets Hopper sum all of K in its tensor cores, which keep about 14 bits. That is faster for
    /// many tokens, and its error grows with K. On Blackwell it changes nothing.
    pub fn fast_accumulation(self) -> Builder<Gemm<FastAccumulation<I>, D, L, E>, C> {
        self.retype()
    }
}

impl<I: Inputs, D: Output, L: Layouts, E: Epilogue, C: Configuration> Builder<Gemm<I, D, L, E>, C> {
    /// Sets the type of C and D.
    pub fn output<O: Output>(self) -> Builder<Gemm<I, O, L, E>, C> {
        self.retype()
    }

    /// Sets the layouts of A, of B, and of C and D.
    #[allow(clippy::type_complexity, reason = "an alias would hide what changes")]
    pub fn layouts<A: Layout, B: Layout, O: Layout>(self) -> Builder<Gemm<I, D, (A, B, O), E>, C> {
        self.retype()
    }

    /// Lets calls add `beta·C`, such as a residual, after the activation.
    pub fn with_source(self) -> Builder<Gemm<I, D, L, WithSource>, C> {
        self.retype()
    }

    /// Makes a [`Gated`] product, such as SwiGLU. It has no C.
    pub fn gated(self) -> Builder<Gemm<I, D, L, Gated>, C> {
        self.retype()
    }

    /// Makes a [`GroupedGemm`], which runs many problems in one launch. It comes after the types
    /// and the configuration.
    pub fn grouped(self) -> Builder<GroupedGemm<I, D, L, E>, C> {
        self.retype()
    }

    /// Finds or compiles every kernel that a call could need, and loads them. Kernels that are not
    /// built in, precompiled or cached take a minute or more to compile, which is logged.
    ///
    /// # Errors
    /// If the device cannot multiply the types or run the configuration, or the kernel cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Gemm<I, D, L, E>> {
        const { Self::assert_legal(Gemm::<I, D, L, E>::SIGNATURE) };
        let kernels = KernelSet::load(Gemm::<I, D, L, E>::SIGNATURE, &self.options(), context)?;
        Ok(Gemm::untuned(kernels))
    }

    /// The kernels that [`build`](Self::build) would need on a device of `target`. It needs no GPU.
    ///
    /// # Errors
    /// If the target cannot multiply the types, or a run-time configuration breaks a rule.
    pub fn kernels(&self, target: Target) -> Result<Vec<KernelSpec>> {
        const { Self::assert_legal(Gemm::<I, D, L, E>::SIGNATURE) };
        self.options().kernels(Gemm::<I, D, L, E>::SIGNATURE, target, &target.to_string())
    }

    /// How a call of this shape would be run on the target's [typical GPU](Target::typical_gpu), if its
    /// operands had no padding. It needs no GPU, and compiles nothing.
    ///
    /// # Errors
    /// As for [`kernels`](Self::kernels), or if the shape is too large or the kernels are for another target.
    pub fn plan(&self, target: Target, shape: Shape) -> Result<Plan> {
        let (signature, specs) = (Gemm::<I, D, L, E>::SIGNATURE, self.kernels(target)?);
        require(target, specs.iter().map(KernelSpec::arch))?;
        checks::extents(shape, signature)?;
        let candidates =
            Vec::from_iter(specs.into_iter().map(|spec| Candidate::typical(spec, target)));
        let mut problem = Problem::new(shape, Alignment::packed(signature, shape));
        if self.options.batch_invariant {
            problem = problem.batch_invariant(signature);
        }
        let (_, plan) = choose_any(&candidates, &problem, &Hardware::typical(target));
        checks::tiles(shape, &plan)?;
        Ok(plan)
    }

    /// Compiles the [`kernels`](Self::kernels) into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// As for [`precompile`].
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        precompile(&self.kernels(target)?, target, folder)
    }
}

impl<G, C: Configuration> Builder<G, C> {
    /// Public methods evaluate this themselves, so that the compiler points at the line that calls them.
    pub(crate) const fn assert_legal(signature: Signature) {
        if let Some(config) = C::CONFIG {
            KernelSpec::expect(signature, config);
        }
    }

    pub(crate) fn options(&self) -> Options {
        Options { config: C::CONFIG.or(self.options.config), ..self.options.clone() }
    }
}
