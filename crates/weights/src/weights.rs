//! A checked description with its bytes, and slices of it.

use std::fmt;
use std::ops::Range;

use cutlass_rs_spec::packing::{RECORD_DEPTH, Scale};

use crate::{Description, SliceError};

/// A quantized N×K weight matrix, or a stack of experts, over a checkpoint's bytes.
///
/// A row is an output and a column is an input, however the source stores them. Each expert's rows
/// follow the last one's.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub(crate) description: Description,
    pub(crate) tensors: [&'a [u8]; 4],
    /// What the scales are packed as, if that is not their stored type.
    pub(crate) packed_scale: Option<Scale>,
    pub(crate) input_scale: Option<f32>,
}

impl<'a> Weights<'a> {
    /// The number of rows, of all the experts together.
    pub fn rows(&self) -> usize {
        self.experts() * self.description.expert_rows as usize
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.description.columns as usize
    }

    /// The number of experts. A plain matrix has one.
    pub fn experts(&self) -> usize {
        self.description.experts as usize
    }

    /// Where each quantity lies. For rows and columns in range, every field is within its tensor.
    #[doc(hidden)]
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The bytes that the description's fields refer to. Those that no field uses are empty. A slice
    /// has the whole tensors too.
    #[doc(hidden)]
    pub fn tensors(&self) -> [&'a [u8]; 4] {
        self.tensors
    }

    /// One weight, or `None` if it is out of range. It is exact, unless a scale divides it: then
    /// it is the nearest `f64`.
    pub fn get(&self, row: usize, col: usize) -> Option<f64> {
        (row < self.rows() && col < self.cols())
            .then(|| self.description.expand(&self.tensors, row as u32, col as u32))
    }

    /// A row's weights, or `None` if it is out of range.
    pub fn row(&self, row: usize) -> Option<Vec<f64>> {
        (row < self.rows()).then(|| (0..self.cols()).filter_map(|col| self.get(row, col)).collect())
    }

    /// A range of the experts.
    ///
    /// # Errors
    /// If the range is out of bounds.
    pub fn slice_experts(mut self, experts: Range<usize>) -> Result<Self, SliceError> {
        let description = &mut self.description;
        let start = narrow("experts", experts, &mut description.experts)?;
        // An empty slice at the end would start past the stored rows.
        if description.experts > 0 {
            description.first_row += start * description.expert_stride;
        }
        Ok(self)
    }

    /// A range of rows, which may start anywhere. Of a stack, it is that range of every expert.
    ///
    /// # Errors
    /// If the range is out of bounds.
    pub fn slice_rows(mut self, rows: Range<usize>) -> Result<Self, SliceError> {
        let description = &mut self.description;
        let start = narrow("rows", rows, &mut description.expert_rows)?;
        if description.expert_rows > 0 {
            description.first_row += start * description.row_step;
        }
        Ok(self)
    }

    /// The even rows and the odd ones. Those of gpt-oss's `gate_up_proj` are its gates and its ups.
    pub fn deinterleave(self) -> [Self; 2] {
        let Description { expert_rows, first_row, row_step, .. } = self.description;
        [0, 1].map(|parity| {
            let expert_rows = (expert_rows + 1 - parity) / 2;
            let first_row = first_row + if expert_rows > 0 { parity * row_step } else { 0 };
            // One row takes no step, which could otherwise double until it overflows.
            let row_step = if expert_rows > 1 { 2 * row_step } else { 1 };
            let description = Description { expert_rows, first_row, row_step, ..self.description };
            Self { description, ..self }
        })
    }

    /// A range of columns. It must start on a group, and may end inside one. If a row has one
    /// scale, it may start anywhere, and in a K-quant only at a multiple of 128.
    ///
    /// # Errors
    /// If the range is out of bounds or starts inside a group. With act-order, any range short of
    /// all the columns is refused, because it would hold a different share of each group.
    pub fn slice_cols(mut self, cols: Range<usize>) -> Result<Self, SliceError> {
        let (is_whole, description) = (cols == (0..self.cols()), &mut self.description);
        let start = narrow("columns", cols, &mut description.columns)?;
        let is_k_quant = description.packing().scale == Scale::TwoLevel;
        let group_size = if is_k_quant { RECORD_DEPTH } else { description.group_size };
        if description.has_act_order() && !is_whole {
            return Err(SliceError::ActOrder);
        }
        if group_size != Description::WHOLE_ROW && !start.is_multiple_of(group_size) {
            let (start, group_size) = (start as usize, group_size as usize);
            return Err(SliceError::InsideGroup { start, group_size });
        }
        description.first_column += start;
        Ok(self)
    }
}

/// Sets `extent` to the range's length, and returns the range's start.
fn narrow(what: &'static str, range: Range<usize>, extent: &mut u32) -> Result<u32, SliceError> {
    let has = *extent as usize;
    if range.start > range.end || range.end > has {
        return Err(SliceError::OutOfRange { what, range, has });
    }
    *extent = range.len() as u32;
    Ok(range.start as u32)
}

impl fmt::Debug for Weights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { code, code_high, .. } = self.description;
        let (rows, cols, bits) = (self.rows(), self.cols(), code.width + code_high.width);
        write!(f, "Weights({rows}x{cols}, {bits}-bit {:?})", code.encoding)
    }
}
