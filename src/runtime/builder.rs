//! The builder, and the options that every operation's has. Each operation adds its own methods.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use cutlass_rs_spec::{
    Arch, ClusterShape, Config, DataType, Pass, Signature, Target, WeightFormat,
};

use super::{Device, Sources, StandIn};

/// No configuration is fixed at compile time. Unless one is at run time, each call chooses its kernel.
#[derive(Debug)]
pub enum Automatic {}

/// Builds a `G`. Start with [`Gemm::builder`](crate::Gemm::builder) or [`Quantizer::builder`](crate::quant::Quantizer::builder).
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
        Self::with(Options::default())
    }

    pub(crate) fn with(options: Options) -> Self {
        Self { options, types: PhantomData }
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

    /// Looks for kernels first in `folder`, which [`precompile`](Self::precompile) filled. If an earlier
    /// version filled it, its kernels serve unless this version's are built in or cached.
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

/// What a builder collects at run time. They are in one struct because its type changes as it goes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub sources: Sources,
    pub ordinary_launch: bool,
    pub stand_in: Option<Arc<dyn StandIn>>,
    /// A product's.
    pub config: Option<Config>,
    pub batch_invariant: bool,
    /// What it multiplies, if its type does not say.
    pub inputs: Option<Signature>,
    pub weight_format: Option<WeightFormat>,
    /// The target whose kernels it gets, in place of the device's.
    pub restriction: Option<Target>,
    /// The N and K of each layer that it will multiply, if they are known.
    pub layers: Vec<(usize, usize)>,
    /// A custom kernel's cluster, the architecture that it needs, and how it is launched.
    pub cluster: Option<ClusterShape>,
    pub arch: Option<Arch>,
    pub is_cooperative: bool,
    /// Attention's.
    pub head_size: usize,
    /// The type that a norm quantizes to, and what shares a scale.
    pub quantized: Option<(DataType, Pass)>,
}

impl Options {
    /// What a product computes, given the signature of its type.
    pub fn signature(&self, of_type: Signature) -> Signature {
        let mut signature = of_type;
        if let Some(Signature { a, b, scaling, .. }) = self.inputs {
            (signature.a, signature.b, signature.scaling) = (a, b, scaling);
        }
        self.weight_format.map_or(signature, |format| signature.with_packing(format.packing()))
    }

    pub fn has_act_order(&self) -> bool {
        self.weight_format.is_some_and(WeightFormat::has_act_order)
    }

    pub fn launches_dependently(&self, device: &Device) -> bool {
        let target = Target::for_device(device.capability);
        !self.ordinary_launch
            && self.restriction.is_none()
            && target.is_some_and(|target| target.abilities().has_dependent_launch)
    }
}
