//! GGUF's blocks, which hold their codes and their scales together.

use super::CODES;
use crate::Encoding::{self, F16, Int8, KQuantMinimum, KQuantScale, Unsigned};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Field, Layout, Tensor, Weights};

/// A quantity within a block: its first byte, its width, its encoding, and the extents and strides
/// that lead through the block's columns or groups.
#[derive(Clone, Copy)]
struct Part(u8, u8, Encoding, &'static [(u16, u16)]);

#[derive(Clone, Copy)]
struct Block {
    name: &'static str,
    columns: u64,
    bytes: u64,
    group_size: u32,
    fixed_zero: u8,
    code: Part,
    code_high: Option<Part>,
    scale: Part,
    second_scale: Option<Part>,
    /// The minimum and its scale.
    minimum: Option<[Part; 2]>,
}

const Q4_0: Block = Block {
    name: "Q4_0",
    columns: 32,
    bytes: 18,
    group_size: 32,
    fixed_zero: 8,
    code: Part(2, 4, Unsigned, &[(16, 8), (2, 4)]),
    code_high: None,
    scale: Part(0, 16, F16, &[]),
    second_scale: None,
    minimum: None,
};

const Q5_0: Block = Block {
    name: "Q5_0",
    bytes: 22,
    fixed_zero: 16,
    code: Part(6, 4, Unsigned, Q4_0.code.3),
    code_high: Some(Part(2, 1, Unsigned, &[(32, 1)])),
    ..Q4_0
};

const Q8_0: Block =
    Block { name: "Q8_0", bytes: 34, fixed_zero: 0, code: Part(2, 8, Int8, &[(32, 8)]), ..Q4_0 };

const Q4_K: Block = Block {
    name: "Q4_K",
    columns: 256,
    bytes: 144,
    group_size: 32,
    fixed_zero: 0,
    code: Part(16, 4, Unsigned, &[(32, 8), (2, 4), (4, 256)]),
    code_high: None,
    scale: Part(4, 6, KQuantScale, &[(8, 0)]),
    second_scale: Some(Part(0, 16, F16, &[(8, 0)])),
    minimum: Some([Part(4, 6, KQuantMinimum, &[(8, 0)]), Part(2, 16, F16, &[(8, 0)])]),
};

const Q5_K: Block = Block {
    name: "Q5_K",
    bytes: 176,
    code: Part(48, 4, Unsigned, Q4_K.code.3),
    code_high: Some(Part(16, 1, Unsigned, &[(32, 8), (8, 1)])),
    ..Q4_K
};

const Q6_K: Block = Block {
    name: "Q6_K",
    columns: 256,
    bytes: 210,
    group_size: 16,
    fixed_zero: 32,
    code: Part(0, 4, Unsigned, &[(64, 8), (2, 4), (2, 512)]),
    code_high: Some(Part(128, 2, Unsigned, &[(32, 8), (4, 2), (2, 256)])),
    scale: Part(192, 8, Int8, &[(16, 8)]),
    second_scale: Some(Part(208, 16, F16, &[(16, 0)])),
    minimum: None,
};

impl<'a> Weights<'a> {
    /// Reads a GGUF tensor of type Q4_0, Q5_0, Q8_0, Q4_K, Q5_K or Q6_K.
    ///
    /// Its shape counts weights, and is N by K, or experts by N by K. A GGUF file lists those
    /// dimensions in reverse.
    ///
    /// # Errors
    /// If the tensor is damaged or has another type.
    pub fn gguf(tensor: Tensor<'_, 'a>) -> Result<Self> {
        const SHAPE: &str = "[N, K] or [experts, N, K]";
        let block = tensor.choose(&[Q4_0, Q5_0, Q8_0, Q4_K, Q5_K, Q6_K], |block| block.name)?;
        let [experts, n, k] = match tensor.shape.len() {
            3 => tensor.dims(SHAPE)?,
            _ => tensor.dims(SHAPE).map(|[n, k]| [1, n, k])?,
        };
        if !k.is_multiple_of(block.columns) {
            return Err(tensor.wrong_shape(format!("rows of whole blocks of {}", block.columns)));
        }
        let mut weights = Self::over(tensor, experts, n, k)?;
        let row_bytes = k / block.columns * block.bytes;
        tensor.check_length(experts * n * row_bytes)?;

        let field = |part: Option<Part>| {
            let Some(Part(byte, width, encoding, modes)) = part else { return Ok(Field::ABSENT) };
            let dtype = Dtype(block.name, width, encoding);
            tensor.check_finite(dtype, byte.into(), block.bytes as usize)?;
            let first = Field { offset: 8 * u32::from(byte), ..Field::new(CODES, width, encoding) };
            Ok(first.laid_out(Layout::strided(8 * row_bytes), Layout::new(modes, 8 * block.bytes)))
        };
        let description = &mut weights.description;
        description.code = field(Some(block.code))?;
        description.code_high = field(block.code_high)?;
        description.scale = field(Some(block.scale))?;
        description.second_scale = field(block.second_scale)?;
        description.minimum = field(block.minimum.map(|[minimum, _]| minimum))?;
        description.minimum_scale = field(block.minimum.map(|[_, scale]| scale))?;
        description.group_size = block.group_size;
        description.fixed_zero = block.fixed_zero;
        Ok(weights)
    }
}
