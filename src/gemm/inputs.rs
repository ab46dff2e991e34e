//! What a `Gemm` multiplies, as a type.

use std::marker::PhantomData;

use cutlass_rs_spec::packing::Packing;
use cutlass_rs_spec::{DataType, Scaling, Signature};
use half::{bf16, f16};

use crate::quant::{Blockwise, Groupwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use crate::sealed::Sealed;
use crate::weights::Packed;
use crate::{Bit, EightBit, Fp8, I4, Number, Output, SixteenBit};

/// What A and B hold, and how they are multiplied.
///
/// | `Inputs` | A and B | Sums |
/// |---|---|---|
/// | `f16`, `bf16`, `f32` | that type | `f32` |
/// | [`Tf32`] | `f32` | `f32` |
/// | `f64` | `f64` | `f64` |
/// | `i8` | `i8` | `i32`, stored as they are |
/// | [`I4`] | `I4` | The same |
/// | [`AndCount`], [`XorCount`] | [`Bit`] | The same |
/// | [`Scaled<T>`], [`Mxfp8<T>`], [`Nvfp4`], [`Mxfp4`] | that format | `f32`, or `i32` for `i8` |
/// | `(Scaled<A>, Scaled<B>)` | two FP8 types | `f32` |
/// | `(Mxfp8<T>, Mxfp4)` | those two formats | `f32` |
/// | [`Blockwise<T>`] | [`Groupwise<T>`] and `Blockwise<T>` | `f32` |
/// | [`WeightOnly<T>`] | `T`, and [`Packed`] weights | `f32` |
#[diagnostic::on_unimplemented(
    note = "use `f16`, `bf16`, `Tf32`, `f32`, `f64`, `i8`, or a format such as `Scaled<F8E4M3>`"
)]
pub trait Inputs: Sealed + 'static {
    /// A's elements, or its [`Format`](crate::quant::Format).
    type A: 'static;
    /// B's, likewise.
    type B: 'static;
    /// What D holds unless [`Builder::output`](crate::Builder::output) says otherwise.
    type Output: Output;
    /// A linear layer with these inputs and that output.
    const SIGNATURE: Signature;
}

/// Buffers of `f32`, rounded to 10 bits of mantissa and multiplied on tensor cores.
#[derive(Debug)]
pub enum Tf32 {}

/// [`Bit`]s, of which D counts those that are set in both a row of A and a column of B.
#[derive(Debug)]
pub enum AndCount {}

/// [`Bit`]s, of which D counts those that differ between a row of A and a column of B.
#[derive(Debug)]
pub enum XorCount {}

/// FP8 with row scales: the [`Inputs`] that have a [`FastAccumulation`].
pub trait ScaledFp8: Inputs {}

/// `I`, with all of K summed in the tensor cores, which on Hopper keep about 14 bits.
/// [`Builder::fast_accumulation`](crate::Builder::fast_accumulation) chooses it.
#[derive(Debug)]
pub struct FastAccumulation<I>(PhantomData<I>);

/// Activations of `T`, and [packed weights](crate::weights) of 4 or 8 bits.
/// [`Builder::weight_format`](crate::Builder::weight_format) says which.
#[derive(Debug)]
pub struct WeightOnly<T>(PhantomData<T>);

macro_rules! inputs {
    ($([$($generics:tt)*] $inputs:ty: $a:ty, $b:ty => $output:ty, $data_type:expr, $scaling:ident;)+) => {$(
        impl<$($generics)*> Inputs for $inputs {
            type A = $a;
            type B = $b;
            type Output = $output;
            const SIGNATURE: Signature =
                Signature::new($data_type, <$output as Number>::DATA_TYPE).with_scaling(Scaling::$scaling);
        }
    )+};
}

inputs! {
    [] f16: f16, f16 => f16, DataType::F16, Unscaled;
    [] bf16: bf16, bf16 => bf16, DataType::Bf16, Unscaled;
    [] Tf32: f32, f32 => f32, DataType::Tf32, Unscaled;
    [] f32: f32, f32 => f32, DataType::F32, Unscaled;
    [] f64: f64, f64 => f64, DataType::F64, Unscaled;
    [] i8: i8, i8 => i32, DataType::I8, Unscaled;
    [] I4: I4, I4 => i32, DataType::I4, Unscaled;
    [] AndCount: Bit, Bit => i32, DataType::B1And, Unscaled;
    [] XorCount: Bit, Bit => i32, DataType::B1Xor, Unscaled;
    [T: EightBit] Scaled<T>: Self, Self => bf16, T::DATA_TYPE, Rows;
    [T: Fp8] Blockwise<T>: Groupwise<T>, Self => bf16, T::DATA_TYPE, Blockwise;
    [T: Fp8] Mxfp8<T>: Self, Self => bf16, T::DATA_TYPE, Mx;
    [] Mxfp4: Self, Self => bf16, DataType::E2m1, Mx;
    [] Nvfp4: Self, Self => bf16, DataType::E2m1, Nvfp4;
}

impl<A: Fp8, B: Fp8> Inputs for (Scaled<A>, Scaled<B>) {
    type A = Scaled<A>;
    type B = Scaled<B>;
    type Output = bf16;
    const SIGNATURE: Signature = Scaled::<A>::SIGNATURE.with_b(B::DATA_TYPE);
}

impl<T: Fp8> Inputs for (Mxfp8<T>, Mxfp4) {
    type A = Mxfp8<T>;
    type B = Mxfp4;
    type Output = bf16;
    const SIGNATURE: Signature = Mxfp8::<T>::SIGNATURE.with_b(DataType::E2m1);
}

impl<I: ScaledFp8> Inputs for FastAccumulation<I> {
    type A = I::A;
    type B = I::B;
    type Output = I::Output;
    const SIGNATURE: Signature = I::SIGNATURE.with_fast_accumulation(true);
}

impl<T: SixteenBit> Inputs for WeightOnly<T> {
    type A = T;
    type B = Packed;
    type Output = T;
    const SIGNATURE: Signature =
        Signature::new(T::DATA_TYPE, T::DATA_TYPE).with_packing(Packing::INT4);
}

impl<T> Sealed for WeightOnly<T> {}
impl Sealed for Tf32 {}
impl Sealed for I4 {}
impl Sealed for AndCount {}
impl Sealed for XorCount {}
impl<A, B> Sealed for (Scaled<A>, Scaled<B>) {}
impl<T> Sealed for (Mxfp8<T>, Mxfp4) {}
impl<I> Sealed for FastAccumulation<I> {}
impl<T: Fp8> ScaledFp8 for Scaled<T> {}
impl<A: Fp8, B: Fp8> ScaledFp8 for (Scaled<A>, Scaled<B>) {}
