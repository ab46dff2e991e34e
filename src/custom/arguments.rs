//! What a call passes to a user's C++. The types are checked by both compilers.

use std::array::from_fn;

use crate::runtime::{Value, Values};
use crate::{Buffer, BufferMut, Element};

/// The type of a parameter: `bool`, `i32`, `u32`, `i64`, `u64`, `f32` or `f64`, or a `*const T` or
/// `*mut T` that points to device memory.
pub trait Parameter: sealed::Parameter {}

/// A tuple of up to 12 [`Parameter`]s.
pub trait Parameters: sealed::Parameters {}

/// What a parameter of type `P` is given: a number, a `&` [`Buffer`] or a `&mut` [`BufferMut`].
pub trait Argument<'a, P>: sealed::Argument<'a, P> {}

/// A tuple with an [`Argument`] for each of the [`Parameters`] `P`.
pub trait Arguments<'a, P>: sealed::Arguments<'a, P> {}

mod sealed {
    use super::{Value, Values};

    pub trait Parameter {
        const IS_WRITTEN: bool = false;

        fn cpp() -> String;
    }

    pub trait Parameters {
        const ANY_IS_WRITTEN: bool;

        fn cpp() -> Vec<String>;
    }

    pub trait Argument<'a, P> {
        fn value(self) -> Value<'a>;
    }

    pub trait Arguments<'a, P> {
        fn values(self) -> Values<'a>;
    }
}

macro_rules! numbers {
    ($($number:ty: $cpp:literal, $bits:expr;)+) => {$(
        impl Parameter for $number {}

        impl sealed::Parameter for $number {
            fn cpp() -> String {
                $cpp.to_owned()
            }
        }

        impl Argument<'_, $number> for $number {}

        impl<'a> sealed::Argument<'a, $number> for $number {
            fn value(self) -> Value<'a> {
                Value::Bits($bits(self).into())
            }
        }
    )+};
}

numbers! {
    bool: "bool", u8::from;
    i32: "int", i32::cast_unsigned;
    u32: "unsigned", u32::from;
    i64: "int64_t", i64::cast_unsigned;
    u64: "uint64_t", u64::from;
    f32: "float", f32::to_bits;
    f64: "double", f64::to_bits;
}

impl<T: Element> Parameter for *const T {}

impl<T: Element> sealed::Parameter for *const T {
    fn cpp() -> String {
        format!("const {}*", T::CPP)
    }
}

impl<T: Element> Parameter for *mut T {}

impl<T: Element> sealed::Parameter for *mut T {
    const IS_WRITTEN: bool = true;

    fn cpp() -> String {
        format!("{}*", T::CPP)
    }
}

impl<'a, T: Element, B: Buffer<T>> Argument<'a, *const T> for &'a B {}

impl<'a, T: Element, B: Buffer<T>> sealed::Argument<'a, *const T> for &'a B {
    fn value(self) -> Value<'a> {
        Value::Read(self)
    }
}

impl<'a, T: Element, B: BufferMut<T>> Argument<'a, *mut T> for &'a mut B {}

impl<'a, T: Element, B: BufferMut<T>> sealed::Argument<'a, *mut T> for &'a mut B {
    fn value(self) -> Value<'a> {
        Value::Written(self)
    }
}

/// Implements the traits for this tuple, and for each shorter one.
macro_rules! tuples {
    ($($parameter:ident $argument:ident $value:ident),*) => {
        impl<$($parameter: Parameter),*> Parameters for ($($parameter,)*) {}

        impl<$($parameter: Parameter),*> sealed::Parameters for ($($parameter,)*) {
            const ANY_IS_WRITTEN: bool = false $(|| $parameter::IS_WRITTEN)*;

            fn cpp() -> Vec<String> {
                vec![$($parameter::cpp()),*]
            }
        }

        impl<'a, $($parameter, $argument: Argument<'a, $parameter>),*>
            Arguments<'a, ($($parameter,)*)> for ($($argument,)*) {}

        impl<'a, $($parameter, $argument: Argument<'a, $parameter>),*>
            sealed::Arguments<'a, ($($parameter,)*)> for ($($argument,)*)
        {
            fn values(self) -> Values<'a> {
                let ($($value,)*) = self;
                let mut values = [$($value.value()),*].into_iter();
                Values(from_fn(|_| values.next().unwrap_or(Value::Bits(0))))
            }
        }

        tuples!(@shorter $($parameter $argument $value),*);
    };
    (@shorter) => {};
    (@shorter $_parameter:ident $_argument:ident $_value:ident $(, $($rest:tt)+)?) => {
        tuples!($($($rest)+)?);
    };
}

tuples!(
    P0 A0 v0, P1 A1 v1, P2 A2 v2, P3 A3 v3, P4 A4 v4, P5 A5 v5,
    P6 A6 v6, P7 A7 v7, P8 A8 v8, P9 A9 v9, P10 A10 v10, P11 A11 v11
);
