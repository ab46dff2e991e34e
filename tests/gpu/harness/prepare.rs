//! Compiles the code of many tests together: several kernels to a file, and a file on every core.

use std::thread;
use std::time::Instant;

use anyhow::Result;
use cutlass_rs::config::{Arch, KernelSpec, Target};
use cutlass_rs::internal::compiler;
use cutlass_rs_build::map_in_parallel;
use cutlass_rs_spec::{Instantiation, SetupSpec};

use super::emulation;
use super::kernels::{is_built_in, without_repeats};
use super::trial::{Compile, Trial};

/// Fills the cache for `trials`, which all can run on `device`. What it holds is not compiled again.
pub fn prepare(trials: &[&Trial], device: Target) -> Result<()> {
    let [native, emulated] = [false, true].map(|is_emulated| {
        let trials = trials.iter().filter(|trial| trial.backend.is_emulated() == is_emulated);
        without_repeats(trials.flat_map(|trial| trial.kernels.iter().copied()))
    });
    let start = Instant::now();
    eprintln!("preparing {} native and {} emulated kernels", native.len(), emulated.len());

    // The setups are not emulated.
    let grouped = native.iter().chain(&emulated).filter(|spec| spec.signature().grouped);
    let setups = Vec::from_iter(grouped.map(SetupSpec::of));
    let native = Vec::from_iter(native.into_iter().filter(|spec| !is_built_in(spec, device)));
    let gather_emulated = |arch| {
        let target = emulation::target(arch);
        let is_for_it = |spec: &&KernelSpec| emulation::target(spec.arch()) == target;
        gather(&Vec::from_iter(emulated.iter().filter(is_for_it).copied()), target)
    };
    thread::scope(|scope| {
        let jobs = [
            scope.spawn(|| gather(&native, device)),
            scope.spawn(|| gather_emulated(Arch::Sm100)),
            scope.spawn(|| gather_emulated(Arch::Sm120)),
            scope.spawn(|| gather(&setups, device)),
        ];
        jobs.into_iter().try_for_each(|job| job.join().expect("compiling does not panic"))
    })?;

    let lower =
        |spec: KernelSpec| -> Compile { Box::new(move || emulation::image(&spec).map(drop)) };
    let lowering = Vec::from_iter(emulated.into_iter().map(lower));
    // The long jobs come first, so that the short ones fill the cores at the end.
    let jobs = Vec::from_iter(trials.iter().flat_map(|trial| &trial.compile).chain(&lowering));
    map_in_parallel(&jobs, |job| job()).into_iter().collect::<Result<()>>()?;
    eprintln!("prepared in {:.0?}", start.elapsed());
    Ok(())
}

fn gather(specs: &[impl Instantiation], target: Target) -> Result<()> {
    // A test of built-in kernels needs no toolchain.
    if !specs.is_empty() {
        compiler()?.gather(specs, target)?;
    }
    Ok(())
}
