//! The configurations of CUTLASS's own sm100 tests. One that the rules refuse shows as ignored, with why.

use cutlass_rs::config::KernelSpec;
use cutlass_rs_support::samples;

use super::sweep;
use crate::harness::backend::Backend;
use crate::harness::trial::Trial;

pub fn trials(backend: Backend) -> Vec<Trial> {
    let lines = include_str!("nvidia.txt").lines().filter(|line| !line.starts_with('#'));
    let trial = |(signature, config)| match KernelSpec::new(signature, config) {
        Ok(spec) => {
            let spec = backend.nearest(spec);
            backend.kernel_trial("nvidia", spec, move || sweep::run_briefly(backend, spec))
        }
        Err(violation) => {
            let name = format!("nvidia::{}", KernelSpec::unchecked(signature, config));
            backend.trial(&name, Some(&violation.to_string()), move || Err(violation.into()))
        }
    };
    lines.flat_map(samples::parse).map(trial).collect()
}
