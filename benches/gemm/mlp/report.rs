//! The MLP's results, as a table and as JSON.

use std::fmt;

use cutlass_rs::Shape;
use cutlass_rs_support::bench::summary::{
    Header, geometric_mean, worst, write_ratios, write_ratios_heading,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// Bytes read and written by a copy of 1 GiB.
    pub terabytes_per_second: f64,
    pub rows: Vec<Row>,
}

/// Times are medians, in microseconds for the whole layer.
#[derive(Serialize)]
pub struct Row {
    pub tokens: usize,
    pub intermediate: usize,
    pub hidden: usize,
    pub baseline: f64,
    /// The same again in the same rounds, to show the noise.
    pub baseline_again: f64,
    pub untuned: f64,
    pub tuned: f64,
    /// The baseline's elementwise kernel alone, with nothing in L2.
    pub elementwise: f64,
    /// Its bytes a second over the copy's.
    pub elementwise_share: f64,
    /// The gated product's, and the down projection's.
    pub untuned_plans: [String; 2],
    pub tuned_plans: [String; 2],
    /// Why any of cuBLASLt's algorithms was skipped.
    pub notes: Vec<String>,
}

impl Row {
    fn shape(&self) -> Shape {
        Shape::new(self.tokens, self.intermediate, self.hidden)
    }

    fn ratios(&self) -> [f64; 2] {
        [self.baseline / self.untuned, self.baseline / self.tuned]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}Copy rate: {:.2} TB/s.", self.header, self.terabytes_per_second)?;
        writeln!(
            f,
            "An MLP with SwiGLU and a residual: M tokens, N intermediate columns and K hidden ones.\n\
             The baseline is cuBLASLt's best for each product, and an elementwise kernel. That is also\n\
             timed alone, out of L2, against the copy rate; at small M its launch is most of its time.\n\
             Times are microseconds. Ratios are the baseline's time over ours.\n\n             \
             MxNxK baseline  noise elementwise of copy    tuned untuned  tuned  tuned plans"
        )?;
        for row in &self.rows {
            let Row { baseline, elementwise, tuned, tuned_plans: [gate_up, down], .. } = row;
            let noise = 100.0 * (row.baseline_again / baseline - 1.0).abs();
            let (share, [untuned_ratio, tuned_ratio]) =
                (100.0 * row.elementwise_share, row.ratios());
            writeln!(
                f,
                "{:>18} {baseline:8.1} {noise:5.1}% {elementwise:11.1} {share:6.0}% {tuned:8.1} \
                 {untuned_ratio:7.3} {tuned_ratio:6.3}  {gate_up}; {down}",
                row.shape()
            )?;
        }
        for row in &self.rows {
            row.notes.iter().try_for_each(|note| writeln!(f, "Note on {}: {note}", row.shape()))?;
        }
        let ratios: Vec<_> = self.rows.iter().map(Row::ratios).collect();
        write_ratios_heading(f)?;
        write_ratios(f, "Geometric mean", &ratios, geometric_mean)?;
        write_ratios(f, "Worst", &ratios, worst)
    }
}
