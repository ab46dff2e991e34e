//! The tests that run kernels. One set of cases serves every [`Backend`], and each test's label says
//! whether it ran natively or under emulation. What this machine cannot run shows as ignored.

mod automatic;
mod backend;
mod case;
mod check;
mod custom;
mod end_to_end;
mod erased;
mod extremes;
mod factor;
mod faults;
mod format;
mod grouped;
mod host_input;
mod host_matrix;
mod kernels;
mod ladder;
mod late_writes;
mod number;
mod operands;
mod planted;
mod problem;
mod quantized_reference;
mod quantizers;
mod reference;
mod rig;
#[path = "../common/samples.rs"]
mod samples;
mod sharding;
#[path = "../../examples/ladder/steps.rs"]
mod steps;
mod sweep;
mod types;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use backend::Backend;
use libtest_mimic::{Arguments, Trial};

fn main() -> Result<ExitCode> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [flag, folder, pattern] if flag == "--prepare" => {
            kernels::prepare_bundle(Path::new(folder), &pattern.parse()?)?
        }
        [flag, fault] if flag == "--plant" => planted::run_in_this_process(fault)?,
        _ => {
            let trials = Backend::ALL.iter().flat_map(|&backend| trials(backend)).collect();
            return Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn trials(backend: Backend) -> Vec<Trial> {
    let mut trials = Vec::new();
    for spec in kernels::under_test(backend.arch()) {
        let name = format!("kernel::{spec}");
        trials
            .push(backend.trial(&name, backend.obstacle(&spec), move || sweep::run(backend, spec)));
    }
    if matches!(backend, Backend::Sm90 | Backend::Sm100) {
        trials.extend(kernels::only_automatic(backend.arch()).into_iter().map(|spec| {
            backend.trial(&format!("catalogue::{spec}"), None, move || {
                sweep::run_briefly(backend, spec)
            })
        }));
    }
    trials.extend(automatic::trials(backend));
    trials.extend(extremes::trials(backend));
    trials.extend(late_writes::trials(backend));
    trials.extend(end_to_end::trials(backend));
    trials.extend(custom::trials(backend));
    trials.extend(ladder::trials(backend));
    if backend == Backend::Sm80 {
        // Like the sm80 kernels, they run on any GPU.
        trials.extend(quantizers::trials(backend));
    } else {
        // These need TMA, or stream-K.
        trials.extend(faults::trials(backend));
        trials.extend(grouped::trials(backend));
    }
    if backend == Backend::Sm100Emulated {
        trials.extend(planted::trials());
    } else {
        trials.push(sharding::trial(backend));
    }
    trials
}
