//! Compares the rules with the compiler, on both sides of every limit:
//! `cargo test --test agreement -- [--random N] [--seed N] [FILTER]`. It needs no GPU.

mod random;
mod refused;

use std::iter::repeat_with;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use cutlass_rs::ToolchainError;
use cutlass_rs::config::{Arch, KernelSpec, Target};
use cutlass_rs::internal::{compiler, measure};
use cutlass_rs_build::{Unit, map_in_parallel};
use cutlass_rs_support::{samples, spills};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use random::random_kernel;
use refused::Refused;

#[derive(Parser)]
struct Options {
    /// How many random legal configurations to add to the fixed ones.
    #[arg(long, default_value_t = 12)]
    random: usize,
    /// Seeds those.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Checks only the kernels whose names contain this.
    #[arg(default_value = "")]
    filter: String,
    /// Leaves out the configurations that the rules refuse.
    #[arg(long)]
    accepted_only: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let wanted = |spec: &KernelSpec| spec.to_string().contains(&options.filter);
    let mut random = SmallRng::seed_from_u64(options.seed);
    let legal = repeat_with(|| random_kernel(&mut random)).take(options.random);
    let mut fixed = samples::accepted();
    fixed.retain(|sample| spills::known_limit(sample).is_none());
    fixed.extend(spills::known());
    let accepted: Vec<_> = fixed.iter().copied().chain(legal).filter(wanted).collect();
    let mut refused = if options.accepted_only { Vec::new() } else { refused::samples() };
    refused.retain(|sample| wanted(&sample.spec()));

    // Several to a file is much faster. Any file that fails is retried a kernel at a time below.
    for target in [Target::Sm89, Target::Sm90a, Target::Sm100a, Target::Sm120a] {
        let batch: Vec<_> =
            accepted.iter().copied().filter(|spec| target_of(spec) == target).collect();
        eprintln!("compiling {} kernels for {target}", batch.len());
        compiler()?.gather(&batch, target).ok();
    }
    let mut agreed = map_in_parallel(&accepted, |spec| {
        let usual = if fixed.contains(spec) { 0 } else { spills::RANDOM_LIMIT };
        report(spec.to_string(), check_accepted(spec, spills::known_limit(spec).unwrap_or(usual)))
    });
    agreed.extend(map_in_parallel(&refused, |sample| {
        report(sample.spec().to_string(), check_refused(sample))
    }));

    let failed = agreed.iter().filter(|&&agreed| !agreed).count();
    println!("{} accepted by the rules, {} refused", accepted.len(), refused.len());
    println!("{} passed, {failed} failed", agreed.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn report(name: String, outcome: Result<String>) -> bool {
    match &outcome {
        Ok(note) => println!("ok    {name}: {note}"),
        Err(error) => println!("WRONG {name}: {error:#}"),
    }
    outcome.is_ok()
}

fn target_of(spec: &KernelSpec) -> Target {
    match spec.arch() {
        // Hopper's `mma.sync` has no FP8, and converting it takes more registers.
        Arch::Sm80 if !Target::Sm80.multiplies(spec.signature().a) => Target::Sm89,
        Arch::Sm100 => Target::Sm100a,
        Arch::Sm120 => Target::Sm120a,
        _ => Target::Sm90a,
    }
}

fn compile(spec: &KernelSpec) -> Result<Unit> {
    Ok(compiler()?.gather(&[*spec], target_of(spec))?.remove(0))
}

fn check_accepted(spec: &KernelSpec, spill_limit: u32) -> Result<String> {
    let unit = compile(spec)?;
    let measured = measure(&unit, spec)?.context("the unit lacks its kernel")?;
    let predicted = (spec.stages(), spec.resources().shared_bytes, spec.resources().threads);
    let actual = (measured.stages, measured.shared_bytes, measured.threads);
    ensure!(
        predicted == actual,
        "stages, bytes and threads are {actual:?}, predicted {predicted:?}"
    );
    let spilled = spills::measure(&unit, spec)?;
    ensure!(spilled <= spill_limit, "it spills {spilled} bytes, and its limit is {spill_limit}");
    Ok(format!("{} bytes as predicted, {spilled} spilled", actual.1))
}

fn check_refused(sample: &Refused) -> Result<String> {
    let Err(violation) = KernelSpec::new(sample.signature, sample.config) else {
        bail!("the rules accept it")
    };
    let (spec, rule) = (sample.spec(), violation.rule());
    let error = match (compile(&spec), sample.reason_despite_compiling) {
        (Ok(unit), Some(reason)) => {
            return Ok(format!(
                "{rule:?}; compiles with {} bytes spilled, but {reason}",
                spills::measure(&unit, &spec)?
            ));
        }
        (Ok(_), None) => bail!("refused for {rule:?}, but it compiles"),
        (Err(error), Some(_)) => return Err(error.context("it is listed as one that compiles")),
        (Err(error), None) => error,
    };
    match error.downcast_ref() {
        Some(ToolchainError::Degraded { .. }) => Ok(format!("{rule:?}; ptxas degrades it")),
        // A diagnostic, and not a compiler that was killed.
        Some(ToolchainError::Tool { output, .. }) if output.contains("): error") => {
            Ok(format!("{rule:?}; does not compile"))
        }
        _ => Err(error),
    }
}
