//! One bf16 product, from a naive kernel up to the library's. Each step is checked, and timed beside
//! cuBLASLt. docs/ladder.md says what each one buys.

mod contest;
mod roofline;
mod rungs;
mod steps;

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use contest::Contest;
use cutlass_rs::Shape;
use cutlass_rs_support::bench::ceilings::Ceilings;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::method::{Effort, Method};
use roofline::Point;
use rungs::{LARGEST_SIDE, Rung, Skipped};
use steps::GRANULE;

/// Climbs from a naive matrix product to a fast one.
#[derive(Parser)]
struct Options {
    /// Runs only this step. Repeat it for more.
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(rungs::names()))]
    variant: Vec<String>,
    /// M, N and K. Repeat it for more sizes.
    #[arg(long, default_value = "4096", value_parser = side)]
    size: Vec<usize>,
    /// Writes the roofline to this file, and draws it in FILE.svg.
    #[arg(long, value_name = "FILE.csv", value_parser = csv_file)]
    roofline: Option<PathBuf>,
}

fn side(text: &str) -> Result<usize, String> {
    let fits = |side: &usize| (1..=LARGEST_SIDE).contains(side) && side.is_multiple_of(GRANULE);
    text.parse().ok().filter(fits).ok_or(format!(
        "the steps have no code for partial tiles, so a size is a multiple of {GRANULE}, up to {LARGEST_SIDE}"
    ))
}

fn csv_file(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("svg") => Err("the chart gets that name"),
        _ => Ok(path),
    }
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    options.size.sort();
    options.size.dedup();
    let is_wanted = |name: &&str| {
        options.variant.is_empty()
            || options.variant.iter().any(|wanted| wanted.eq_ignore_ascii_case(name))
    };
    let names: Vec<_> = rungs::names().filter(is_wanted).collect();
    if cutlass_rs::gpu_count() == 0 {
        names.iter().for_each(|name| println!("{name:12} skipped: there is no GPU"));
        return Ok(());
    }
    let harness = Harness::new(Method {
        stand_in: None,
        dependent_launch: true,
        ordinary_kernel: false,
        effort: Effort::LAYERS,
    })?;
    print!("{}", harness.header("ladder", "bf16".into())?);
    let rungs = build(&names, &harness)?;

    let burst = Contest::new(&harness, Ceilings::BURST_SHAPE)?;
    // Choosing the algorithm has heated the card, and the ceiling is that of a cool one.
    thread::sleep(std::time::Duration::from_secs(1));
    let ceilings = Ceilings::measure(&harness.stream, |call| burst.baseline(call))?;
    println!(
        "Ceilings: {:.2} TB/s and {:.0} TFLOP/s",
        ceilings.terabytes_per_second, ceilings.teraflops
    );

    let mut points = Vec::new();
    for &side in &options.size {
        println!("\n{:12}         µs  TFLOP/s  of cuBLASLt  of the ceiling", format!("{side}³"));
        let mut contest = Contest::new(&harness, Shape::new(side, side, side))?;
        let mut baseline = None;
        for (&kernel, rung) in names.iter().zip(&rungs) {
            let [ours, theirs] = match rung {
                Ok(rung) => contest.race(rung).context(kernel)?,
                Err(Skipped(reason)) => {
                    println!("{kernel:12} skipped: {reason}");
                    continue;
                }
            };
            points.push(report(Point { kernel, side, microseconds: ours }, theirs, &ceilings));
            baseline = Some(theirs);
        }
        // Its time beside the last rung, which is the one that loads the card as it does.
        let cublaslt = |microseconds| {
            report(Point { kernel: "cuBLASLt", side, microseconds }, microseconds, &ceilings)
        };
        points.extend(baseline.map(cublaslt));
    }
    let gpu = harness.context().name()?;
    options.roofline.map_or(Ok(()), |path| roofline::save(&points, &ceilings, &gpu, &path))
}

/// A step takes some 20 s to compile the first time, so they all do at once.
fn build(names: &[&str], harness: &Harness) -> Result<Vec<Result<Rung, Skipped>>> {
    let context = harness.context();
    thread::scope(|scope| {
        let builds: Vec<_> =
            names.iter().map(|name| scope.spawn(|| Rung::build(name, context))).collect();
        builds.into_iter().map(|build| build.join().expect("a build does not panic")).collect()
    })
}

fn report(point: Point, baseline: f64, ceilings: &Ceilings) -> Point {
    let Point { kernel, microseconds, .. } = point;
    let (teraflops, share) = (point.teraflops(), 100.0 * point.share(ceilings));
    println!(
        "{kernel:12} {microseconds:10.1} {teraflops:8.1} {:12.3} {share:14.1}%",
        baseline / microseconds
    );
    point
}
