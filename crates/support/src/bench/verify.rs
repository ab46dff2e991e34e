//! Checks a spread of a result's elements against `f64`.

use anyhow::{Result, ensure};
use cudarc::driver::CudaSlice;

use super::noise::Number;

const ROWS: usize = 6;
const COLUMNS: usize = 12;

/// Allows bf16's rounding of a sum, and of the partial sums of a split.
pub const ROUNDING: f64 = 1.0 / 64.0;

/// What an element should be.
#[derive(Clone, Copy)]
pub struct Exact {
    pub value: f64,
    /// How large the sums on the way to it are, which sets the error even where they cancel.
    pub size: f64,
}

impl Exact {
    pub fn dot(x: impl Iterator<Item = f64>, w: impl Iterator<Item = f64>) -> Self {
        let terms = x.zip(w).map(|(x, w)| x * w);
        let (value, squares) =
            terms.fold((0.0, 0.0), |(sum, squares), term| (sum + term, squares + term * term));
        Self { value, size: f64::sqrt(squares) }
    }
}

/// Some elements of a matrix, by row and then by column.
pub struct Expected {
    rows: Vec<(usize, Vec<(usize, Exact)>)>,
    tolerance: f64,
}

impl Expected {
    /// An element may be off by `tolerance` times its magnitude plus its size.
    pub fn new(
        [rows, cols]: [usize; 2],
        tolerance: f64,
        mut exact: impl FnMut(usize, usize) -> Exact,
    ) -> Self {
        let row = |row| (row, spread(cols, COLUMNS).map(|col| (col, exact(row, col))).collect());
        Self { rows: Self::rows(rows).map(row).collect(), tolerance }
    }

    /// The rows that are checked, of a matrix that has `count`.
    pub fn rows(count: usize) -> impl Iterator<Item = usize> {
        spread(count, ROWS)
    }

    /// The rows of `result` are `ld` elements apart.
    pub fn check<T: Number>(&self, result: &CudaSlice<T>, ld: usize) -> Result<()> {
        for (row, elements) in &self.rows {
            let got = download_row(result, *row, ld)?;
            for &(col, Exact { value, size }) in elements {
                let got = got[col].widen();
                ensure!(
                    (got - value).abs() <= self.tolerance * (value.abs() + size),
                    "element [{row}, {col}] is {got}, and should be {value}"
                );
            }
        }
        Ok(())
    }
}

pub fn download_row<T: Number>(matrix: &CudaSlice<T>, row: usize, ld: usize) -> Result<Vec<T>> {
    Ok(matrix.stream().clone_dtoh(&matrix.slice(row * ld..(row + 1) * ld))?)
}

/// Up to `count` indices from the first to the last.
fn spread(extent: usize, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(extent);
    (0..count).map(move |step| step * (extent - 1) / (count - 1).max(1))
}
