//! A packed weight on the device.

use std::fmt;

use cudarc::driver::CudaSlice;
use cutlass_rs_spec::packing::{Packing, RECORD_DEPTH};
use cutlass_rs_spec::{Order, WeightFormat};

use crate::MatRef;
use crate::matrix::{Geometry, Narrow, Scales, VectorRef};

/// What the view of a [`PackedWeight`] holds.
#[derive(Debug)]
pub enum Packed {}

/// Narrow weights as the kernels read them: one N×K matrix, or one for each expert. A
/// [`Packer`](super::Packer) makes it, and nothing can change it.
///
/// It serves both f16 and bf16 activations.
pub struct PackedWeight {
    pub(super) format: WeightFormat,
    pub(super) experts: usize,
    /// Those of each expert.
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) is_interleaved: bool,
    pub(super) records: CudaSlice<u16>,
    /// What the epilogue multiplies each row's sums by.
    pub(super) factors: CudaSlice<f32>,
    /// The scale of the activations, which have none of their own.
    pub(super) one: CudaSlice<f32>,
    pub(super) column_order: Option<CudaSlice<u32>>,
}

impl PackedWeight {
    /// The weight as an operand, which goes in as its transpose. Experts are a batch.
    pub fn view(&self) -> MatRef<'_, Packed> {
        let Self { format, experts, rows, cols, is_interleaved, .. } = *self;
        let narrow = Narrow {
            format,
            is_interleaved,
            one: VectorRef::whole::<f32>(&self.one),
            column_order: self.column_order.as_ref().map(|order| VectorRef::whole::<u32>(order)),
        };
        let factors = VectorRef::whole::<f32>(&self.factors);
        // The strides mean nothing, and no method of this view reads them.
        let geometry = Geometry { batch: experts, ..Geometry::new(Order::RowMajor, rows, cols, 0) };
        let scales = Scales { rows: Some(factors), narrow: Some(narrow), ..Scales::default() };
        MatRef::from_parts(&self.records, geometry, scales)
    }

    /// The format that a product must be [built for](crate::Builder::weight_format).
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The number of rows, of all the experts together. It counts gates, ups and their padding.
    pub fn rows(&self) -> usize {
        self.experts * self.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The number of experts. A plain matrix has one.
    pub fn experts(&self) -> usize {
        self.experts
    }

    /// The bytes of device memory that it takes.
    pub fn bytes(&self) -> usize {
        let order = self.column_order.as_ref().map_or(0, CudaSlice::num_bytes);
        self.records.num_bytes() + self.factors.num_bytes() + self.one.num_bytes() + order
    }
}

/// Where the records of a batch of N×K weights lie, in 16-bit elements. A line is a step along K.
pub(crate) fn records_geometry(packing: Packing, [batch, n, k]: [usize; 3]) -> Geometry {
    let (steps, line) = (k.div_ceil(RECORD_DEPTH as usize), packing.span_bytes(n) / 2);
    let batch_stride = steps.saturating_mul(line);
    Geometry { batch, batch_stride, ..Geometry::new(Order::RowMajor, steps, line, line) }
}

impl fmt::Debug for PackedWeight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedWeight({}x{}x{} {})", self.experts, self.rows, self.cols, self.format)
    }
}
