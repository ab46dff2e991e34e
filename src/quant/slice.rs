//! Parts of a quantized matrix, on the device and on the host.

use std::ops::Range;

use cutlass_rs_spec::Order;

use super::arrangement::is_tiled;
use super::checkpoint::{ALL_ROWS, row_bytes};
use super::layout::{BLOCK, row_padding};
use super::{Checkpoint, Format, Scheme};
use crate::interleave::GATE_RUN;
use crate::matrix::{BlockStrides, Geometry, Parts};
use crate::runtime::checks;
use crate::{Error, MatRef, Operand, Result};

impl<F: Format> MatRef<'_, F> {
    /// These rows and columns, with their scales. Nothing is copied.
    ///
    /// | Format | Rows start at a multiple of | Columns start at a multiple of |
    /// |---|---|---|
    /// | `Scaled` | 1 | 1, and 16 for the fastest kernels |
    /// | `Groupwise` | 4 | 128 |
    /// | `Blockwise` | 128 | 128 |
    /// | `Nvfp4`, `Mxfp4`, `Mxfp8` | 128 | They are all kept: see [`Checkpoint::slice`] |
    ///
    /// A slice can end anywhere. Cut a stack between its experts, and an interleaved weight at
    /// multiples of 16 rows, where a run of gates starts.
    ///
    /// # Errors
    /// If a range reaches outside the matrix or breaks those rules, or the matrix is a batch.
    pub fn slice(mut self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        checks::exactly(Operand::Quantized, "matrices", self.batch(), 1)?;
        let (geometry, scales) =
            (self.geometry.submatrix(rows.clone(), cols.clone())?, self.scales);
        if is_tiled(F::SCHEME) && cols.len() != self.cols() {
            return Err(Error::TiledColumns {});
        }
        let parts = cut::<F>(&rows, &cols, scales.parts, row_padding(F::SCHEME))?;
        self.scales.parts = parts;
        if let Some(vector) = self.scales.rows.as_mut().filter(|vector| vector.len > 1) {
            *vector = vector.slice(rows.clone());
        }
        // An empty slice may start past the last scale.
        if let Some(vector) = self.scales.blocks.as_mut().filter(|_| geometry.span() > 0) {
            let row = row_start(F::SCHEME, scales.strides, scales.parts.padded(rows.start));
            let group = cols.start / F::SCHEME.columns_per_scale();
            *vector = vector.slice(row + group * scales.strides.groups as usize..vector.len);
        }
        self.geometry = geometry;
        Ok(self)
    }
}

/// The index of the first scale of `row`, which starts a block or a tile.
fn row_start(scheme: Scheme, strides: BlockStrides, row: usize) -> usize {
    let (rows, stride) = match (scheme, strides.rows) {
        (Scheme::Groups, [stride, _]) => (1, stride),
        (_, [None, stride]) => (GATE_RUN, stride),
        (_, [stride, _]) => (BLOCK, stride),
    };
    row / rows * stride.unwrap_or_default() as usize
}

impl<F: Format, V: AsRef<[u8]>> Checkpoint<F, V> {
    /// These rows and columns, such as one rank's shard. It borrows the values, and copies their scales.
    ///
    /// A slice starts where a scale does: at a multiple of 128 rows for `Blockwise`, and of the columns
    /// that share a scale in every format but `Scaled`. It can end anywhere but within a byte. Cut a
    /// stack between its experts, and an interleaved weight at multiples of 16 rows.
    ///
    /// # Errors
    /// If a range reaches outside the matrix, or breaks those rules.
    pub fn slice(&self, rows: Range<usize>, cols: Range<usize>) -> Result<Checkpoint<F, &[u8]>> {
        let whole = Geometry::new(Order::RowMajor, self.rows, self.cols, self.cols);
        let is_empty = whole.submatrix(rows.clone(), cols.clone())?.span() == 0;
        let is_per_tensor = self.rows_per_scale == ALL_ROWS;
        let row_step = if is_per_tensor { 1 } else { self.rows_per_scale };
        let parts = cut::<F>(&rows, &cols, self.parts, row_step)?;
        row_bytes::<F>(cols.len())?;

        let group = cols.start / F::SCHEME.columns_per_scale();
        let groups = group..group + F::SCHEME.groups(cols.len());
        let row = self.parts.padded(rows.start);
        let scaled = (row..row + parts.padded(rows.len())).step_by(row_step);
        let of_row = |row| &self.padded_row_scales(row)[groups.clone()];
        let scales = match is_per_tensor {
            true => self.scales.clone(),
            false => scaled.flat_map(of_row).copied().collect(),
        };
        let is_per_row = self.tensor_scales.len() > 1 && !rows.is_empty();
        let tensor_scales = &self.tensor_scales[if is_per_row { rows.clone() } else { 0..1 }];
        let first = rows.start * self.pitch + row_bytes::<F>(cols.start)?;
        Ok(Checkpoint {
            rows: rows.len(),
            cols: cols.len(),
            values: if is_empty { &[] } else { &self.values.as_ref()[first..] },
            pitch: if is_empty { 0 } else { self.pitch },
            scales,
            rows_per_scale: self.rows_per_scale,
            parts,
            tensor_scales: tensor_scales.to_vec(),
        })
    }
}

/// Refuses ranges that would part scales, and returns the slice's parts.
fn cut<F: Format>(
    rows: &Range<usize>,
    cols: &Range<usize>,
    parts: Parts,
    row_step: usize,
) -> Result<Parts> {
    let check = |dimension, at: usize, step| match at % step {
        0 => Ok(()),
        _ => Err(Error::CutInsideScales { dimension, at, step }),
    };
    if F::SCHEME != Scheme::Rows {
        check("column", cols.start, F::SCHEME.columns_per_scale())?;
    }
    let Some(each) = parts.rows() else {
        return check("row", rows.start, row_step).map(|()| parts);
    };
    check("row", rows.start, each)?;
    check("row", rows.end, each)?;
    Ok(Parts::new(rows.len() / each, each))
}
