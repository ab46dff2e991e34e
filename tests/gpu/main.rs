//! The tests that run kernels. One set of cases serves every [`Backend`], and each test's label says
//! whether it ran natively or under emulation. What this machine cannot run shows as ignored.
//!
//! The filter is a regular expression. With `--prepare`, the tests' kernels are only compiled.
//! `--first-run` and `--nvidia-list` each put another set of tests in place of the usual one.

mod harness;
mod oracle;
mod suites;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cutlass_rs::config::Arch;
use harness::backend::{Backend, DEVICE, PREPARE};
use harness::prepare::prepare;
use harness::trial::Trial;
use libtest_mimic::Arguments;
use regex::Regex;

fn main() -> Result<ExitCode> {
    let mut words = Vec::from_iter(env::args());
    if let [_, flag, victim, cubin] = &words[..]
        && flag == "--plant"
    {
        suites::planted::run_in_this_process(victim, cubin.as_ref())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut take = |flag| words.extract_if(.., |word| word == flag).count() > 0;
    let only_prepares = take(PREPARE);
    let backends = Backend::ALL.iter().copied();
    let all = match (take("--first-run"), take("--nvidia-list")) {
        (false, false) => backends.flat_map(suites::trials).collect(),
        (true, false) => {
            let native = backends.filter(|one| one.is_available() && !one.is_emulated());
            let all = Vec::from_iter(native.flat_map(suites::first_run));
            ensure!(!all.is_empty(), "this machine has no GPU that the crate supports");
            all
        }
        (false, true) => backends
            .filter(|one| one.arch() == Arch::Sm100)
            .flat_map(suites::nvidia::trials)
            .collect(),
        (true, true) => bail!("--first-run and --nvidia-list are different sets, so pass one"),
    };
    let mut arguments = Arguments::from_iter(words);
    let trials = select(all, &mut arguments)?;

    let runs = |Trial { test, backend, .. }: &&Trial| {
        let is_wanted = !arguments.is_filtered_out(test) && !arguments.is_ignored(test);
        is_wanted && backend.is_available() && !arguments.list
    };
    let running = Vec::from_iter(trials.iter().filter(runs));
    let prepared = DEVICE.filter(|_| !running.is_empty()).map(|device| prepare(&running, device));
    if only_prepares {
        prepared.context("no test that was selected can run on this machine")??;
        return Ok(ExitCode::SUCCESS);
    }
    prepared.transpose()?;
    let tests = trials.into_iter().map(|trial| trial.test).collect();
    Ok(libtest_mimic::run(&arguments, tests).exit_code())
}

/// The tests whose names match the filter, which it takes out of `arguments` unless it is exact.
fn select(all: Vec<Trial>, arguments: &mut Arguments) -> Result<Vec<Trial>> {
    let pattern = arguments.filter.take_if(|_| !arguments.exact).unwrap_or_default();
    let pattern = Regex::new(&pattern).context("the filter is a regular expression")?;
    Ok(all.into_iter().filter(|trial| pattern.is_match(trial.test.name())).collect())
}
