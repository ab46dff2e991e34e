//! The MLP's results, as a table and as JSON.

use std::fmt;

use cutlass_rs::Shape;
use cutlass_rs_support::bench::header::Header;
use cutlass_rs_support::bench::summary::{Score, Summary};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// Bytes read and written by a copy of 1 GiB.
    pub terabytes_per_second: f64,
    pub summary: Summary,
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
    /// With `--tune`, like its plans.
    pub tuned: Option<f64>,
    /// The baseline's elementwise kernel alone, with nothing in L2.
    pub elementwise: f64,
    /// Its bytes a second over the copy's.
    pub elementwise_share: f64,
    /// The gated product's, and the down projection's.
    pub untuned_plans: [String; 2],
    pub tuned_plans: Option<[String; 2]>,
    /// Why any of cuBLASLt's algorithms was skipped.
    pub notes: Vec<String>,
}

impl Row {
    fn shape(&self) -> Shape {
        Shape::new(self.tokens, self.intermediate, self.hidden)
    }

    pub fn score(&self) -> Score {
        let ratio = |ours| self.baseline / ours;
        Score { shape: self.shape(), untuned: ratio(self.untuned), tuned: self.tuned.map(ratio) }
    }

    /// Our columns of the table.
    fn write_ours(&self, f: &mut fmt::Formatter<'_>, time: f64, plans: &[String]) -> fmt::Result {
        writeln!(f, " {time:8.1} {:6.3}  {}", self.baseline / time, plans.join("; "))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { baseline, elementwise, .. } = self;
        let noise = 100.0 * (self.baseline_again / baseline - 1.0).abs();
        let (shape, share) = (self.shape(), 100.0 * self.elementwise_share);
        write!(f, "{shape:>18} {baseline:8.1} {noise:5.1}% {elementwise:11.1} {share:6.0}%")?;
        self.write_ours(f, self.untuned, &self.untuned_plans)?;
        if let Some((time, plans)) = self.tuned.zip(self.tuned_plans.as_ref()) {
            write!(f, "{:>54}", "tuned")?;
            self.write_ours(f, time, plans)?;
        }
        Ok(())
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
             MxNxK baseline  noise elementwise of copy     ours  ratio  plans"
        )?;
        self.rows.iter().try_for_each(|row| write!(f, "{row}"))?;
        for row in &self.rows {
            row.notes.iter().try_for_each(|note| writeln!(f, "Note on {}: {note}", row.shape()))?;
        }
        write!(f, "{}", self.summary)
    }
}
