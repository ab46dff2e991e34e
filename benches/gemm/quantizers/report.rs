//! The quantizers' results, as a table and as JSON.

use std::fmt;

use cutlass_rs_support::bench::header::Header;
use cutlass_rs_support::bench::summary::worst;
use serde::Serialize;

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
    pub name: &'static str,
    pub rows: usize,
    pub cols: usize,
    /// The median.
    pub microseconds: f64,
    /// How often the input must be read.
    pub reads: usize,
    pub input_bytes: usize,
    /// Values and scales, without padding.
    pub output_bytes: usize,
}

impl Row {
    fn terabytes_per_second(&self, reads: usize) -> f64 {
        1e-6 * (reads * self.input_bytes + self.output_bytes) as f64 / self.microseconds
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}Copy rate: {:.2} TB/s.", self.header, self.terabytes_per_second)?;
        writeln!(
            f,
            "A rate counts the bytes that must move: the input, the values and the scales. A dynamic scale\n\
             for a whole tensor must read the input twice. The last column counts only one read.\n\n\
             {:24}       input       µs reads  TB/s of copy one read",
            ""
        )?;
        let percent =
            |row: &Row, reads| 100.0 * row.terabytes_per_second(reads) / self.terabytes_per_second;
        for row @ Row { name, rows, cols, microseconds, reads, .. } in &self.rows {
            writeln!(
                f,
                "{name:24} {:>11} {microseconds:8.1} {reads:5} {:5.2} {:6.0}% {:7.0}%",
                format!("{rows}x{cols}"),
                row.terabytes_per_second(*reads),
                percent(row, *reads),
                percent(row, 1)
            )?;
        }
        let shares: Vec<_> = self.rows.iter().map(|row| percent(row, row.reads)).collect();
        writeln!(f, "\nWorst: {:.0}% of the copy rate", worst(&shares))
    }
}
