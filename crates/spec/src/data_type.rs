//! The types of elements.

use std::fmt;

/// The type of an operand's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// Stored as `f32`, and rounded to 10 bits of mantissa as it is loaded.
    Tf32,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// FP8 with 3 bits of mantissa, up to 448. It has no infinity.
    E4m3,
    /// FP8 with 2 bits of mantissa, up to 57344.
    E5m2,
    /// FP4, up to 6. The first of a byte's two is its low half.
    E2m1,
    /// A signed byte.
    I8,
    /// A sum of products of integers.
    I32,
    /// An integer from -8 to 7. The first of a byte's two is its low half.
    I4,
    /// A bit. The product of two is their AND.
    B1And,
    /// A bit. The product of two is their XOR.
    B1Xor,
}

impl DataType {
    /// Every type.
    pub const ALL: &[Self] = {
        use DataType::*;
        &[F16, Bf16, Tf32, F32, F64, E4m3, E5m2, E2m1, I8, I32, I4, B1And, B1Xor]
    };

    /// The size of one stored element.
    pub const fn bits(self) -> u32 {
        match self {
            Self::B1And | Self::B1Xor => 1,
            Self::E2m1 | Self::I4 => 4,
            Self::E4m3 | Self::E5m2 | Self::I8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 | Self::F32 | Self::I32 => 32,
            Self::F64 => 64,
        }
    }

    /// The size of one stored element, rounded up.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// The type's name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Tf32 => "tf32",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::E4m3 => "e4m3",
            Self::E5m2 => "e5m2",
            Self::E2m1 => "e2m1",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::I4 => "i4",
            Self::B1And => "b1and",
            Self::B1Xor => "b1xor",
        }
    }

    /// How many elements fill the 128 bytes of the widest swizzle.
    pub(crate) const fn per_span(self) -> u32 {
        1024 / self.bits()
    }

    pub(crate) const fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// Whether it is an integer of less than a byte.
    #[doc(hidden)]
    pub const fn is_packed_integer(self) -> bool {
        matches!(self, Self::I4 | Self::B1And | Self::B1Xor)
    }

    /// How many packed integers share a byte. For any other type it is 1.
    #[doc(hidden)]
    pub const fn packing(self) -> u32 {
        if self.is_packed_integer() { 8 / self.bits() } else { 1 }
    }

    /// CUTLASS's name for the type.
    #[doc(hidden)]
    pub const fn cpp(self) -> &'static str {
        match self {
            Self::F16 => "cutlass::half_t",
            Self::Bf16 => "cutlass::bfloat16_t",
            // Given `float`, the tensor-core builders have TMA round it to tf32.
            Self::Tf32 | Self::F32 => "float",
            Self::F64 => "double",
            Self::E4m3 => "cutlass::float_e4m3_t",
            Self::E5m2 => "cutlass::float_e5m2_t",
            Self::E2m1 => "cutlass::float_e2m1_t",
            // Kernels move packed integers as bytes.
            Self::I8 | Self::I4 | Self::B1And | Self::B1Xor => "int8_t",
            Self::I32 => "int32_t",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
