//! `GroupedGemm`: the experts' call and lists.

mod erased;
mod faults;
mod own_blocks;
mod sweep;

use std::iter;

use anyhow::Result;
use cutlass_rs::config::{Arch, KernelSpec, Signature};
use cutlass_rs::half::bf16;
use cutlass_rs::quant::Nvfp4;
use cutlass_rs::{Builder, Epilogue, Gemm, GroupedGemm, Inputs, Layouts, Storable};
use cutlass_rs_spec::catalogue;
use cutlass_rs_support::samples;

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

const BF16: Signature = GroupedGemm::<bf16>::SIGNATURE;

/// The signature that is tested with no configuration.
fn unconfigured(arch: Arch) -> Signature {
    if arch == Arch::Sm120 { GroupedGemm::<Nvfp4>::SIGNATURE } else { BF16 }
}

fn automatic(arch: Arch) -> Vec<KernelSpec> {
    catalogue::automatic(arch, unconfigured(arch)).unwrap_or_default()
}

/// The samples of `arch`, and the kernels that a call chooses from.
pub fn under_test(arch: Arch) -> Vec<KernelSpec> {
    let mut specs = samples::accepted();
    specs.retain(|spec| spec.signature().grouped && spec.arch() == arch);
    specs.retain(|spec| !automatic(arch).contains(spec));
    [specs, automatic(arch)].concat()
}

pub fn sweep_trial(backend: Backend, spec: KernelSpec) -> Trial {
    backend.kernel_trial("grouped", spec, move || sweep::run(&Rig::new(backend)?, spec))
}

pub fn trials(backend: Backend) -> Vec<Trial> {
    let any_routing =
        backend.trial("grouped::any_routing_with_no_configuration", None, move || {
            sweep::automatically(&Rig::new(backend)?)
        });
    let has_bf16 = unconfigured(backend.arch()) == BF16;
    let unconfigured = iter::once(any_routing)
        .chain(faults::trials(backend).into_iter().filter(|_| has_bf16))
        .map(|trial| trial.running(automatic(backend.arch())));
    let swept = under_test(backend.arch()).into_iter().map(|spec| sweep_trial(backend, spec));
    swept.chain(unconfigured).chain(own_blocks::trial(backend)).collect()
}

impl Rig {
    /// `builder`'s grouped form, if that has `signature`. With no `spec`, each call chooses its kernel.
    fn grouped_if<I: Inputs, D: Storable, L: Layouts, E: Epilogue>(
        &self,
        signature: Signature,
        builder: Builder<Gemm<I, D, L, E>>,
        spec: Option<KernelSpec>,
    ) -> Result<Option<GroupedGemm<I, D, L, E>>> {
        let of_type = GroupedGemm::<I, D, L, E>::SIGNATURE;
        let packing = signature.packing.filter(|_| of_type.packing.is_some());
        if signature != packing.map_or(of_type, |packing| of_type.with_packing(packing)) {
            return Ok(None);
        }
        let builder = match spec {
            Some(spec) => self.backend.configure(builder, &spec),
            None => self.backend.supply(builder),
        };
        Ok(Some(builder.grouped().build(&self.context)?))
    }
}
