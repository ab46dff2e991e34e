//! Attention's results, as a table and as JSON.

use std::fmt;

use cutlass_rs_support::bench::header::Header;
use serde::Serialize;

use super::workloads::Workload;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub header: Header,
    /// Bytes read and written by a copy of 1 GiB.
    pub terabytes_per_second: f64,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub workload: Workload,
    /// The median.
    pub microseconds: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}Copy rate: {:.2} TB/s.\n", self.header, self.terabytes_per_second)?;
        writeln!(f, "           batch mean keys  heads size       µs  rate")?;
        for Row { workload, microseconds } in &self.rows {
            let Workload { lengths, is_decode, heads, key_heads, size, is_fp8 } = workload;
            let bytes = workload.cache_bytes() as f64;
            let share = 1e-4 * bytes / microseconds / self.terabytes_per_second;
            let teraflops = 1e-6 * workload.operations() as f64 / microseconds;
            let (kind, rate) = match is_decode {
                false => ("prefill", format!("{teraflops:.0} TFLOP/s")),
                true => (
                    if *is_fp8 { "decode FP8" } else { "decode" },
                    format!("{share:.0}% of the copy rate, on {:.0} MB", 1e-6 * bytes),
                ),
            };
            let (batch, heads) = (lengths.len(), format!("{heads}/{key_heads}"));
            let keys = workload.keys() / batch;
            writeln!(
                f,
                "{kind:10} {batch:5} {keys:9} {heads:>6} {size:4} {microseconds:8.1}  {rate}"
            )?;
        }
        Ok(())
    }
}
