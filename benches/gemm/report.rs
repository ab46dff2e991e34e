//! The benchmark's results, as a table and as JSON.

use std::fmt;

use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    /// The version of the JSON layout.
    pub format: u32,
    pub gpu: String,
    pub cuda_driver: i32,
    pub cublaslt: usize,
    pub dtype: String,
    pub dependent_launch: bool,
    pub rows: Vec<Row>,
    /// On Blackwell, the microseconds of each reference configuration.
    pub reference: Vec<(String, f64)>,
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
    pub ours: f64,
    pub kernel: String,
}

impl Row {
    fn ratio(&self) -> f64 {
        self.cublaslt_best / self.ours
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launch = if self.dependent_launch { "on" } else { "off" };
        writeln!(
            f,
            "{}, driver {}, cuBLASLt {}, {}, dependent launch {launch}",
            self.gpu, self.cuda_driver, self.cublaslt, self.dtype
        )?;
        writeln!(f, "Times are microseconds. The ratio is cuBLASLt's best time over ours.\n")?;
        writeln!(
            f,
            "{:>18} {:>9} {:>9} {:>6} {:>9} {:>7} {:>6}  kernel",
            "MxNxK", "Lt first", "Lt best", "noise", "ours", "TFLOP/s", "ratio"
        )?;
        for row in &self.rows {
            let Row { m, n, k, cublaslt_default, cublaslt_best, ours, kernel, .. } = row;
            let noise = 100.0 * (row.cublaslt_best_again / cublaslt_best - 1.0).abs();
            let (shape, teraflops) =
                (format!("{m}x{n}x{k}"), 2e-6 * (*m as f64 * *n as f64 * *k as f64) / ours);
            writeln!(
                f,
                "{shape:>18} {cublaslt_default:9.1} {cublaslt_best:9.1} {noise:5.1}% {ours:9.1} {teraflops:7.0} {:6.3}  {kernel}",
                row.ratio()
            )?;
        }
        let mean =
            self.rows.iter().map(|row| row.ratio().ln()).sum::<f64>() / self.rows.len() as f64;
        writeln!(f, "\ngeometric mean {:.3}", mean.exp())?;
        if let [(one_sm, one_sm_time), (two_sm, two_sm_time)] = &self.reference[..] {
            writeln!(f, "\n{one_sm}: {one_sm_time:.1}\n{two_sm}: {two_sm_time:.1}")?;
            writeln!(
                f,
                "1-SM time over 2-SM time, f16 {}: {:.3}",
                crate::shapes::REFERENCE,
                one_sm_time / two_sm_time
            )?;
        }
        Ok(())
    }
}
