//! What a checkpoint becomes when it is packed.

use cutlass_rs_spec::WeightFormat;
use cutlass_rs_spec::packing::{Code, Offset, Packing, RECORD_DEPTH, Scale};
use half::f16;

use crate::field::little_endian;
use crate::{Description, Encoding, Field, Weights};

impl Weights<'_> {
    /// The format that they have once they are packed.
    pub fn format(&self) -> WeightFormat {
        let stored = self.description.packing();
        let packing = Packing { scale: self.packed_scale.unwrap_or(stored.scale), ..stored };
        WeightFormat::new(packing, self.description.has_act_order())
    }

    /// Has integers' scales packed as the first of `choices` that has all their digits, if one has.
    pub(crate) fn pack_scales_as(&mut self, choices: &[Scale]) {
        let (field, stored) = (self.description.scale, self.description.packing());
        if !matches!(
            (stored.code, stored.scale),
            (Code::U4 | Code::U8, Scale::F16 | Scale::Bf16 | Scale::F32)
        ) {
            return;
        }
        let each = self.tensors[usize::from(field.tensor)].chunks_exact((field.width / 8).into());
        let scales = each.filter_map(|bytes| field.encoding.decode(little_endian(bytes)));
        // Packing takes out each row's magnitude, so a scale may be below an f16's range.
        let holds = |choice: &Scale| match choice {
            Scale::F16 => {
                scales.clone().all(|scale| digits(scale) <= 11 && scale.abs() <= f16::MAX.into())
            }
            Scale::Bf16 => scales.clone().all(|scale| digits(scale) <= 8),
            _ => true,
        };
        self.packed_scale = choices.iter().copied().find(holds);
    }

    /// The columns in the order that makes each group whole.
    #[doc(hidden)]
    pub fn column_order(&self) -> Vec<u32> {
        let Description { columns, group_index, .. } = self.description;
        let mut order = Vec::from_iter(0..columns);
        order.sort_by_cached_key(|&column| group_index.bits(&self.tensors, 0, column));
        order
    }
}

/// The binary digits that a number needs.
fn digits(number: f64) -> u32 {
    f64::MANTISSA_DIGITS.saturating_sub(number.to_bits().trailing_zeros())
}

impl Description {
    pub(crate) fn packing(&self) -> Packing {
        let has = |field: Field| field != Field::ABSENT;
        let code = match self.code.encoding {
            Encoding::E2m1 => Code::E2m1,
            Encoding::E4m3 => Code::E4m3,
            Encoding::E5m2 => Code::E5m2,
            _ if self.code.width + self.code_high.width == 4 => Code::U4,
            _ => Code::U8,
        };
        let scale = match (code, self.scale.encoding) {
            _ if self.group_size == Self::WHOLE_ROW => Scale::None,
            (Code::E2m1, Encoding::E8m0) => Scale::E8m0,
            (Code::E2m1, _) => Scale::E5m3,
            (Code::U4 | Code::U8, _) if has(self.second_scale) => Scale::TwoLevel,
            (Code::U4 | Code::U8, Encoding::F16) => Scale::F16,
            (Code::U4 | Code::U8, Encoding::Bf16) => Scale::Bf16,
            _ => Scale::F32,
        };
        let offset = match (has(self.zero), has(self.minimum)) {
            (true, _) => Offset::Zero,
            (_, true) => Offset::Minimum,
            _ => Offset::None,
        };
        Packing { code, scale, group: self.group_size.min(RECORD_DEPTH) as u8, offset }
    }
}
