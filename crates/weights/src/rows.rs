//! FP8, int8 and FP4 weights a row at a time, for the tensor cores that multiply them as they are stored.

use crate::{Encoding, Field, Weights};

/// Each takes a row that is in range, of weights whose codes lie along their rows.
#[doc(hidden)]
impl<'a> Weights<'a> {
    /// Appends the row's codes. Integers are given in two's complement.
    pub fn append_codes(&self, row: usize, to: &mut Vec<u8>) {
        let description = &self.description;
        let codes = self.run(&description.code, row, description.first_column, self.cols());
        match description.code.encoding {
            Encoding::Unsigned => to.extend(codes.iter().map(|code| code ^ description.fixed_zero)),
            _ => to.extend_from_slice(codes),
        }
    }

    /// The row's scales, which have 8 bits.
    pub fn scale_bytes(&self, row: usize) -> &'a [u8] {
        let groups = self.groups();
        self.run(&self.description.scale, row, groups.start, groups.len())
    }

    /// The row's scales.
    pub fn scales(&self, row: usize) -> impl Iterator<Item = f32> {
        self.groups().map(move |group| self.number(&self.description.scale, row, group) as f32)
    }

    /// What NVFP4's scales are multiplied by.
    pub fn tensor_scale(&self) -> f32 {
        let stored = self.number(&self.description.second_scale, 0, 0);
        (if self.description.second_scale_divides { stored.recip() } else { stored }) as f32
    }

    /// The scale that calibration chose for NVFP4 activations.
    pub fn input_scale(&self) -> Option<f32> {
        self.input_scale
    }

    fn groups(&self) -> std::ops::Range<u32> {
        let description = &self.description;
        let first = description.first_column / description.group_size;
        first..first + description.columns.div_ceil(description.group_size)
    }

    fn number(&self, field: &Field, row: usize, group: u32) -> f64 {
        let bits = field.bits(&self.tensors, self.description.stored_row(row as u32), group);
        field.encoding.decode(bits).unwrap_or(1.0)
    }

    /// The bytes of `count` adjacent fields.
    fn run(&self, field: &Field, row: usize, first: u32, count: usize) -> &'a [u8] {
        let start = field.position(self.description.stored_row(row as u32), first) / 8;
        let bytes = (count * usize::from(field.width)).div_ceil(8);
        &self.tensors[usize::from(field.tensor)][start as usize..][..bytes]
    }
}
