//! The description of a quantizer's kernel.

use std::fmt;

use crate::{ArgumentLayout, DataType, Instantiation};

/// What shares a scale. Each kernel asserts that its pass has the same place in `quantize.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// Only measures the whole tensor, for the next two.
    Largest,
    /// The whole tensor.
    Tensor,
    /// 16 elements of a row, under a scale for the tensor.
    Nvfp4,
    /// 32 elements of a row.
    Mx,
    /// 128 elements of a row.
    Groups,
    /// 128×128 elements.
    Blocks,
    /// A row.
    Rows,
}

/// One kernel of a quantizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuantizerSpec {
    /// What it reads.
    pub input: DataType,
    /// What it writes.
    pub value: DataType,
    /// What it does.
    pub pass: Pass,
}

impl fmt::Display for QuantizerSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pass = format!("{:?}", self.pass).to_ascii_lowercase();
        write!(f, "quantize_{pass}_{}_{}", self.input, self.value)
    }
}

impl Instantiation for QuantizerSpec {
    const LAYOUT: ArgumentLayout = ArgumentLayout::QUANTIZER;

    fn cpp_prelude(&self) -> String {
        "#include \"cutlass_rs/quantize/quantize.h\"\n".to_owned()
    }

    fn cpp_definition(&self) -> String {
        let largest = match self.value {
            DataType::E2m1 => 6,
            DataType::I8 => 127,
            DataType::E4m3 => 448,
            _ => 57344,
        };
        format!(
            "struct {self}_spec {{
  using Input = {input};
  using Value = {value};
  static constexpr auto kPass = cutlass_rs::Pass::{pass:?};
  static_assert(int(kPass) == {place});
  static constexpr float kLargestValue = {largest};
}};
using {self} = cutlass_rs::Quantize<{self}_spec>;
",
            input = self.input.cpp(),
            value = self.value.cpp(),
            pass = self.pass,
            place = self.pass as u32,
        )
    }
}
