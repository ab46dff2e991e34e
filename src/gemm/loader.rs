//! Finding a product's kernels, loading them, and measuring them against the device.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::select::Candidate;
use cutlass_rs_spec::{ClusterShape, GatherSpec, KernelSpec, Signature, Target};

use super::catalogue;
use super::kernel_set::KernelSet;
use super::planner::Planner;
use crate::runtime::abi::{ProductArguments, Scratch};
use crate::runtime::{Code, Device, Finder, LoadedKernel, Options, Spec, in_context};
use crate::{Error, Result};

/// The steps of a `build`. Each kind of product takes them with its own way to find code.
pub(crate) struct Loader<'a> {
    signature: Signature,
    options: &'a Options,
    device: Device,
    pub target: Target,
    pub finder: Finder,
}

impl<'a> Loader<'a> {
    pub fn new(
        signature: Signature,
        options: &'a Options,
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        let mut device = in_context(context, || Device::query(context))?;
        if let Some(stand_in) = &options.stand_in {
            device.capability = stand_in.compute_capability();
            device.hardware.sm_count = stand_in.sm_count();
            device.driver.encode_tiled = stand_in.encode_tiled(device.driver.encode_tiled);
        }
        let target = device.target(options.config.map(|config| config.schedule.arch()))?;
        let signature = options.signature(signature);
        Ok(Self { signature, options, device, target, finder: Finder::new(&options.sources)? })
    }

    /// All the steps, for a product whose kernels stand alone. `describe` gives the one that runs a spec.
    pub fn load<S: Spec<Arguments = ProductArguments>>(
        self,
        describe: impl Fn(&KernelSpec) -> Result<S>,
    ) -> Result<KernelSet> {
        let specs = self.specs(&describe)?;
        let kernels: Vec<_> = specs.iter().map(describe).collect::<Result<_>>()?;
        self.finish(&specs, self.finder.find(&kernels, self.target)?)
    }

    /// The kernels to load.
    pub fn specs<S: Spec>(
        &self,
        describe: impl Fn(&KernelSpec) -> Result<S>,
    ) -> Result<Vec<KernelSpec>> {
        let Self { signature, options, target, .. } = *self;
        let current = catalogue::current(signature, options, target, &self.device.name)?;
        if options.config.is_some() || options.restriction.is_some() {
            return Ok(current);
        }
        let old = catalogue::precompiled(signature, &current, describe, &self.finder, target)?;
        Ok(old.unwrap_or(current))
    }

    /// Whether the product may have this kernel, though its catalogue does not.
    pub fn admits(&self, spec: &KernelSpec) -> bool {
        let target = self.options.restriction.unwrap_or(self.target);
        target.runs(spec.arch()) && target.abilities().has_all_for(spec)
    }

    /// Loads each spec's code. A slice of a GPU may lack room for some clusters, and the other kernels
    /// still serve.
    pub fn finish(
        &self,
        specs: &[KernelSpec],
        codes: Vec<Code<ProductArguments>>,
    ) -> Result<KernelSet> {
        let (candidates, loaded): (Vec<_>, Vec<_>) = (specs.iter().zip(codes))
            .filter_map(|(&spec, code)| self.measure(spec, code).transpose())
            .collect::<Result<_>>()?;
        let device = self.device.clone();
        if loaded.is_empty() {
            let (cluster, shared_bytes) =
                (specs[0].config().cluster, specs[0].resources().shared_bytes);
            return Err(Error::ClusterTooLarge { device: device.name, cluster, shared_bytes });
        }
        // It runs on any GPU, so it is the real device's even if the products have a stand-in.
        let context = &device.context;
        let gather =
            || in_context(context, || self.finder.load(GatherSpec, &Device::query(context)?));
        Ok(KernelSet {
            gather: self.options.has_act_order().then(gather).transpose()?,
            planner: Planner::new(self.signature, candidates, device.hardware, self.options),
            dependent_launch: self.options.launches_dependently(&device),
            options: self.options.clone(),
            device,
            loaded,
        })
    }

    /// Loads a kernel. `None` if the device has no room for its cluster.
    pub fn measure(
        &self,
        spec: KernelSpec,
        code: Code<ProductArguments>,
    ) -> Result<Option<(Candidate, LoadedKernel<ProductArguments>)>> {
        let device = &self.device;
        in_context(&device.context, || {
            let mut kernel = match &self.options.stand_in {
                Some(stand_in) => {
                    // SAFETY: whoever implements `StandIn` vouches for its images.
                    let code = unsafe { code.with_image(stand_in.image(&spec)) };
                    LoadedKernel::new(code, device, stand_in.extra_shared_bytes())
                }
                None => LoadedKernel::new(code, device, 0),
            }?;
            let (features, own, sms) =
                (spec.features(), spec.config().cluster, device.hardware.sm_count);
            if features.shares_sms && features.splits_k {
                kernel.scratch = Scratch::locate()?;
            }
            let candidate = if features.shares_sms {
                let most = kernel.blocks_per_sm()?;
                Candidate::new(spec, |times| Ok(if times <= most { times * sms } else { 0 }))
            } else {
                Candidate::new(spec, |times| {
                    kernel.active_clusters(ClusterShape { n: own.n * times, ..own })
                })
            }?;
            Ok((candidate.clusters[0] > 0).then_some((candidate, kernel)))
        })
    }
}
