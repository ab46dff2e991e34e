//! The experts' results, as a table and as JSON.

use std::fmt;

use cutlass_rs::Shape;
use cutlass_rs_support::bench::ceilings::operations;
use cutlass_rs_support::bench::header::Header;
use cutlass_rs_support::bench::summary::{geometric_mean, worst};
use serde::Serialize;

use super::routing::{EXPERTS, Routing, TOP};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// Bytes read and written by a copy of 1 GiB.
    pub terabytes_per_second: f64,
    pub rows: Vec<Row>,
}

/// Times are medians, in microseconds for all the experts.
#[derive(Serialize)]
pub struct Row {
    pub tokens: usize,
    pub n: usize,
    pub k: usize,
    pub routing: Routing,
    pub ours: f64,
    /// The same again in the same rounds, to show the noise.
    pub ours_again: f64,
    pub cublas_grouped: f64,
    pub cublaslt_loop: f64,
    /// Of the experts that have rows.
    pub active_weight_bytes: usize,
    pub kernel: String,
    /// For `pytorch_experts.py`, which times the same routing.
    pub offsets: Vec<usize>,
}

impl Row {
    fn ratio(&self) -> f64 {
        self.cublas_grouped.min(self.cublaslt_loop) / self.ours
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}Copy rate: {:.2} TB/s.", self.header, self.terabytes_per_second)?;
        writeln!(
            f,
            "{EXPERTS} experts of N×K, and M tokens that each go to {TOP}. Times are microseconds. The ratio is\n\
             the faster baseline's time over ours. The share is the rate at which the active experts'\n\
             weights stream, over the copy's.\n\n           \
             MxNxK routing  grouped     loop     ours  noise  ratio  share TFLOP/s  kernel"
        )?;
        for row in &self.rows {
            let Row { tokens, n, k, cublas_grouped, cublaslt_loop, ours, ref kernel, .. } = *row;
            let noise = 100.0 * (row.ours_again / ours - 1.0).abs();
            let share = 1e-4 * row.active_weight_bytes as f64 / ours / self.terabytes_per_second;
            let teraflops = 1e-6 * operations(Shape::new(tokens * TOP, n, k)) / ours;
            writeln!(
                f,
                "{:>16} {:>7} {cublas_grouped:8.1} {cublaslt_loop:8.1} {ours:8.1} {noise:5.1}% {:6.3} \
                 {share:5.0}% {teraflops:7.0}  {kernel}",
                Shape::new(tokens, n, k),
                format!("{:?}", row.routing).to_lowercase(),
                row.ratio()
            )?;
        }
        let ratios: Vec<_> = self.rows.iter().map(Row::ratio).collect();
        writeln!(
            f,
            "\nGeometric mean {:6.3}\nWorst          {:6.3}",
            geometric_mean(&ratios),
            worst(&ratios)
        )
    }
}
