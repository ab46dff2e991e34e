//! A quantized matrix that owns its device memory.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs_spec::Order;

use super::checkpoint::{ALL_ROWS, row_bytes};
use super::{Checkpoint, Format, Nvfp4, ScaleLayout, Scheme};
use crate::matrix::{Geometry, Parts, Scales, ScalesMut, VectorRef};
use crate::runtime::abi::Constant;
use crate::runtime::checks;
use crate::{Error, MatMut, MatRef, Operand, Result};

/// A quantized matrix on the device, with its scales as the kernels read them.
///
/// Like a `Vec`, it has a capacity: a [`Quantizer`](super::Quantizer) fills as many rows as its input
/// has, so one allocation serves every step. Rows are padded, so any number of columns is aligned.
pub struct Quantized<F: Format> {
    pub(super) rows: usize,
    pub(super) rows_per_scale: usize,
    pub(super) parts: Parts,
    pub(super) layout: ScaleLayout,
    pub(super) values: CudaSlice<u8>,
    pub(super) scales: CudaSlice<F::Scale>,
    /// NVFP4's second scale: one, or one for each row.
    pub(super) tensor_scales: CudaSlice<f32>,
    pub(super) has_tensor_scale_per_row: bool,
    /// Where a quantizer that needs the whole tensor's largest number collects it.
    pub(super) maxima: CudaSlice<f32>,
    capacity: usize,
    cols: usize,
}

impl<F: Format> Quantized<F> {
    /// A matrix of zeros, with room for as many rows as it has.
    ///
    /// # Errors
    /// If it is too large, or has 4-bit numbers and an odd number of columns.
    pub fn zeros(stream: &Arc<CudaStream>, rows: usize, cols: usize) -> Result<Self> {
        Self::allocate(stream, rows, cols, Parts::default())
    }

    fn allocate(stream: &Arc<CudaStream>, rows: usize, cols: usize, parts: Parts) -> Result<Self> {
        let layout = ScaleLayout::new(F::SCHEME, parts.padded(rows), cols)?;
        row_bytes::<F>(cols)?;
        Ok(Self {
            rows,
            rows_per_scale: F::SCHEME.rows_per_scale(),
            parts,
            layout,
            values: stream.alloc_zeros((rows * pitch::<F>(cols)).max(1))?,
            scales: stream.alloc_zeros(layout.len())?,
            tensor_scales: stream.alloc_zeros(1)?,
            has_tensor_scale_per_row: false,
            maxima: stream.alloc_zeros(Constant::Maxima.get())?,
            capacity: rows,
            cols,
        })
    }

    /// Copies `checkpoint` to the device, and lays its scales out for the kernels.
    ///
    /// # Errors
    /// If the device is out of memory.
    pub fn upload(stream: &Arc<CudaStream>, checkpoint: &Checkpoint<F>) -> Result<Self> {
        let Checkpoint { rows, cols, rows_per_scale, parts, .. } = *checkpoint;
        let mut matrix = Self::allocate(stream, rows, cols, parts)?;

        let mut values = vec![0; matrix.values.len()];
        for (row, padded) in (0..rows).zip(values.chunks_mut(pitch::<F>(cols).max(1))) {
            let bytes = checkpoint.row(row);
            padded[..bytes.len()].copy_from_slice(bytes);
        }
        let mut scales = vec![F::Scale::default(); matrix.layout.len()];
        let index = matrix.layout.indexer();
        for row in (0..parts.padded(rows)).step_by(matrix.layout.row_step()) {
            for (group, &scale) in checkpoint.padded_row_scales(row).iter().enumerate() {
                scales[index(row, group)] = scale;
            }
        }
        stream.memcpy_htod(&values, &mut matrix.values)?;
        stream.memcpy_htod(&scales, &mut matrix.scales)?;
        Ok(Self {
            rows_per_scale,
            tensor_scales: stream.clone_htod(&checkpoint.tensor_scales)?,
            has_tensor_scale_per_row: checkpoint.tensor_scales.len() > 1,
            ..matrix
        })
    }

    /// Waits for `stream`, and copies the matrix to the host in a checkpoint's plain layout.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn download(&self, stream: &Arc<CudaStream>) -> Result<Checkpoint<F>> {
        let Self { rows, cols, rows_per_scale, parts, layout, .. } = *self;
        let (values, scales) = (stream.clone_dtoh(&self.values)?, stream.clone_dtoh(&self.scales)?);
        let tensor_scales = match F::SCHEME {
            Scheme::Nvfp4 => stream.clone_dtoh(&self.tensor_scales.slice(..self.row_scales()))?,
            _ => vec![1.0],
        };
        stream.synchronize()?;

