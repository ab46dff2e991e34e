//! Choosing a `Gemm`'s types and kernel, and doing everything slow.

use std::path::Path;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::select::{Candidate, Plan, Shape};
use cutlass_rs_spec::typed::TypedConfig;
use cutlass_rs_spec::{Config, GatherSpec, Gpu, KernelSpec, Signature, Target, WeightFormat};

use super::epilogue::{Epilogue, Gated, GatedWithSource, WithSource};
use super::inputs::{FastAccumulation, Inputs, ScaledFp8, WeightOnly};
use super::loader::Loader;
use super::operands::Padding;
use super::planner::Planner;
use super::traversal::Traversal;
use super::{Gemm, catalogue};
use crate::runtime::{Options, require, ship};
use crate::{Automatic, Builder, Layout, Layouts, Result, SixteenBit, Storable, precompile};

/// What a [`Builder`] knows of its configuration at compile time: a [`TypedConfig`], or [`Automatic`].
pub trait Configuration: sealed::Configuration {}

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
    /// what it is batched with. K is then not split, which slows some small products. A grouped product
    /// chooses its kernel by alignment alone.
    pub fn batch_invariant(mut self) -> Self {
        self.options.batch_invariant = true;
        self
    }

    /// Names the N and K of the layers that will be multiplied, so that only the kernels that those
    /// can select, at any M, are compiled and loaded. A gated layer's N counts its gates and its ups.
    ///
    /// Other shapes still run on those kernels, perhaps more slowly. A call whose alignment none of
    /// them takes is refused.
    pub fn layers(mut self, layers: impl IntoIterator<Item = (usize, usize)>) -> Self {
        self.options.layers.extend(layers);
        self
    }

    /// Gives the product, dense or grouped, the kernels and refusals of `target`, to test and time
    /// those on another GPU. They are compiled and planned for the real device, and never launched
    /// dependently. `build` fails if the device lacks something that `target` has.
    #[doc(hidden)]
    pub fn restricted_to(mut self, target: Target) -> Self {
        self.options.restriction = Some(target);
        self
    }
}

impl<I: ScaledFp8, D, L, E, C> Builder<Gemm<I, D, L, E>, C> {
    /// Lets the tensor cores sum all of K. Hopper's keep about 14 bits. That is faster for
    /// many tokens, and its error grows with K. It changes nothing in the sm100 kernels.
    pub fn fast_accumulation(self) -> Builder<Gemm<FastAccumulation<I>, D, L, E>, C> {
        self.retype()
    }
}

