//! A constructor for each source. Each checks its tensors and fills in a description.

mod awq;
mod fp4;
mod fp8;
mod gguf;
mod gptq;
mod groups;
mod int8;
mod pack_quantized;

pub use awq::Awq;
pub(crate) use fp8::BLOCK;
pub use gptq::Gptq;
pub use pack_quantized::PackQuantized;

use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Description, Field, Tensor, Weights};

/// The places in [`Weights::tensors`]. No format has both zeros and a tensor's scale.
const CODES: u8 = 0;
const SCALES: u8 = 1;
const ZEROS: u8 = 2;
const TENSOR_SCALE: u8 = 2;
const GROUP_INDEX: u8 = 3;

impl<'a> Weights<'a> {
    /// Checks the limits, and starts a description with no fields and one group a row.
    fn over(codes: Tensor<'_, 'a>, experts: u64, rows: u64, columns: u64) -> Result<Self> {
        codes.extent("rows", experts * rows)?;
        let description = Description {
            code: Field::ABSENT,
            code_high: Field::ABSENT,
            group_index: Field::ABSENT,
            zero: Field::ABSENT,
            scale: Field::ABSENT,
            second_scale: Field::ABSENT,
            minimum: Field::ABSENT,
            minimum_scale: Field::ABSENT,
            experts: experts as u32,
            expert_rows: rows as u32,
            expert_stride: rows as u32,
            row_step: 1,
            columns: codes.extent("columns", columns)?,
            first_row: 0,
            first_column: 0,
            group_size: Description::WHOLE_ROW,
            fixed_zero: 0,
            second_scale_divides: false,
        };
        let tensors = [codes.bytes, &[], &[], &[]];
        Ok(Self { description, tensors, packed_scale: None, input_scale: None })
    }

    /// Checks a tensor and keeps it at `place`. The result is the field of its first element.
    fn add(
        &mut self,
        place: u8,
        tensor: Tensor<'_, 'a>,
        dtypes: &[Dtype],
        shape: &[u64],
    ) -> Result<Field> {
        let dtype @ Dtype(_, width, encoding) = tensor.check(dtypes, shape)?;
        // Checking FP8 codes would read the whole checkpoint.
        if place != CODES {
            tensor.check_finite(dtype, 0, usize::from(width / 8))?;
        }
        self.tensors[usize::from(place)] = tensor.bytes;
        Ok(Field::new(place, width, encoding))
    }
}
