//! The tests that run kernels. One set of cases serves every [`Backend`], and each test's label says
//! whether it ran natively or under emulation. What this machine cannot run shows as ignored.

mod harness;
mod oracle;
mod suites;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use harness::backend::Backend;
use harness::kernels;
use libtest_mimic::Arguments;
use suites::{planted, trials};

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
