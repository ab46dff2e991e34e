//! The benchmark's results, as a table and as JSON.

use std::fmt;

use cutlass_rs::Shape;
use cutlass_rs_support::bench::ceilings::{Ceilings, operations};
use cutlass_rs_support::bench::summary::{
    Header, geometric_mean, worst, write_ratios, write_ratios_heading,
};
use serde::Serialize;

/// The most tokens in a decode step.
const DECODE: usize = 64;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    pub ceilings: Ceilings,
    pub host: HostTime,
    pub rows: Vec<Row>,
    /// On Blackwell, the microseconds of each reference configuration.
    pub reference: Vec<(String, f64)>,
}

/// Microseconds of the processor's time to enqueue a call.
#[derive(Serialize)]
pub struct HostTime {
    pub cublaslt: f64,
    pub ours: f64,
}

/// Times are medians, in microseconds a call.
#[derive(Serialize)]
pub struct Row {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub cublaslt_default: f64,
    pub cublaslt_best: f64,
    /// The same algorithm timed again in the same rounds, to show the noise.
    pub cublaslt_best_again: f64,
    pub untuned: f64,
    pub tuned: f64,
    /// What the roofline allows.
    pub floor: f64,
    pub untuned_plan: String,
    pub tuned_plan: String,
    /// What was left out or changed for cuBLASLt.
    pub notes: Vec<String>,
}

impl Row {
    pub fn shape(&self) -> Shape {
        Shape::new(self.m, self.n, self.k)
    }

    pub fn untuned_ratio(&self) -> f64 {
        self.cublaslt_best / self.untuned
    }

    pub fn tuned_ratio(&self) -> f64 {
        self.cublaslt_best / self.tuned
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { header, ceilings, host, .. } = self;
        write!(f, "{header}")?;
        writeln!(
            f,
            "Ceilings: {:.2} TB/s and {:.0} TFLOP/s.",
            ceilings.terabytes_per_second, ceilings.teraflops
        )?;
        writeln!(f, "Times are microseconds. Ratios are cuBLASLt's best time over ours.\n")?;
        writeln!(
            f,
            "             MxNxK Lt first  Lt best  noise    tuned TFLOP/s untuned  tuned roofline  tuned plan"
        )?;
        for row in &self.rows {
            let Row { cublaslt_default: first, cublaslt_best: best, tuned, tuned_plan, .. } = row;
            let noise = 100.0 * (row.cublaslt_best_again / best - 1.0).abs();
            let (teraflops, share) =
                (1e-6 * operations(row.shape()) / tuned, 100.0 * row.floor / tuned);
            write!(
                f,
                "{:>18} {first:8.1} {best:8.1} {noise:5.1}% {tuned:8.1} {teraflops:7.0}",
                row.shape()
            )?;
            writeln!(
                f,
                " {:7.3} {:6.3} {share:7.0}%  {tuned_plan}",
                row.untuned_ratio(),
                row.tuned_ratio()
            )?;
        }

        for row in &self.rows {
            row.notes.iter().try_for_each(|note| writeln!(f, "Note on {}: {note}", row.shape()))?;
        }

        let ratios = |most_tokens| -> Vec<_> {
            let rows = self.rows.iter().filter(|row| row.m <= most_tokens);
            rows.map(|row| [row.untuned_ratio(), row.tuned_ratio()]).collect()
        };
        let (all, decode) = (ratios(usize::MAX), ratios(DECODE));
        write_ratios_heading(f)?;
        write_ratios(f, "Geometric mean", &all, geometric_mean)?;
        write_ratios(f, "Geometric mean, M up to 64", &decode, geometric_mean)?;
        write_ratios(f, "Worst", &all, worst)?;
        writeln!(
            f,
            "\nHost time a call: {:.2} for cuBLASLt, {:.2} for ours",
            host.cublaslt, host.ours
        )?;

        if let [(one_sm, one_sm_time), (two_sm, two_sm_time)] = &self.reference[..] {
            writeln!(f, "\n{one_sm}: {one_sm_time:.1}\n{two_sm}: {two_sm_time:.1}")?;
            writeln!(
                f,
                "1-SM time over 2-SM time, f16 {}: {:.3}",
                cutlass_rs_support::bench::shapes::REFERENCE,
                one_sm_time / two_sm_time
            )?;
        }
        Ok(())
    }
}