        let (bytes, pitch) = (row_bytes::<F>(cols)?, pitch::<F>(cols));
        let scaled_rows = if rows_per_scale == ALL_ROWS { 1 } else { parts.padded(rows) };
        let index = &layout.indexer();
        let places = (0..scaled_rows)
            .step_by(rows_per_scale)
            .flat_map(|row| (0..F::SCHEME.groups(cols)).map(move |group| index(row, group)));
        Ok(Checkpoint {
            rows,
            cols,
            values: (0..rows).flat_map(|row| &values[row * pitch..][..bytes]).copied().collect(),
            scales: places.map(|index| scales[index]).collect(),
            rows_per_scale,
            parts,
            tensor_scales,
        })
    }

    /// The matrix as an operand. A weight goes in as its transpose.
    pub fn view(&self) -> MatRef<'_, F> {
        let own = VectorRef::whole::<F::Scale>(&self.scales);
        let first = |vector| Some(VectorRef { len: self.row_scales(), ..vector });
        let (rows, blocks) = match F::SCHEME {
            Scheme::Rows => (first(own), None),
            Scheme::Nvfp4 => (first(VectorRef::whole::<f32>(&self.tensor_scales)), Some(own)),
            Scheme::Groups | Scheme::Blocks | Scheme::Mx => (None, Some(own)),
        };
        let strides = self.layout.strides(self.rows_per_scale != F::SCHEME.rows_per_scale());
        MatRef::from_parts(
            &self.values,
            self.geometry(),
            Scales { rows, blocks, strides, parts: self.parts, narrow: None },
        )
    }

    /// The number of rows that it holds now.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The most rows that it can hold.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn geometry(&self) -> Geometry {
        let ld = pitch::<F>(self.cols) * 8 / F::DATA_TYPE.bits() as usize;
        Geometry::new(Order::RowMajor, self.rows, self.cols, ld)
    }

    /// How many `f32`s scale whole rows.
    fn row_scales(&self) -> usize {
        let is_per_row = match F::SCHEME {
            Scheme::Rows => self.rows_per_scale != ALL_ROWS,
            _ => self.has_tensor_scale_per_row,
        };
        if is_per_row { self.rows } else { 1 }
    }
}

impl Quantized<Nvfp4> {
    /// Makes the matrix `rows` long, and lends it as the D of a product whose
    /// [output](crate::Builder::output) is `Nvfp4`. That rounds its results as a
    /// [`Quantizer`](super::Quantizer) with this [tensor scale](super::Quantize::tensor_scale) would.
    ///
    /// The scale is that of every row, so calls that each write some rows must pass the same one.
    ///
    /// # Errors
    /// If it lacks the capacity or holds a stacked or interleaved weight, or if the scale is not finite
    /// or is too small to divide by.
    pub fn as_output(&mut self, rows: usize, tensor_scale: f32) -> Result<MatMut<'_, Nvfp4>> {
        checks::at_most(Operand::Quantized, "rows", rows as u128, self.capacity as u64)?;
        check_tensor_scale(Scheme::Nvfp4, tensor_scale)?;
        if self.has_tensor_scale_per_row {
            checks::at_most(Operand::Quantized, "tensor scales", self.rows as u128, 1)?;
        }
        self.rows = rows;
        let (geometry, [row_stride, _]) = (self.geometry(), self.layout.strides(false).rows);
        let scales = ScalesMut {
            blocks: &mut self.scales,
            row_stride: row_stride.unwrap_or_default(),
            tensor: &mut self.tensor_scales,
            tensor_scale,
        };
        Ok(MatMut::from_parts(&mut self.values, geometry, Some(scales)))
    }
}

pub(super) fn check_tensor_scale(scheme: Scheme, scale: f32) -> Result<()> {
    // NVFP4 multiplies it by an E4M3 scale, which can be as small as 2⁻⁹.
    let least = f32::MIN_POSITIVE * if scheme == Scheme::Nvfp4 { 512.0 } else { 1.0 };
    if (least..=f32::MAX).contains(&scale) { Ok(()) } else { Err(Error::BadScale { scale, least }) }
}

/// The bytes from row to row.
fn pitch<F: Format>(cols: usize) -> usize {
    cols.next_multiple_of(F::SCHEME.row_step()) * F::DATA_TYPE.bits() as usize / 8
}

impl<F: Format> fmt::Debug for Quantized<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantized({}x{} {}, {:?})", self.rows, self.cols, F::DATA_TYPE, F::SCHEME)
    }
}
