//! What a quantized matrix holds, and where its parts lie in its bytes.

use cutlass_rs_spec::Order;

use super::checkpoint::{ALL_ROWS, row_bytes};
use super::{Format, ScaleLayout, Scheme};
use crate::Result;
use crate::matrix::{Geometry, Parts, Readable, Scales, VectorRef};
use crate::runtime::abi::Constant;

/// Each part starts at a multiple of this many bytes, as an allocation of its own would.
const PART_ALIGNMENT: usize = 256;

/// All of a [`Quantized`](super::Quantized) but its memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrangement {
    pub scheme: Scheme,
    pub capacity: usize,
    pub cols: usize,
    pub layout: ScaleLayout,
    pub starts: Starts,
    /// Whether the memory began as zeros, which its padding then still holds.
    pub is_zeroed: bool,
    pub contents: Contents,
}

/// The first byte of each part. The values come first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Starts {
    pub scales: usize,
    /// NVFP4's second scale: one, or one for each row.
    pub tensor_scales: usize,
    /// Where a quantizer that needs the whole tensor's largest number collects it.
    pub maxima: usize,
    pub end: usize,
}

/// What changes when the matrix is written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contents {
    pub rows: usize,
    pub rows_per_scale: usize,
    pub parts: Parts,
    pub has_tensor_scale_per_row: bool,
}

impl Contents {
    pub fn plain(scheme: Scheme, rows: usize) -> Self {
        let (rows_per_scale, parts) = (scheme.rows_per_scale(), Parts::default());
        Self { rows, rows_per_scale, parts, has_tensor_scale_per_row: false }
    }
}

impl Arrangement {
    pub fn new<F: Format>(rows: usize, cols: usize, parts: Parts) -> Result<Self> {
        let layout = ScaleLayout::new(F::SCHEME, parts.padded(rows), cols)?;
        row_bytes::<F>(cols)?;
        let after = |start: usize, bytes: usize| (start + bytes).next_multiple_of(PART_ALIGNMENT);
        let scales = after(0, rows * pitch::<F>(cols));
        let tensor_scales = after(scales, layout.len() * size_of::<F::Scale>());
        let count = if F::SCHEME == Scheme::Nvfp4 { rows.max(1) } else { 1 };
        let maxima = after(tensor_scales, count * size_of::<f32>());
        let end = after(maxima, Constant::Maxima.get() * size_of::<f32>());
        Ok(Self {
            scheme: F::SCHEME,
            capacity: rows,
            cols,
            layout,
            starts: Starts { scales, tensor_scales, maxima, end },
            is_zeroed: false,
            contents: Contents::plain(F::SCHEME, rows),
        })
    }

    pub fn geometry(&self) -> Geometry {
        let ld = self.cols.next_multiple_of(self.scheme.row_step());
        Geometry::new(Order::RowMajor, self.contents.rows, self.cols, ld)
    }

    /// Whether a product could add in bytes that no kernel has written. Tensor cores read whole tiles
    /// of 8-bit scales, and a K of zero is one step over zeros, times the scales. In both, a stray NaN
    /// would reach D. Other padding is never read, or reaches only rows that are not stored.
    pub fn has_stray_padding(&self) -> bool {
        let is_ragged = is_tiled(self.scheme) && !self.cols.is_multiple_of(self.scheme.row_step());
        !self.is_zeroed && (is_ragged || self.cols == 0)
    }

    /// How many `f32`s scale whole rows.
    pub fn row_scales(&self) -> usize {
        let is_per_row = match self.scheme {
            Scheme::Rows => self.contents.rows_per_scale != ALL_ROWS,
            _ => self.contents.has_tensor_scale_per_row,
        };
        if is_per_row { self.contents.rows } else { 1 }
    }

    /// The first byte of those.
    pub fn row_scales_start(&self) -> usize {
        if self.scheme == Scheme::Rows { self.starts.scales } else { self.starts.tensor_scales }
    }

    /// `memory` has `starts.end` bytes.
    pub fn scales<'a>(&self, memory: &'a dyn Readable) -> Scales<'a> {
        let Self { scheme, layout, starts, contents, .. } = *self;
        let rows = VectorRef::part::<f32>(memory, self.row_scales_start(), self.row_scales());
        Scales {
            rows: matches!(scheme, Scheme::Rows | Scheme::Nvfp4).then_some(rows),
            blocks: (scheme != Scheme::Rows).then(|| layout.vector(memory, starts.scales)),
            strides: layout.strides(contents.rows_per_scale != scheme.rows_per_scale()),
            parts: contents.parts,
            narrow: None,
        }
    }
}

/// Whether the scales lie in the tensor cores' tiles.
pub(super) fn is_tiled(scheme: Scheme) -> bool {
    matches!(scheme, Scheme::Nvfp4 | Scheme::Mx)
}

/// The bytes from row to row.
pub(super) fn pitch<F: Format>(cols: usize) -> usize {
    cols.next_multiple_of(F::SCHEME.row_step()) * F::DATA_TYPE.bits() as usize / 8
}
