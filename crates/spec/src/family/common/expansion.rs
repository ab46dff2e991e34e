//! About how many instructions a warp takes to expand one record, as `narrow/record.h` does it.

use crate::packing::{Code, Offset, Packing, Scale};
use crate::{DataType, Signature};

/// The registers that a record fills.
const REGISTERS: f32 = 32.0;

/// Into weights.
pub fn scaled(signature: Signature) -> f32 {
    let Some(packing) = signature.packing else { return 0.0 };
    let (per_register, per_group) = match packing.scale {
        Scale::None | Scale::E8m0 | Scale::E5m3 => (0.0, 2.0),
        Scale::Bf16 => (1.0, 3.0),
        Scale::F16 if signature.a == DataType::F16 => (1.0, 3.0),
        Scale::F16 | Scale::F32 => (2.0, 8.0),
        Scale::TwoLevel => (2.0, if packing.offset == Offset::Minimum { 17.0 } else { 10.0 }),
    };
    unscaled(packing) + REGISTERS * per_register + packing.groups() as f32 * per_group
}

/// Into codes, and then to scale each group's sums for this many columns.
pub fn with_scaled_sums(signature: Signature, columns: u32) -> f32 {
    match signature.packing {
        Some(packing) if scales_sums(packing, columns) => {
            let terms = if packing.offset == Offset::Minimum { 2.0 } else { 1.0 };
            let decoding = if packing.scale == Scale::TwoLevel { 4.0 } else { 2.0 };
            unscaled(packing) + packing.groups() as f32 * terms * (decoding + columns as f32 / 2.0)
        }
        _ => scaled(signature),
    }
}

/// Whether `mma.sync` gets the codes as they are, in a tile of this many columns.
pub const fn scales_sums(packing: Packing, columns: u32) -> bool {
    columns <= 32 && !matches!(packing.scale, Scale::None | Scale::E8m0 | Scale::E5m3)
}

fn unscaled(packing: Packing) -> f32 {
    REGISTERS
        * match packing.code {
            Code::U4 => 2.25,
            Code::U8 => 2.0,
            Code::E2m1 => 3.75,
            Code::E4m3 | Code::E5m2 => 4.5,
        }
}
