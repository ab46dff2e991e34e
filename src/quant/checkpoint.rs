//! A quantized matrix in host memory.

use std::fmt;

use cutlass_rs_spec::DataType;
use float8::{F8E4M3, F8E5M2};

use super::borrowed::check_row_scales;
use super::layout::BLOCK;
use super::{Format, Nvfp4, ScaleLayout, Scheme};
use crate::interleave::{GATE_RUN, check_halves};
use crate::runtime::checks;
use crate::{Error, Operand, Result};

/// The `rows_per_scale` of a scale for the whole tensor.
pub(super) const ALL_ROWS: usize = usize::MAX;

/// A quantized matrix on the host, as checkpoints store it: values and scales both row-major, with no
/// padding. [`Quantized::upload`](super::Quantized::upload) converts it to the kernels' layout.
pub struct Checkpoint<F: Format> {
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) values: Vec<u8>,
    pub(super) scales: Vec<F::Scale>,
    pub(super) rows_per_scale: usize,
    /// NVFP4's second scale: one, or once interleaved or stacked one for each row. Other formats have a 1.
    pub(super) tensor_scales: Vec<f32>,
}

impl<F: Format> Checkpoint<F> {
    /// Takes a matrix's bytes and its scales. Sizes that are not whole groups or blocks are rounded
    /// up in counting the scales.
    ///
    /// # Errors
    /// If either has the wrong length, or a 4-bit matrix has an odd number of columns.
    pub fn new(rows: usize, cols: usize, values: Vec<u8>, scales: Vec<F::Scale>) -> Result<Self> {
        ScaleLayout::new(F::SCHEME, rows, cols)?;
        checks::exactly(Operand::Quantized, "bytes", values.len(), rows * row_bytes::<F>(cols)?)?;
        let is_per_tensor = F::SCHEME == Scheme::Rows && scales.len() == 1;
        let rows_per_scale = if is_per_tensor { ALL_ROWS } else { F::SCHEME.rows_per_scale() };
        let (has, needs) = (scales.len(), rows.div_ceil(rows_per_scale) * F::SCHEME.groups(cols));
        if F::SCHEME == Scheme::Rows {
            check_row_scales(has, rows, cols)?;
        } else if has != needs {
            return Err(Error::WrongScales { rows, cols, has, needs: needs.to_string() });
        }
        Ok(Self { rows, cols, values, scales, rows_per_scale, tensor_scales: vec![1.0] })
    }

    /// Makes the weight of a [`Gated`](crate::Gated) product, as [`interleave`](crate::interleave)
    /// does. Every element keeps its scale, so nothing is rounded again. The result is not in a
    /// layout that [`new`](Self::new) takes: store the halves, and interleave as you load them.
    ///
    /// # Errors
    /// If the shapes differ, the rows are not a multiple of 8, or blockwise halves are themselves
    /// interleaved.
    pub fn interleave(gate: &Self, up: &Self) -> Result<Self> {
        check_halves([gate.rows, gate.cols], [up.rows, up.cols])?;
        if F::SCHEME == Scheme::Blocks {
            for (operand, half) in [(Operand::Gate, gate), (Operand::Up, up)] {
                checks::exactly(operand, "rows to a scale", half.rows_per_scale, BLOCK)?;
            }
        }
        let sources = (0..2 * gate.rows).map(|row| {
            ([gate, up][row / GATE_RUN % 2], row / (2 * GATE_RUN) * GATE_RUN + row % GATE_RUN)
        });
        let rows_per_scale = ScaleLayout::new(F::SCHEME, 2 * gate.rows, gate.cols)?.row_step();
        Ok(Self::from_rows(sources, gate.cols, rows_per_scale))
    }

    /// Puts each expert's weight under the last one's, for
    /// [`GroupedGemm::experts`](crate::GroupedGemm::experts). Every element keeps its scales, those
    /// of its whole tensor included.
    ///
    /// # Errors
    /// [`Error::InProblem`] for a weight that has another shape than the first, or that ends within a
    /// block.
    pub fn stack(experts: &[Self]) -> Result<Self> {
        let [first, ..] = experts else { return Self::new(0, 0, Vec::new(), Vec::new()) };
        let step =
            |expert: &Self| if F::SCHEME == Scheme::Blocks { expert.rows_per_scale } else { 1 };
        for (index, expert) in experts.iter().enumerate() {
            let same = |what, has, needs| checks::exactly(Operand::Quantized, what, has, needs);
            same("rows", expert.rows, first.rows)
                .and(same("columns", expert.cols, first.cols))
                .and(same("rows to a scale", step(expert), step(first)))
                .and(checks::multiple(Operand::Quantized, "rows", expert.rows, step(first)))
                .map_err(|cause| Error::InProblem { index, cause: Box::new(cause) })?;
        }
        ScaleLayout::new(F::SCHEME, experts.len() * first.rows, first.cols)?;
        let sources =
            experts.iter().flat_map(|expert| (0..expert.rows).map(move |row| (expert, row)));
        Ok(Self::from_rows(sources, first.cols, step(first)))
    }

