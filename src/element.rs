//! The number types that kernels read and write.

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use cutlass_rs_spec::DataType;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use crate::sealed::Sealed;

/// A type that a buffer can hold.
pub trait Element: Sealed + DeviceRepr + ValidAsZeroBits + Copy + Send + Sync + 'static {
    /// The type's name in C++.
    #[doc(hidden)]
    const CPP: &str;
}

/// An [`Element`] that kernels compute with.
pub trait Number: Element {
    /// The type as a value.
    const DATA_TYPE: DataType;
}

/// A type that a product can be stored as.
pub trait Output: Number {}

/// An [`Output`] other than `i32`, which can therefore be scaled, biased and activated.
pub trait FloatOutput: Output {}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: FloatOutput + num_traits::Float {}

/// `f16` or `bf16`.
pub trait SixteenBit: Float {}

/// `F8E4M3`, `F8E5M2` or `i8`: a byte that needs a scale.
pub trait EightBit: Number {}

/// `F8E4M3` or `F8E5M2`.
pub trait Fp8: EightBit + FloatOutput {}

macro_rules! implement {
    ($name:ident for $($element:ty),+) => { $(impl $name for $element {})+ };
    ($name:ident for $($element:ty => $data_type:ident),+) => {$(
        impl $name for $element {
            const DATA_TYPE: DataType = DataType::$data_type;
        }

        impl Element for $element {
            const CPP: &str = DataType::$data_type.cpp();
        }
    )+};
}

// Workspaces are `u8`.
impl Element for u8 {
    const CPP: &str = "uint8_t";
}

implement!(Sealed for f16, bf16, f32, f64, F8E4M3, F8E5M2, i8, i32, u8);
implement!(Number for f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
implement!(Number for F8E4M3 => E4m3, F8E5M2 => E5m2, i8 => I8, i32 => I32);
implement!(Output for f16, bf16, f32, f64, F8E4M3, F8E5M2, i32);
implement!(SixteenBit for f16, bf16);
implement!(FloatOutput for f16, bf16, f32, f64, F8E4M3, F8E5M2);
implement!(Float for f16, bf16, f32, f64);
implement!(EightBit for F8E4M3, F8E5M2, i8);
implement!(Fp8 for F8E4M3, F8E5M2);
