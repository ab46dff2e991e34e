//! The kernels of one `Gemm`, loaded and measured against its device.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::select::Candidate;
use cutlass_rs_spec::{Config, KernelSpec, Signature, Target, catalogue};

use crate::device::{Device, in_context};
use crate::internal::StandIn;
use crate::kernel::{LoadedKernel, Sources};
use crate::{Error, Result};

/// What a builder collects at run time.
#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub config: Option<Config>,
    pub ordinary_launch: bool,
    pub batch_invariant: bool,
    pub sources: Sources,
    pub stand_in: Option<Arc<dyn StandIn>>,
}

impl Options {
    pub fn kernels(&self, signature: Signature, target: Target) -> Result<Vec<KernelSpec>> {
        Ok(match self.config {
            Some(config) => vec![KernelSpec::new(signature, config)?],
            None => catalogue::automatic(target.arch(), signature)?,
        })
    }
}

#[derive(Debug)]
pub(crate) struct KernelSet {
    pub device: Device,
    pub signature: Signature,
    pub loaded: Vec<LoadedKernel>,
    /// In the order of `loaded`. The last asks the least of its operands.
    pub candidates: Vec<Candidate>,
    /// Whether the caller chose the one kernel.
    pub is_fixed: bool,
    pub batch_invariant: bool,
    pub dependent_launch: bool,
}

impl KernelSet {
    pub(super) fn load(
        signature: Signature,
        options: &Options,
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        in_context(context, || {
            let mut device = Device::query(context)?;
            if let Some(stand_in) = &options.stand_in {
                device.capability = stand_in.compute_capability();
                device.hardware.sm_count = stand_in.sm_count();
            }
            let target = device.target(options.config.map(|config| config.schedule.arch()))?;
            let specs = options.kernels(signature, target)?;

            let (mut loaded, mut candidates) = (Vec::new(), Vec::new());
            for (&spec, code) in specs.iter().zip(options.sources.find(&specs, target)?) {
                let kernel = match &options.stand_in {
                    // SAFETY: whoever implements `StandIn` vouches for its images.
                    Some(stand_in) => LoadedKernel::new(
                        spec,
                        unsafe { code.with_image(stand_in.image(&spec)) },
                        stand_in.extra_shared_bytes(),
                    ),
                    None => LoadedKernel::new(spec, code, 0),
                }?;
                let candidate = Candidate::new(spec, |splits| {
                    kernel.active_clusters(splits, device.hardware.sm_count)
                })?;
                // A slice of a GPU may lack room for some clusters, and the other kernels still serve.
                if candidate.clusters[0] > 0 {
                    loaded.push(kernel);
                    candidates.push(candidate);
                }
            }
            if loaded.is_empty() {
                let (cluster, shared_bytes) =
                    (specs[0].config().cluster, specs[0].resources().shared_bytes);
                return Err(Error::ClusterTooLarge { device: device.name, cluster, shared_bytes });
            }
            Ok(Self {
                dependent_launch: !options.ordinary_launch && device.capability.major >= 9,
                is_fixed: options.config.is_some(),
                batch_invariant: options.batch_invariant,
                device,
                signature,
                loaded,
                candidates,
            })
        })
    }
}
