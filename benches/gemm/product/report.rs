//! The benchmark's results, as a table and as JSON.

use std::fmt;

use cutlass_rs::Shape;
use cutlass_rs_support::bench::ceilings::{Ceilings, operations};
use cutlass_rs_support::bench::header::Header;
use cutlass_rs_support::bench::summary::{Score, Summary};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// Whose times the ratios divide.
    pub baseline: &'static str,
    pub ceilings: Ceilings,
    pub host: HostTime,
    pub summary: Summary,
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
    pub batch: usize,
    /// The heuristic's first algorithm, or the first stock tile.
    pub baseline_first: f64,
    pub baseline_best: f64,
    /// The same timed again in the same rounds, to show the noise.
    pub baseline_best_again: f64,
    pub untuned: f64,
    /// With `--tune`, like its plan.
    pub tuned: Option<f64>,
    /// What the roofline allows.
    pub floor: f64,
    /// With `--stock-tiles`, the best of them.
    pub stock_plan: Option<String>,
    pub untuned_plan: String,
    pub tuned_plan: Option<String>,
    /// What was left out or changed for cuBLASLt.
    pub notes: Vec<String>,
}

impl Row {
    pub fn shape(&self) -> Shape {
        Shape::new(self.m, self.n, self.k).batched(self.batch)
    }

    pub fn score(&self) -> Score {
        let ratio = |ours| self.baseline_best / ours;
        Score { shape: self.shape(), untuned: ratio(self.untuned), tuned: self.tuned.map(ratio) }
    }

    /// Our columns of the table.
    fn write_ours(&self, f: &mut fmt::Formatter<'_>, time: f64, plan: &str) -> fmt::Result {
        let (teraflops, share) =
            (1e-6 * operations(self.shape()) / time, 100.0 * self.floor / time);
        let ratio = self.baseline_best / time;
        writeln!(f, " {time:8.1} {ratio:6.3} {teraflops:7.0} {share:7.0}%  {plan}")
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { baseline_first: first, baseline_best: best, .. } = self;
        let noise = 100.0 * (self.baseline_best_again / best - 1.0).abs();
        write!(f, "{:>18} {first:8.1} {best:8.1} {noise:5.1}%", self.shape())?;
        let against = self.stock_plan.as_ref().map(|plan| format!(", against {plan}"));
        self.write_ours(
            f,
            self.untuned,
            &(self.untuned_plan.clone() + &against.unwrap_or_default()),
        )?;
        if let Some((time, plan)) = self.tuned.zip(self.tuned_plan.as_ref()) {
            write!(f, "{:>43}", "tuned")?;
            self.write_ours(f, time, plan)?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { header, baseline, ceilings, host, .. } = self;
        write!(f, "{header}")?;
        writeln!(
            f,
            "Ceilings: {:.2} TB/s and {:.0} TFLOP/s.",
            ceilings.terabytes_per_second, ceilings.teraflops
        )?;
        writeln!(f, "Times are microseconds. Ratios are {baseline}'s best time over ours.\n")?;
        writeln!(
            f,
            "             MxNxK    first     best  noise     ours  ratio TFLOP/s roofline  plan"
        )?;
        self.rows.iter().try_for_each(|row| write!(f, "{row}"))?;
        for row in &self.rows {
            row.notes.iter().try_for_each(|note| writeln!(f, "Note on {}: {note}", row.shape()))?;
        }
        write!(f, "{}", self.summary)?;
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
