//! Fits the cost model's constants to the timings of `cargo bench --bench gemm -- --mode plans`.
//! docs/selection.md has the commands.

mod least_squares;
mod report;
mod timings;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cutlass_rs_spec::select::Fitted;
use timings::Contest;

/// What matters most is the order of one shape's plans, so this much of their common error is forgiven.
const FORGIVEN: f64 = 0.7;
/// How fast a plan's weight falls as it is slower than its shape's best.
const FOCUS: f64 = 3.0;
/// Holds a constant that the timings say little about near its present value.
const RELUCTANCE: f64 = 0.005;
const WORST_SHOWN: usize = 5;

#[derive(Parser)]
struct Options {
    /// The benchmark's JSON files.
    #[arg(required = true)]
    timings: Vec<PathBuf>,
    /// Fits the constants of the source files whose paths contain this, and rewrites those files.
    /// It can be repeated. Without it, the present constants are only scored.
    #[arg(long, value_name = "WORD")]
    rewrite: Vec<String>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut contests = Vec::new();
    for path in &options.timings {
        contests.extend(timings::read(path).with_context(|| path.display().to_string())?);
    }
    ensure!(!contests.is_empty(), "the files have no timings");
    report(&contests);
    if options.rewrite.is_empty() {
        return Ok(());
    }
    let is_chosen =
        |constant: &&Fitted| options.rewrite.iter().any(|word| constant.file.contains(word));
    let constants = Vec::from_iter(Fitted::all().filter(is_chosen));
    ensure!(
        !constants.is_empty(),
        "no file with constants has any of {:?} in its path",
        options.rewrite
    );

    // Each parameter is the logarithm of a factor, so that no constant changes its sign.
    let initial = Vec::from_iter(constants.iter().map(|constant| constant.get()));
    let apply = |parameters: &[f64]| {
        for ((constant, initial), parameter) in constants.iter().zip(&initial).zip(parameters) {
            constant.set(initial * parameter.exp() as f32);
        }
    };
    apply(&least_squares::minimize(constants.len(), |parameters| {
        apply(parameters);
        let changes = parameters.iter().map(|parameter| RELUCTANCE * parameter);
        contests.iter().flat_map(residuals).chain(changes).collect()
    }));
    report(&contests);
    constants.into_iter().try_for_each(rewrite)
}

/// Every shape has the same weight in all.
fn residuals(contest: &Contest) -> Vec<f64> {
    let best = contest.best();
    let weights = Vec::from_iter(contest.times().map(|time| (-FOCUS * (time / best - 1.0)).exp()));
    let errors =
        contest.estimates().zip(contest.times()).map(|(estimate, time)| (estimate / time).ln());
    let (errors, total) = (Vec::from_iter(errors), weights.iter().sum::<f64>());
    let mean =
        errors.iter().zip(&weights).map(|(error, weight)| error * weight).sum::<f64>() / total;
    let residual =
        |(error, weight): (&f64, &f64)| (weight / total).sqrt() * (error - FORGIVEN * mean);
    errors.iter().zip(&weights).map(residual).collect()
}

fn report(contests: &[Contest]) {
    let regret = |contest: &Contest| {
        let [chosen, best] = [least(contest.estimates()), least(contest.times())];
        let time = contest.times().nth(chosen).expect("it is one of the plans");
        let (chosen, best) = (contest.describe(chosen), contest.describe(best));
        (
            time / contest.best(),
            format!("{}\n    chosen {chosen}\n    best   {best}", contest.shape),
        )
    };
    let mut regrets = Vec::from_iter(contests.iter().map(regret));
    regrets.sort_by(|a, b| b.0.total_cmp(&a.0));
    let count = regrets.len();
    let mean = (regrets.iter().map(|(regret, _)| regret.ln()).sum::<f64>() / count as f64).exp();
    println!("Over {count} shapes, the chosen plan takes {mean:.3} times as long as the best.");
    for (regret, plans) in regrets.iter().take(WORST_SHOWN) {
        println!("  {regret:.2} at {plans}");
    }
}

fn least(values: impl Iterator<Item = f64>) -> usize {
    values.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).expect("a contest has a plan").0
}

fn rewrite(constant: &Fitted) -> Result<()> {
    // The compiler names a file from the root of the workspace.
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(constant.file);
    let mut source = fs::read_to_string(&path)?;
    let declaration = format!(" {} = ", constant.name);
    let start = source.find(&declaration).with_context(|| constant.name)? + declaration.len();
    let end = start + source[start..].find(';').with_context(|| constant.name)?;
    let three_figures: f32 = format!("{:.2e}", constant.get()).parse()?;
    source.replace_range(start..end, &format!("{three_figures:?}"));
    Ok(fs::write(path, source)?)
}