    /// Each of `sources` is a matrix and one of its rows.
    fn from_rows<'a>(
        sources: impl Iterator<Item = (&'a Self, usize)> + Clone,
        cols: usize,
        rows_per_scale: usize,
    ) -> Self {
        let (rows, scaled) = (sources.clone().count(), sources.clone().step_by(rows_per_scale));
        Self {
            rows,
            cols,
            values: sources.clone().flat_map(|(source, row)| source.row(row)).copied().collect(),
            scales: scaled.flat_map(|(source, row)| source.row_scales(row)).copied().collect(),
            rows_per_scale,
            tensor_scales: match F::SCHEME {
                Scheme::Nvfp4 if rows > 0 => {
                    sources.map(|(source, row)| source.tensor_scale(row)).collect()
                }
                _ => vec![1.0],
            },
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The values' bytes.
    pub fn values(&self) -> &[u8] {
        &self.values
    }

    /// The scales. Interleaved, a blockwise matrix has a row of them for every 8 of its rows.
    pub fn scales(&self) -> &[F::Scale] {
        &self.scales
    }

    /// The numbers that the matrix stands for, row-major.
    pub fn dequantize(&self) -> Vec<f64> {
        let element = |row: usize, col: usize| {
            let scale = self.row_scales(row)[col / F::SCHEME.columns_per_scale()].into();
            decode_value(F::DATA_TYPE, self.row(row), col)
                * decode_scale(F::SCHEME, scale)
                * f64::from(self.tensor_scale(row))
        };
        (0..self.rows).flat_map(|row| (0..self.cols).map(move |col| element(row, col))).collect()
    }

    pub(super) fn row(&self, row: usize) -> &[u8] {
        let bytes = self.values.len() / self.rows;
        &self.values[row * bytes..][..bytes]
    }

    pub(super) fn row_scales(&self, row: usize) -> &[F::Scale] {
        let groups = F::SCHEME.groups(self.cols);
        &self.scales[row / self.rows_per_scale * groups..][..groups]
    }

    fn tensor_scale(&self, row: usize) -> f32 {
        self.tensor_scales[row % self.tensor_scales.len()]
    }
}

impl Checkpoint<Nvfp4> {
    /// Sets the scale that multiplies all the others. It starts as 1. Set each half's before you
    /// [`interleave`](Self::interleave), since this replaces both.
    #[must_use]
    pub fn with_tensor_scale(self, scale: f32) -> Self {
        Self { tensor_scales: vec![scale], ..self }
    }

    /// That scale or, if matrices were interleaved or stacked, each row's.
    pub fn tensor_scales(&self) -> &[f32] {
        &self.tensor_scales
    }
}

pub(super) fn row_bytes<F: Format>(cols: usize) -> Result<usize> {
    let per_byte = 8 / F::DATA_TYPE.bits() as usize;
    checks::multiple(Operand::Quantized, "columns", cols, per_byte)?;
    Ok(cols / per_byte)
}

fn decode_value(data_type: DataType, row: &[u8], col: usize) -> f64 {
    match data_type {
        DataType::E2m1 => {
            let bits = usize::from(row[col / 2] >> (col % 2 * 4));
            [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][bits & 7] * [1.0, -1.0][bits >> 3 & 1]
        }
        DataType::E4m3 => F8E4M3::from_bits(row[col]).to_f64(),
        DataType::E5m2 => F8E5M2::from_bits(row[col]).to_f64(),
        _ => row[col].cast_signed().into(),
    }
}

/// `stored` is an `f32` scale, or the bits of an 8-bit one.
fn decode_scale(scheme: Scheme, stored: f64) -> f64 {
    match (scheme, stored as u8) {
        (Scheme::Nvfp4, bits) => F8E4M3::from_bits(bits).to_f64(),
        (Scheme::Mx, u8::MAX) => f64::NAN,
        (Scheme::Mx, exponent) => 2f64.powi(i32::from(exponent) - 127),
        _ => stored,
    }
}

impl<F: Format> Clone for Checkpoint<F> {
    fn clone(&self) -> Self {
        let Self { values, scales, tensor_scales, .. } = self;
        Self {
            values: values.clone(),
            scales: scales.clone(),
            tensor_scales: tensor_scales.clone(),
            ..*self
        }
    }
}

impl<F: Format> fmt::Debug for Checkpoint<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({}x{} {}, {:?})", self.rows, self.cols, F::DATA_TYPE, F::SCHEME)
    }
}
