//! A quantized matrix in device memory that it owns, or that the caller lends.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};

use super::arrangement::{Arrangement, Contents};
use super::{Destination, Format, Nvfp4, Scheme};
use crate::matrix::{Parts, ScalesMut};
use crate::runtime::checks;
use crate::{BufferMut, Error, MatMut, MatRef, Operand, Result};

/// A quantized matrix on the device, with its scales as the kernels read them. All of it lies in one
/// buffer of bytes, `M`: its own allocation, or [one that you lend](Self::new_in).
///
/// Like a `Vec`, it has a capacity: a [`Quantizer`](super::Quantizer) fills as many rows as its input
/// has, so one allocation serves every step. Rows are padded, so any number of columns is aligned.
pub struct Quantized<F: Format, M = CudaSlice<u8>> {
    /// It has at least the arrangement's bytes.
    pub(super) memory: M,
    pub(super) arrangement: Arrangement,
    format: PhantomData<fn() -> F>,
}

impl<F: Format> Quantized<F> {
    /// A matrix of zeros, with room for as many rows as it has.
    ///
    /// # Errors
    /// If it is too large, or has 4-bit numbers and an odd number of columns.
    pub fn zeros(stream: &Arc<CudaStream>, rows: usize, cols: usize) -> Result<Self> {
        Self::allocate(stream, rows, cols, Parts::default())
    }

    pub(super) fn allocate(
        stream: &Arc<CudaStream>,
        rows: usize,
        cols: usize,
        parts: Parts,
    ) -> Result<Self> {
        let arrangement =
            Arrangement { is_zeroed: true, ..Arrangement::new::<F>(rows, cols, parts)? };
        let memory = stream.alloc_zeros(arrangement.starts.end)?;
        Ok(Self { memory, arrangement, format: PhantomData })
    }

    /// The bytes that [`new_in`](Self::new_in) needs. They are a multiple of 256, so what follows them
    /// in an arena stays aligned, and they never fall as `rows` grows.
    ///
    /// # Errors
    /// As for [`zeros`](Self::zeros).
    pub fn bytes(rows: usize, cols: usize) -> Result<usize> {
        Ok(Arrangement::new::<F>(rows, cols, Parts::default())?.starts.end)
    }

    /// A matrix in the first [`bytes`](Self::bytes) of `memory`, which is a buffer or a `&mut` to one.
    /// Nothing is allocated or enqueued. The memory can hold anything, and the matrix stands for
    /// arbitrary numbers until it is written.
    ///
    /// The calls that use it refuse memory that does not start at a multiple of 16 bytes.
    ///
    /// ```no_run
    /// # use cutlass_rs::quant::{Groupwise, Quantized, Quantizer};
    /// # use cutlass_rs::{MatRef, cudarc::driver::{CudaSlice, CudaStream}, half::bf16};
    /// # fn step(quantizer: &Quantizer<bf16, Groupwise>, x: MatRef<bf16>, arena: &mut CudaSlice<u8>,
    /// #         stream: &CudaStream) -> cutlass_rs::Result<()> {
    /// let (bytes, _rest) = arena.split_at_mut(Quantized::<Groupwise>::bytes(x.rows(), x.cols())?);
    /// let mut tokens = Quantized::new_in(bytes, x.rows(), x.cols())?;
    /// quantizer.quantize(x, &mut tokens).launch(stream)?;
    /// let a: MatRef<Groupwise> = tokens.view();
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If `memory` is too short, and as for [`zeros`](Self::zeros).
    pub fn new_in<M: BufferMut<u8>>(
        memory: M,
        rows: usize,
        cols: usize,
    ) -> Result<Quantized<F, M>> {
        let arrangement = Arrangement::new::<F>(rows, cols, Parts::default())?;
        let (has, needs) = (memory.elements(), arrangement.starts.end);
        if has < needs {
            let matrix = format!("a quantized {rows}x{cols} matrix");
            return Err(Error::BufferTooShort { matrix, has, needs: needs as u128 });
        }
        Ok(Quantized { memory, arrangement, format: PhantomData })
    }
}

impl<F: Format, M: BufferMut<u8>> Quantized<F, M> {
    /// The matrix as an operand. A weight goes in as its transpose.
    pub fn view(&self) -> MatRef<'_, F> {
        let Self { memory, arrangement, .. } = self;
        MatRef::from_parts(memory, arrangement.geometry(), arrangement.scales(memory))
    }

    pub(crate) fn destination(&mut self) -> Destination<'_> {
        let Self { memory, arrangement, .. } = self;
        Destination { memory, arrangement, is_per_tensor: false }
    }
}

impl<F: Format, M> Quantized<F, M> {
    /// The number of rows that it holds now.
    pub fn rows(&self) -> usize {
        self.arrangement.contents.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.arrangement.cols
    }

    /// The most rows that it can hold.
    pub fn capacity(&self) -> usize {
        self.arrangement.capacity
    }
}

impl<M: BufferMut<u8>> Quantized<Nvfp4, M> {
    /// Makes the matrix `rows` long, and lends it as the D of a product whose
    /// [output](crate::Builder::output) is `Nvfp4`. That rounds its results as a
    /// [`Quantizer`](super::Quantizer) with this [tensor scale](super::Quantize::tensor_scale) would.
    ///
    /// The scale is that of every row, so calls that each write some rows must pass the same one.
    ///
    /// # Errors
    /// If it lacks the capacity or holds a stacked or interleaved weight, or if the scale is not finite
    /// or is too small to divide by. A product writes no padding, so in lent memory the columns must be
    /// a multiple of 64.
    pub fn as_output(&mut self, rows: usize, tensor_scale: f32) -> Result<MatMut<'_, Nvfp4>> {
        let Arrangement { capacity, cols, layout, starts, contents, .. } = self.arrangement;
        checks::at_most(Operand::Quantized, "rows", rows as u128, capacity as u64)?;
        check_tensor_scale(Scheme::Nvfp4, tensor_scale)?;
        if contents.has_tensor_scale_per_row {
            checks::at_most(Operand::Quantized, "tensor scales", contents.rows as u128, 1)?;
        }
        if self.arrangement.has_stray_padding() {
            let what = "columns in lent memory";
            checks::multiple(Operand::Quantized, what, cols, Scheme::Nvfp4.row_step())?;
        }
        self.arrangement.contents = Contents::plain(Scheme::Nvfp4, rows);
        let scales = ScalesMut {
            blocks: starts.scales,
            row_stride: layout.strides(false).rows[0].unwrap_or_default(),
            tensor: starts.tensor_scales,
            tensor_scale,
        };
        Ok(MatMut::from_parts(&mut self.memory, self.arrangement.geometry(), Some(scales)))
    }
}

pub(crate) fn check_tensor_scale(scheme: Scheme, scale: f32) -> Result<()> {
    // NVFP4 multiplies it by an E4M3 scale, which can be as small as 2⁻⁹.
    let least = f32::MIN_POSITIVE * if scheme == Scheme::Nvfp4 { 512.0 } else { 1.0 };
    if (least..=f32::MAX).contains(&scale) { Ok(()) } else { Err(Error::BadScale { scale, least }) }
}

impl<F: Format, M> fmt::Debug for Quantized<F, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantized({}x{} {}, {:?})", self.rows(), self.cols(), F::DATA_TYPE, F::SCHEME)
    }
}
