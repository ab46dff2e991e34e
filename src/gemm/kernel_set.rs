//! The kernels of one `Gemm`, loaded and measured against its device.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::select::Candidate;
use cutlass_rs_spec::{Arch, ClusterShape, Config, KernelSpec, Rule, Signature, Target, catalogue};

use crate::device::{Device, in_context};
use crate::internal::StandIn;
use crate::runtime::abi::ProductArguments;
use crate::runtime::{Code, LoadedKernel, Sources};
use crate::{Error, Result};

/// What a builder collects at run time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub config: Option<Config>,
    pub ordinary_launch: bool,
    pub batch_invariant: bool,
    /// A custom kernel's cluster, and the architecture that it needs.
    pub cluster: Option<ClusterShape>,
    pub arch: Option<Arch>,
    pub sources: Sources,
    pub stand_in: Option<Arc<dyn StandIn>>,
}

impl Options {
    /// `device` names what runs `target`, for an error.
    pub fn kernels(
        &self,
        signature: Signature,
        target: Target,
        device: &str,
    ) -> Result<Vec<KernelSpec>> {
        let unsupported = |cause| Error::UnsupportedTypes { device: device.to_owned(), cause };
        if !target.multiplies(signature.a) {
            return Err(unsupported(format!("its tensor cores have no {}", signature.a)));
        }
        let kernels = match self.config {
            Some(config) => KernelSpec::new(signature, config).map(|spec| vec![spec]),
            None => catalogue::automatic(target, signature),
        };
        kernels.map_err(|violation| match violation.rule() {
            Rule::Types => unsupported(violation.to_string()),
            _ => violation.into(),
        })
    }

    pub fn launches_dependently(&self, device: &Device) -> bool {
        let target = Target::for_device(device.capability);
        !self.ordinary_launch
            && target.is_some_and(|target| target.abilities().has_dependent_launch)
    }
}

#[derive(Debug)]
pub(crate) struct KernelSet {
    pub device: Device,
    pub signature: Signature,
    pub loaded: Vec<LoadedKernel<ProductArguments>>,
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
        Self::load_with(signature, options, context, |specs, target| {
            let code = options.sources.find(specs, target)?;
            Ok(specs.iter().map(KernelSpec::to_string).zip(code).collect())
        })
    }

    /// `find` gives the name and the code of each spec's kernel.
    pub(crate) fn load_with(
        signature: Signature,
        options: &Options,
        context: &Arc<CudaContext>,
        find: impl FnOnce(&[KernelSpec], Target) -> Result<Vec<(String, Code<ProductArguments>)>>,
    ) -> Result<Self> {
        in_context(context, || {
            let mut device = Device::query(context)?;
            if let Some(stand_in) = &options.stand_in {
                device.capability = stand_in.compute_capability();
                device.hardware.sm_count = stand_in.sm_count();
                device.driver.encode_tiled = stand_in.encode_tiled(device.driver.encode_tiled);
            }
            let target = device.target(options.config.map(|config| config.schedule.arch()))?;
            let specs = options.kernels(signature, target, &device.name)?;

            let (mut loaded, mut candidates) = (Vec::new(), Vec::new());
            for (&spec, (name, code)) in specs.iter().zip(find(&specs, target)?) {
                let kernel = match &options.stand_in {
                    // SAFETY: whoever implements `StandIn` vouches for its images.
                    Some(stand_in) => LoadedKernel::new(
                        name,
                        unsafe { code.with_image(stand_in.image(&spec)) },
                        &device,
                        stand_in.extra_shared_bytes(),
                    ),
                    None => LoadedKernel::new(name, code, &device, 0),
                }?;
                let candidate = Candidate::new(spec, |splits| {
                    kernel.active_clusters(cluster(&spec, splits), device.hardware.sm_count)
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
                dependent_launch: options.launches_dependently(&device),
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

/// A kernel's splits of K join its cluster.
pub(super) fn cluster(spec: &KernelSpec, splits: u32) -> ClusterShape {
    let cluster = spec.config().cluster;
    if spec.features().splits_in_cluster { ClusterShape { n: splits, ..cluster } } else { cluster }
}
