//! The tests themselves.

mod attention;
mod automatic;
mod cooperative;
mod custom;
mod elastic;
mod end_to_end;
mod extremes;
mod faults;
mod grouped;
mod ladder;
mod late_writes;
mod linear;
mod norm;
pub mod nvidia;
mod own_buffers;
mod packing;
pub mod planted;
mod quantizers;
mod routing;
mod scratch;
mod sharding;
mod sweep;
mod templates;
mod tensor_memory;
mod weight_only;

use std::collections::HashSet;

use cutlass_rs::config::{Arch, KernelSpec, Signature};

use crate::harness::backend::{Backend, DEVICE};
use crate::harness::kernels;
use crate::harness::trial::Trial;

/// One kernel of each schedule, for each kind of input and output that it takes.
pub fn first_run(backend: Backend) -> Vec<Trial> {
    let mut seen = HashSet::new();
    let is_new = |spec: &KernelSpec| {
        let types @ Signature { a, b, scaling, grouped, .. } = spec.signature();
        let narrow = (types.packing.is_some(), types.d.bits() == 4);
        backend.obstacle(spec).is_none()
            && seen.insert((spec.config().schedule, a, b, scaling, grouped, narrow))
    };
    let arch = backend.arch();
    let all = [kernels::under_test(arch), kernels::only_automatic(arch), grouped::under_test(arch)];
    let trial = |spec: KernelSpec| match spec.signature().grouped {
        true => grouped::sweep_trial(backend, spec),
        false => backend.kernel_trial("kernel", spec, move || sweep::run_briefly(backend, spec)),
    };
    let mut trials = Vec::from_iter(all.into_iter().flatten().filter(is_new).map(trial));
    if matches!(backend, Backend::Sm80 | Backend::Sm90) {
        let is_sampled = |trial: &Trial| trial.test.name().ends_with("random::bf16_bf16_128");
        trials.extend(attention::trials(backend).into_iter().filter(is_sampled));
    }
    trials
}

pub fn trials(backend: Backend) -> Vec<Trial> {
    let mut trials = Vec::new();
    for spec in kernels::under_test(backend.arch()) {
        trials.push(backend.kernel_trial("kernel", spec, move || sweep::run(backend, spec)));
    }
    // Emulation is too slow for all of sm100's.
    if backend != Backend::Sm100Emulated {
        trials.extend(kernels::only_automatic(backend.arch()).into_iter().map(|spec| {
            backend.kernel_trial("catalogue", spec, move || sweep::run_briefly(backend, spec))
        }));
    }
    trials.extend(automatic::trials(backend));
    trials.extend(end_to_end::trials(backend));
    trials.extend(own_buffers::trials(backend));
    trials.extend(grouped::trials(backend));
    trials.extend(linear::trials(backend));
    if backend.arch() == Arch::Sm120 {
        // The rest have other types than NVFP4 and MX, and so sm80's kernels.
        return trials;
    }
    if !backend.is_emulated() {
        trials.extend(weight_only::trials(backend));
    }
    if matches!(backend, Backend::Sm80 | Backend::Sm90) {
        trials.extend(attention::trials(backend));
    }
    trials.extend(automatic::bf16_trials(backend));
    trials.extend(elastic::trials(backend));
    trials.extend(extremes::trials(backend));
    trials.extend(late_writes::trials(backend));
    trials.extend(custom::trials(backend));
    trials.extend(cooperative::trial(backend));
    trials.extend(ladder::trials(backend));
    if backend == Backend::Sm80 {
        // Like the sm80 kernels, they run on any GPU.
        trials.extend(quantizers::trials(backend));
        trials.extend(packing::trials(backend));
        trials.extend(norm::trials(backend));
        trials.extend(routing::trials(backend));
        trials.extend(scratch::trials(backend));
    } else {
        // These need TMA, or stream-K.
        trials.extend(faults::trials(backend));
    }
    if backend.arch() == Arch::Sm100 {
        trials.extend(templates::trials(backend));
        trials.extend(ladder::library_trials(backend));
    }
    if backend == Backend::Sm100Emulated {
        trials.push(tensor_memory::trial());
        trials.extend(planted::trials());
    } else if DEVICE.is_none_or(|target| target.base().arch() == backend.arch()) {
        // The example takes the GPU's best kernels.
        trials.push(sharding::trial(backend));
    }
    trials
}
