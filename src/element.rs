//! The number types that kernels read and write.

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use cutlass_rs_spec::DataType;
use half::{bf16, f16};
use num_traits::Num;

use crate::sealed::Sealed;

/// A type that a matrix can hold.
pub trait Element: Sealed + DeviceRepr + ValidAsZeroBits + Copy + Send + Sync + 'static {}

/// A type that a product can be stored as.
pub trait Output: Element + Num {
    /// The type as a value.
    const DATA_TYPE: DataType;
}

/// What A and B hold, and how they are multiplied. Products accumulate in `f32`, or `f64` for `f64`.
#[diagnostic::on_unimplemented(note = "use `f16`, `bf16`, `Tf32`, `f32` or `f64`")]
pub trait Inputs: Sealed + 'static {
    /// What A's buffer holds.
    type A: Element;
    /// What B's buffer holds.
    type B: Element;
    /// What D holds unless [`Builder::output`](crate::Builder::output) says otherwise.
    type Output: Output;
    /// How the kernel reads A and B.
    const DATA_TYPE: DataType;
}

/// Buffers of `f32`, rounded to 10 bits of mantissa and multiplied on tensor cores.
#[derive(Debug)]
pub enum Tf32 {}

impl Sealed for Tf32 {}

macro_rules! outputs {
    ($($element:ty => $data_type:ident),+) => {$(
        impl Sealed for $element {}
        impl Element for $element {}
        impl Output for $element {
            const DATA_TYPE: DataType = DataType::$data_type;
        }
    )+};
}

macro_rules! inputs {
    ($($inputs:ty: $element:ty => $data_type:ident),+) => {$(
        impl Inputs for $inputs {
            type A = $element;
            type B = $element;
            type Output = $element;
            const DATA_TYPE: DataType = DataType::$data_type;
        }
    )+};
}

outputs!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
inputs!(f16: f16 => F16, bf16: bf16 => Bf16, Tf32: f32 => Tf32, f32: f32 => F32, f64: f64 => F64);

// Workspaces are bytes.
impl Sealed for u8 {}
impl Element for u8 {}
