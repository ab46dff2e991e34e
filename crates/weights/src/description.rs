//! The one description that every format fills in, and its expansion.

use crate::Field;

/// Where every quantity of a weight matrix lies.
///
/// ```text
/// weight = (code − zero) · scale · second_scale − minimum · minimum_scale
/// ```
///
/// An absent scale is 1, an absent minimum is 0, and an absent zero is `fixed_zero`.
///
/// The fields take the coordinates of the stored tensors, which in a slice are not its own:
///
/// ```text
/// stored row    = first_row + row / expert_rows · expert_stride + row % expert_rows · row_step
/// stored column = first_column + column
/// group         = group_index(stored column) with act-order, or else stored column / group_size
/// ```
///
/// `code`, `code_high` and `group_index` take the stored column. The other fields take the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    /// The quantized value, or its low bits.
    pub code: Field,
    /// The bits above `code`'s, in Q5_0, Q5_K and Q6_K.
    pub code_high: Field,
    /// `g_idx`. It is absent unless act-order has moved a column out of its group.
    pub group_index: Field,
    /// The zero point.
    pub zero: Field,
    /// The group's scale.
    pub scale: Field,
    /// NVFP4's scale for the tensor, or a K-quant's for the block.
    pub second_scale: Field,
    /// The group's minimum, in Q4_K and Q5_K.
    pub minimum: Field,
    /// The block's scale for its minimums.
    pub minimum_scale: Field,
    /// The number of experts. A plain matrix has one.
    pub experts: u32,
    /// The number of rows in each expert.
    pub expert_rows: u32,
    /// The number of stored rows from one expert to the next.
    pub expert_stride: u32,
    /// The number of stored rows from one row to the next.
    pub row_step: u32,
    /// The number of columns.
    pub columns: u32,
    /// The stored row that is row 0.
    pub first_row: u32,
    /// The stored column that is column 0.
    pub first_column: u32,
    /// The number of columns that share a scale, or [`WHOLE_ROW`](Self::WHOLE_ROW). The last group
    /// may have fewer.
    pub group_size: u32,
    /// The zero point of a format that stores none.
    pub fixed_zero: u8,
    /// Whether `second_scale` divides. Otherwise it multiplies.
    pub second_scale_divides: bool,
}

impl Description {
    /// The `group_size` of a row with one scale. Every column divided by it is 0.
    pub const WHOLE_ROW: u32 = u32::MAX;

    /// The weight at a row and a column, which must be in range.
    pub(crate) fn expand(&self, tensors: &[&[u8]], row: u32, column: u32) -> f64 {
        let (row, column) = (self.stored_row(row), self.first_column + column);
        let bits = |field: &Field, column| field.bits(tensors, row, column);
        let group = if self.has_act_order() {
            bits(&self.group_index, column)
        } else {
            column / self.group_size
        };
        let shared =
            |field: &Field, absent| field.encoding.decode(bits(field, group)).unwrap_or(absent);

        let code = bits(&self.code, column) | bits(&self.code_high, column) << self.code.width;
        let code = self.code.encoding.decode(code).unwrap_or(0.0);
        let scaled = (code - shared(&self.zero, self.fixed_zero.into())) * shared(&self.scale, 1.0);
        let second = shared(&self.second_scale, 1.0);
        let scaled = if self.second_scale_divides { scaled / second } else { scaled * second };
        scaled - shared(&self.minimum, 0.0) * shared(&self.minimum_scale, 1.0)
    }

    /// The stored row that is `row`, which must be in range.
    pub fn stored_row(&self, row: u32) -> u32 {
        self.first_row
            + row / self.expert_rows * self.expert_stride
            + row % self.expert_rows * self.row_step
    }

    pub(crate) fn has_act_order(&self) -> bool {
        self.group_index != Field::ABSENT
    }
}
