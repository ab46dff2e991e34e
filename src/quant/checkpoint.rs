//! A quantized matrix in host memory.

use std::fmt;

use cutlass_rs_spec::DataType;
use float8::{F8E4M3, F8E5M2};

use super::borrowed::check_row_scales;
use super::{Format, Nvfp4, ScaleLayout, Scheme};
use crate::matrix::Parts;
use crate::runtime::checks;
use crate::{Error, Operand, Result};

/// The `rows_per_scale` of a scale for the whole tensor.
pub(super) const ALL_ROWS: usize = usize::MAX;

/// A quantized matrix on the host, as checkpoints store it: values and scales both row-major, with no
/// padding. [`Quantized::upload`](super::Quantized::upload) converts it to the kernels' layout.
///
/// `V` holds the values: a `Vec`, or bytes that it [borrows](Self::borrowed).
pub struct Checkpoint<F: Format, V = Vec<u8>> {
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) values: V,
    /// The bytes from row to row. Only a slice has any between them.
    pub(super) pitch: usize,
    pub(super) scales: Vec<F::Scale>,
    pub(super) rows_per_scale: usize,
    pub(super) parts: Parts,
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
        Checkpoint::checked(rows, cols, values, scales)
    }

    /// As [`new`](Self::new), over bytes that stay where they are, such as in a mapped file.
    ///
    /// # Errors
    /// As there.
    pub fn borrowed(
        rows: usize,
        cols: usize,
        values: &[u8],
        scales: Vec<F::Scale>,
    ) -> Result<Checkpoint<F, &[u8]>> {
        Checkpoint::checked(rows, cols, values, scales)
    }

    /// Gives each row of NVFP4 its tensor's scale. Other formats have none.
    pub(crate) fn with_row_scales(self, mut tensor_scales: Vec<f32>) -> Self {
        if F::SCHEME != Scheme::Nvfp4 || self.rows == 0 {
            return self;
        }
        assert_eq!(tensor_scales.len(), self.rows);
        if tensor_scales.iter().all(|&scale| scale == tensor_scales[0]) {
            tensor_scales.truncate(1);
        }
        Self { tensor_scales, ..self }
    }

    /// The values' bytes.
    pub fn values(&self) -> &[u8] {
        &self.values
    }
}

impl<F: Format> Checkpoint<F, &[u8]> {
    /// A copy that owns its values, as [`stack`](Checkpoint::stack) needs.
    pub fn into_owned(self) -> Checkpoint<F> {
        let values = Vec::from_iter((0..self.rows).map(|row| self.row(row))).concat();
        let Self { rows, cols, scales, rows_per_scale, parts, tensor_scales, .. } = self;
        let pitch = cols * F::DATA_TYPE.bits() as usize / 8;
        Checkpoint { rows, cols, values, pitch, scales, rows_per_scale, parts, tensor_scales }
    }
}

impl<F: Format, V: AsRef<[u8]>> Checkpoint<F, V> {
    fn checked(rows: usize, cols: usize, values: V, scales: Vec<F::Scale>) -> Result<Self> {
        ScaleLayout::new(F::SCHEME, rows, cols)?;
        let pitch = row_bytes::<F>(cols)?;
        checks::exactly(Operand::Quantized, "bytes", values.as_ref().len(), rows * pitch)?;
        let is_per_tensor = F::SCHEME == Scheme::Rows && scales.len() == 1;
        let rows_per_scale = if is_per_tensor { ALL_ROWS } else { F::SCHEME.rows_per_scale() };
        let (has, needs) = (scales.len(), rows.div_ceil(rows_per_scale) * F::SCHEME.groups(cols));
        if F::SCHEME == Scheme::Rows {
            check_row_scales(has, rows, cols)?;
        } else if has != needs {
            return Err(Error::WrongScales { rows, cols, has, needs: needs.to_string() });
        }
        let (parts, tensor_scales) = (Parts::default(), vec![1.0]);
        Ok(Self { rows, cols, values, pitch, scales, rows_per_scale, parts, tensor_scales })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The scales. Interleaved, a blockwise matrix has a row of them for every 8 of its rows.
    /// Stacked, it has each expert's after the last one's.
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
        &self.values.as_ref()[row * self.pitch..][..self.cols * F::DATA_TYPE.bits() as usize / 8]
    }

    pub(super) fn row_scales(&self, row: usize) -> &[F::Scale] {
        self.padded_row_scales(self.parts.padded(row))
    }

    pub(super) fn padded_row_scales(&self, row: usize) -> &[F::Scale] {
        let groups = F::SCHEME.groups(self.cols);
        &self.scales[row / self.rows_per_scale * groups..][..groups]
    }

    pub(super) fn tensor_scale(&self, row: usize) -> f32 {
        self.tensor_scales[row % self.tensor_scales.len()]
    }
}

impl<V> Checkpoint<Nvfp4, V> {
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

/// The power of two that an E8M0 byte stands for, exactly. Some checkpoints store
/// [`Blockwise`](super::Blockwise) scales so, as `F8_E8M0` or as `U8`.
///
/// ```
/// assert_eq!([124, 127, 128].map(cutlass_rs::quant::decode_e8m0), [0.125, 1.0, 2.0]);
/// ```
pub fn decode_e8m0(bits: u8) -> f32 {
    match bits {
        0 => f32::MIN_POSITIVE / 2.0,
        u8::MAX => f32::NAN,
        exponent => f32::from_bits(u32::from(exponent) << 23),
    }
}

/// `stored` is an `f32` scale, or the bits of an 8-bit one.
fn decode_scale(scheme: Scheme, stored: f64) -> f64 {
    match (scheme, stored as u8) {
        (Scheme::Nvfp4, bits) => F8E4M3::from_bits(bits).to_f64(),
        (Scheme::Mx, bits) => decode_e8m0(bits).into(),
        _ => stored,
    }
}

impl<F: Format, V: Clone> Clone for Checkpoint<F, V> {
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

impl<F: Format, V> fmt::Debug for Checkpoint<F, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({}x{} {}, {:?})", self.rows, self.cols, F::DATA_TYPE, F::SCHEME)
    }
}
