//! The tests that run kernels. One set of cases serves every [`Backend`], and each test's label says
//! whether it ran natively or under emulation. What this machine cannot run shows as ignored.
//!
//! The filter is a regular expression. With `--prepare`, the tests' kernels are only compiled.

mod harness;
mod oracle;
mod suites;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};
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
    let only_prepares = words.extract_if(.., |word| word == PREPARE).count() > 0;
    let mut arguments = Arguments::from_iter(words);
    let trials = select(&mut arguments)?;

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
fn select(arguments: &mut Arguments) -> Result<Vec<Trial>> {
    let pattern = arguments.filter.take_if(|_| !arguments.exact).unwrap_or_default();
    let pattern = Regex::new(&pattern).context("the filter is a regular expression")?;
    let all = Backend::ALL.iter().flat_map(|&backend| suites::trials(backend));
    Ok(all.filter(|trial| pattern.is_match(trial.test.name())).collect())
}
