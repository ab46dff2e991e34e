//! What a field's bits mean.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// How a [`Field`](crate::Field)'s bits stand for a number.
///
/// The last three are unsigned integers whose bits a [`Layout`](crate::Layout) alone cannot find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The format has no such quantity.
    Absent,
    /// An unsigned integer.
    Unsigned,
    /// An 8-bit integer in two's complement.
    Int8,
    /// FP4.
    E2m1,
    /// FP8 with no infinities.
    E4m3,
    /// FP8 with infinities.
    E5m2,
    /// 2^(bits − 127). 255 is NaN.
    E8m0,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE single precision.
    F32,
    /// A zero point of GPTQ v1. Before it is read, 1 is added to every field of its 32-bit word in
    /// one addition, so that carries undo the writer's borrows.
    GptqV1Zero,
    /// A 6-bit scale of Q4_K or Q5_K. The layout finds the block's 12 bytes of scales and minimums,
    /// and the group's index modulo 8 chooses among them.
    KQuantScale,
    /// The 6-bit minimum in the same 12 bytes.
    KQuantMinimum,
}

impl Encoding {
    /// The number that `bits` stand for, exactly.
    pub(crate) fn decode(self, bits: u32) -> Option<f64> {
        Some(match self {
            Self::Absent => return None,
            Self::Unsigned | Self::GptqV1Zero | Self::KQuantScale | Self::KQuantMinimum => {
                bits.into()
            }
            Self::Int8 => (bits as i8).into(),
            Self::E2m1 => {
                let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][bits as usize & 7];
                if bits & 8 == 0 { magnitude } else { -magnitude }
            }
            Self::E4m3 => F8E4M3::from_bits(bits as u8).to_f64(),
            Self::E5m2 => F8E5M2::from_bits(bits as u8).to_f64(),
            // The constructors refuse 255.
            Self::E8m0 => f64::from_bits((u64::from(bits) + 1023 - 127) << 52),
            Self::F16 => f16::from_bits(bits as u16).to_f64(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f64(),
            Self::F32 => f32::from_bits(bits).into(),
        })
    }

    /// The bits that are all set in an infinity or a NaN, and in no finite number.
    pub(crate) fn not_finite_mask(self) -> Option<u32> {
        match self {
            Self::E4m3 => Some(0x7f),
            Self::E5m2 => Some(0x7c),
            Self::E8m0 => Some(0xff),
            Self::F16 => Some(0x7c00),
            Self::Bf16 => Some(0x7f80),
            Self::F32 => Some(0x7f80_0000),
            _ => None,
        }
    }
}
