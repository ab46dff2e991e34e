//! The parts that every mode's report has.

use std::fmt;

use cutlass_rs::Plan;
use serde::Serialize;

/// The version of the JSON layout.
pub const FORMAT: u32 = 2;

#[derive(Serialize)]
pub struct Header {
    pub format: u32,
    /// As `--mode` names it. The rest of the JSON depends on it.
    pub mode: &'static str,
    pub gpu: String,
    pub cuda_driver: i32,
    pub cublaslt: usize,
    pub dtype: String,
    pub dependent_launch: bool,
    pub quick: bool,
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gpu, cuda_driver, cublaslt, dtype, .. } = self;
        let launch = if self.dependent_launch { "on" } else { "off" };
        writeln!(
            f,
            "{gpu}, driver {cuda_driver}, cuBLASLt {cublaslt}, {dtype}, dependent launch {launch}"
        )?;
        if self.quick {
            writeln!(f, "A quick run, with fewer and shorter replays: not for publishing.")?;
        }
        Ok(())
    }
}

pub fn describe(plan: Plan) -> String {
    match (plan.kernel.config(), plan.splits) {
        (config, 1) if plan.follows_traversal() => {
            format!("{config} {:?} swizzle {}", plan.raster, plan.swizzle as u8)
        }
        (config, splits) => format!("{config} split {splits}"),
    }
}

/// The heading of the lines that [`write_ratios`] writes.
pub fn write_ratios_heading(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    writeln!(f, "\n{:28} untuned  tuned", "")
}

/// One line that sums up pairs of untuned and tuned ratios, unless there are none.
pub fn write_ratios(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    ratios: &[[f64; 2]],
    reduce: fn(&[f64]) -> f64,
) -> fmt::Result {
    if ratios.is_empty() {
        return Ok(());
    }
    let [untuned, tuned] =
        [0, 1].map(|side| reduce(&Vec::from_iter(ratios.iter().map(|pair| pair[side]))));
    writeln!(f, "{name:28} {untuned:7.3} {tuned:6.3}")
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub fn worst(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}
