//! `cutlass-rs check`.

mod attention;
mod machine;
mod numbers;
mod products;
mod reference;
mod samples;

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::Args;
use cutlass_rs::attention::Attention;
use cutlass_rs::config::Target;
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::half::bf16;
use cutlass_rs::linear::Format;
use products::Product;
use reference::{EXPERTS, K, Kind, N};
use samples::Sample;

use crate::jobs::{self, Job};

/// Checks the toolchain and the GPU, and compares each format's products, and attention, with f64.
///
/// It prints a report that can be attached to a bug.
#[derive(Args)]
pub struct Check {
    /// The number of the GPU.
    #[arg(long, default_value_t = 0)]
    device: usize,
}

/// Gives its largest error, as a share of what is allowed.
type Test<'a> = Box<dyn FnOnce(&Arc<CudaStream>) -> Result<f64> + Send + 'a>;

struct Report<'a> {
    out: &'a mut dyn Write,
    failures: usize,
}

impl Report<'_> {
    /// Prints one line, and returns whether it passed.
    fn add(&mut self, subject: &str, outcome: Result<String>) -> Result<bool> {
        match &outcome {
            Ok(found) => writeln!(self.out, "ok      {subject}: {found}")?,
            Err(cause) => writeln!(self.out, "FAILED  {subject}: {cause:#}")?,
        }
        self.failures += usize::from(outcome.is_err());
        Ok(outcome.is_ok())
    }
}

impl Check {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{}\nVariables: {}\n", machine::host(), machine::variables())?;
        let mut report = Report { out, failures: 0 };
        report.add("cache", machine::cache())?;
        let has_toolchain = report.add("toolchain", machine::toolchain())?;
        let (gpu, description) = match machine::gpu(self.device) {
            Ok((context, target, description)) => (Some((context, target)), Ok(description)),
            Err(cause) => (None, Err(cause)),
        };
        report.add("GPU", description)?;
        let target = gpu.as_ref().map_or(Target::Sm80, |(_, target)| *target);
        let compiles = has_toolchain && report.add("compiler", machine::compiling(target))?;
        let Some((context, _)) = gpu.filter(|_| compiles) else {
            bail!("no kernel was run, as that needs both a working toolchain and a supported GPU");
        };

        let (samples, stream) = (Sample::all(EXPERTS * N, K), context.default_stream());
        // They run one at a time, so that a fault shows first in the test that caused it.
        for (label, test) in jobs::run(tests(&samples, target, &context)?) {
            let worst = test.map_err(Into::into).and_then(|test| test(&stream));
            let verdict =
                |worst| format!("the largest error is {:.0}% of its bound", 100.0 * worst);
            report.add(&label, worst.map(verdict))?;
        }
        ensure!(report.failures == 0, "{} of the checks failed", report.failures);
        Ok(writeln!(report.out, "\nEvery check passed.")?)
    }
}

/// Each job builds the kernels of one test.
fn tests<'a>(
    samples: &'a [Sample],
    target: Target,
    context: &'a Arc<CudaContext>,
) -> Result<Vec<Job<'a, Test<'a>>>> {
    let mut layers = vec![(Format::Dense, None)];
    for sample in samples {
        let stored = sample.weights()?;
        layers.push((Format::fastest(stored.format(), true, target), Some(stored)));
    }
    let mut jobs = Vec::new();
    for (format, stored) in layers {
        for (kind, word) in
            [(Kind::Plain, "plain"), (Kind::Gated, "gated"), (Kind::Grouped, "grouped")]
        {
            jobs.push(Job::new(format!("{format}, {word}"), move || {
                let product = Product::build(format, kind, context)?;
                Ok(Box::new(move |stream: &_| product.check(stored, stream)) as Test<'a>)
            }));
        }
    }
    jobs.push(Job::new("attention".to_owned(), || {
        let built = Attention::builder::<bf16>(attention::HEAD_SIZE).build(context)?;
        Ok(Box::new(move |stream: &_| attention::check(&built, stream)) as Test<'a>)
    }));
    Ok(jobs)
}
