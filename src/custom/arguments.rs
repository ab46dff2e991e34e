//! What a call passes to a user's C++. The types are checked by both compilers.

use std::array::from_fn;

use cudarc::driver::{CudaContext, CudaStream, SyncOnDrop};

use crate::gemm::checks;
use crate::matrix::{Readable, Writable};
use crate::{Buffer, BufferMut, Element, Operand, Result};

/// The most parameters, which is how many words `CustomArguments` has.
const MOST: usize = 12;

/// The type of a parameter: `bool`, `i32`, `u32`, `i64`, `u64`, `f32` or `f64`, or a `*const T` or
/// `*mut T` that points to device memory.
pub trait Parameter: sealed::Parameter {}

/// A tuple of up to 12 [`Parameter`]s.
pub trait Parameters: sealed::Parameters {}

/// What a parameter of type `P` is given: a number, a `&` [`Buffer`] or a `&mut` [`BufferMut`].
pub trait Argument<'a, P>: sealed::Argument<'a, P> {}

/// A tuple with an [`Argument`] for each of the [`Parameters`] `P`.
pub trait Arguments<'a, P>: sealed::Arguments<'a, P> {}

pub(crate) use sealed::Values;

mod sealed {
    use super::{MOST, Readable, Writable};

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

    pub enum Value<'a> {
        Bits(u64),
        Read(&'a dyn Readable),
        Written(&'a mut dyn Writable),
    }

    pub struct Values<'a>(pub(super) [Value<'a>; MOST]);
}

use sealed::Value;

/// Arguments once their addresses are known. It must live until the kernel is enqueued.
pub(crate) struct Placed<'a> {
    pub words: [u64; MOST],
    guards: [SyncOnDrop<'a>; MOST],
}

impl Placed<'_> {
    /// For `Problem::custom`.
    pub fn address(&self) -> usize {
        self.words.as_ptr() as usize
    }
}

impl Values<'_> {
    pub(crate) fn place<'a>(&'a mut self, stream: &'a CudaStream) -> Result<Placed<'a>> {
        let mut placed = Placed { words: [0; MOST], guards: from_fn(|_| SyncOnDrop::Record(None)) };
        for (index, value) in self.0.iter_mut().enumerate() {
            let check = |owner: &CudaContext| {
                checks::context(Operand::Argument(index), owner, stream.context())
            };
            (placed.words[index], placed.guards[index]) = match value {
                Value::Bits(bits) => (*bits, SyncOnDrop::Record(None)),
                Value::Read(buffer) => check(buffer.context()).map(|()| buffer.read(stream))?,
                Value::Written(buffer) => check(buffer.context()).map(|()| buffer.write(stream))?,
            };
        }
        Ok(placed)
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