impl<T: SixteenBit, D, L, E, C> Builder<Gemm<WeightOnly<T>, D, L, E>, C> {
    /// Sets the format of the weights. By default it is that of
    /// [`Rounding::INT4`](crate::weights::Rounding::INT4).
    ///
    /// With a format that has act-order, the product also takes weights that have none.
    pub fn weight_format(mut self, format: WeightFormat) -> Self {
        self.options.weight_format = Some(format);
        self
    }
}

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue, C: Configuration>
    Builder<Gemm<I, D, L, E>, C>
{
    /// Sets the type of C and D. With NVFP4 or MX inputs it can be [`Nvfp4`](crate::quant::Nvfp4), and D
    /// then comes from [`Quantized::as_output`](crate::quant::Quantized::as_output).
    pub fn output<O: Storable>(self) -> Builder<Gemm<I, O, L, E>, C> {
        self.retype()
    }

    /// Sets the layouts of A, of B, and of C and D.
    #[allow(clippy::type_complexity, reason = "an alias would hide what changes")]
    pub fn layouts<A: Layout, B: Layout, O: Layout>(self) -> Builder<Gemm<I, D, (A, B, O), E>, C> {
        self.retype()
    }

    /// Lets calls add `beta·C`, such as a residual, after the activation.
    ///
    /// It undoes [`gated`](Self::gated), and logs a warning. For both, use
    /// [`gated_with_source`](Self::gated_with_source).
    pub fn with_source(self) -> Builder<Gemm<I, D, L, WithSource>, C> {
        if E::GATED {
            log::warn!(
                "with_source() undoes gated(), so this Gemm is not gated; see gated_with_source()"
            );
        }
        self.retype()
    }

    /// Makes a [`Gated`] product, such as SwiGLU.
    ///
    /// It has no C, so this undoes [`with_source`](Self::with_source), and logs a warning.
    pub fn gated(self) -> Builder<Gemm<I, D, L, Gated>, C> {
        if E::SOURCE {
            log::warn!(
                "gated() undoes with_source(), so this Gemm adds no C; see gated_with_source()"
            );
        }
        self.retype()
    }

    /// Makes a gated product whose calls can add `beta·C` to the gates and the ups, before the activation.
    pub fn gated_with_source(self) -> Builder<Gemm<I, D, L, GatedWithSource>, C> {
        self.retype()
    }

    /// Finds or compiles every kernel that a call could need, and loads them. Kernels that are not
    /// built in, precompiled or cached take a minute or more to compile, which is logged.
    ///
    /// # Errors
    /// If the device cannot multiply the types or run the configuration, or the kernel cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Gemm<I, D, L, E>> {
        const { Self::assert_legal(Gemm::<I, D, L, E>::SIGNATURE) };
        let options = self.options();
        let loader = Loader::new(Gemm::<I, D, L, E>::SIGNATURE, &options, context)?;
        Ok(Gemm::new(loader.load(|&spec| Ok(spec))?))
    }

    /// The kernels that [`build`](Self::build) would need on a device of `target`. It needs no GPU.
    /// Act-order needs one more, which only [`precompile`](Self::precompile) ships.
    ///
    /// # Errors
    /// If the target cannot multiply the types, or a run-time configuration breaks a rule.
    pub fn kernels(&self, target: Target) -> Result<Vec<KernelSpec>> {
        const { Self::assert_legal(Gemm::<I, D, L, E>::SIGNATURE) };
        self.current_specs(Gemm::<I, D, L, E>::SIGNATURE, target)
    }

    /// As [`plan_on`](Self::plan_on), for the target's [typical GPU](Gpu::typical).
    ///
    /// # Errors
    /// The same.
    pub fn plan(&self, target: Target, shape: Shape) -> Result<Plan> {
        self.plan_on(Gpu::typical(target), shape)
    }

    /// How a call of this shape would be run on `gpu`, if its operands had no padding. It needs no GPU,
    /// and compiles nothing.
    ///
    /// # Errors
    /// As for [`kernels`](Self::kernels), or if the call would be refused or the kernels are for
    /// another target.
    pub fn plan_on(&self, gpu: Gpu, shape: Shape) -> Result<Plan> {
        let specs = self.kernels(gpu.target())?;
        require(gpu.target(), specs.iter().map(KernelSpec::arch))?;
        let candidates = specs.into_iter().map(|spec| Candidate::on(spec, gpu)).collect();
        let signature = self.options.signature(Gemm::<I, D, L, E>::SIGNATURE);
        let planner = Planner::new(signature, candidates, gpu.hardware(), &self.options());
        Ok(planner.foresee(shape, Padding::Packed, Traversal::AUTO)?.1)
    }

    /// Compiles the [`kernels`](Self::kernels) into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// As for [`precompile`].
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        self.ship(&self.kernels(target)?, target, folder.as_ref())
    }
}

impl<G, C: Configuration> Builder<G, C> {
    /// Public methods evaluate this themselves, so that the compiler points at the line that calls them.
    pub(crate) const fn assert_legal(signature: Signature) {
        if let Some(config) = C::CONFIG {
            KernelSpec::expect(signature, config);
        }
    }

    pub(super) fn current_specs(
        &self,
        signature: Signature,
        target: Target,
    ) -> Result<Vec<KernelSpec>> {
        let options = self.options();
        catalogue::current(options.signature(signature), &options, target, &target.to_string())
    }

    pub(super) fn ship(&self, kernels: &[KernelSpec], target: Target, folder: &Path) -> Result<()> {
        precompile(kernels, target, folder)?;
        self.ship_gather(target, folder)
    }

    /// Adds the kernel that act-order needs, if the product has that.
    pub(crate) fn ship_gather(&self, target: Target, folder: &Path) -> Result<()> {
        if self.options.has_act_order() { ship(&[GatherSpec], target, folder) } else { Ok(()) }
    }

    pub(crate) fn options(&self) -> Options {
        Options { config: C::CONFIG.or(self.options.config), ..self.options.clone() }
    }
}
