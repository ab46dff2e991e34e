//! The quantized formats, as types.

use std::fmt::Debug;
use std::marker::PhantomData;

use cutlass_rs_spec::DataType;
use float8::F8E4M3;

use super::Scheme;
use crate::sealed::Sealed;
use crate::{EightBit, Element, Fp8};

/// A type of number, and which numbers share a scale. An element is its number times its scale.
pub trait Format: Sealed + 'static {
    /// The numbers' type.
    const DATA_TYPE: DataType;
    /// A scale as a [`Checkpoint`](super::Checkpoint) holds it: `f32`, or the bits of an 8-bit one.
    type Scale: Element + Debug + Default + PartialEq + Into<f64>;
    #[doc(hidden)]
    const SCHEME: Scheme;
}

/// A [`Format`] that can have one scale for a whole tensor: [`Scaled`] or [`Nvfp4`].
pub trait TensorScaled: Format {}

/// FP8 or `i8`, with an `f32` scale for each row (a token, or a weight's channel) or one for all.
#[derive(Debug)]
pub struct Scaled<T>(PhantomData<T>);

/// FP8 with an `f32` scale for each 128 elements of a row: the activations for [`Blockwise`] weights.
#[derive(Debug)]
pub struct Groupwise<T = F8E4M3>(PhantomData<T>);

/// FP8 with an `f32` scale for each 128×128 block, as in DeepSeek's and Qwen3's weights.
#[derive(Debug)]
pub struct Blockwise<T = F8E4M3>(PhantomData<T>);

/// FP8 with an E8M0 scale, a power of two, for each 32 elements of a row. Only Blackwell multiplies it.
#[derive(Debug)]
pub struct Mxfp8<T = F8E4M3>(PhantomData<T>);

/// E2M1 with an E8M0 scale for each 32 elements of a row. Only Blackwell multiplies it.
#[derive(Debug)]
pub enum Mxfp4 {}

/// E2M1 with an E4M3 scale for each 16 elements of a row, times an `f32` scale for the tensor. Only
/// Blackwell multiplies it.
#[derive(Debug)]
pub enum Nvfp4 {}

macro_rules! formats {
    ($([$($generics:tt)*] $format:ty: $data_type:expr, $scale:ty, $scheme:ident;)+) => {$(
        impl<$($generics)*> Sealed for $format {}

        impl<$($generics)*> Format for $format {
            const DATA_TYPE: DataType = $data_type;
            type Scale = $scale;
            const SCHEME: Scheme = Scheme::$scheme;
        }
    )+};
}

formats! {
    [T: EightBit] Scaled<T>: T::DATA_TYPE, f32, Rows;
    [T: Fp8] Groupwise<T>: T::DATA_TYPE, f32, Groups;
    [T: Fp8] Blockwise<T>: T::DATA_TYPE, f32, Blocks;
    [T: Fp8] Mxfp8<T>: T::DATA_TYPE, u8, Mx;
    [] Mxfp4: DataType::E2m1, u8, Mx;
    [] Nvfp4: DataType::E2m1, u8, Nvfp4;
}

impl<T: EightBit> TensorScaled for Scaled<T> {}
impl TensorScaled for Nvfp4 {}
