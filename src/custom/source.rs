//! A user's C++, and the constants and types that Rust defines for it.

use std::fmt::Write;

use cutlass_rs_spec::DataType;

use crate::{Error, Number, Result};

/// Compilers know each file by this and its index, so a user's name for it never enters the C++.
pub(super) const FILE_MARK: &str = "cutlass_rs_source_";

/// nvcc only warns of this, and the code would be undefined.
const MISSING_RETURN: u32 = 940;

/// C++ to compile: files, after the constants and types that they use.
///
/// CuTe and CUTLASS's numeric types are already included, and any other header of theirs can be.
/// Add your own headers as files, or `#include` them by an absolute path or through `CPATH`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    definitions: Vec<(String, Definition)>,
    pub(super) files: Vec<File>,
}

#[derive(Clone, Debug)]
pub(super) struct File {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug)]
enum Definition {
    Constant(sealed::Value),
    Alias(DataType),
}

impl Source {
    /// The most bytes in all the files together.
    pub const MAX_BYTES: usize = 16 << 20;

    /// One file, usually from `include_str!`. Errors call it `name`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { definitions: Vec::new(), files: Vec::new() }.file(name, text)
    }

    /// Adds a file, which can use all that the earlier ones define.
    pub fn file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.push(File { name: name.into(), text: text.into() });
        self
    }

    /// Defines `name` as a `constexpr` `bool`, `int`, `float` or `double`. An integer that is too
    /// large for an `int` is an `int64_t` or a `uint64_t`.
    pub fn constant(mut self, name: impl Into<String>, value: impl Constant) -> Self {
        self.definitions.push((name.into(), Definition::Constant(value.value())));
        self
    }

    /// Defines `name` as CUTLASS's type for `T`.
    pub fn alias<T: Number>(mut self, name: impl Into<String>) -> Self {
        self.definitions.push((name.into(), Definition::Alias(T::DATA_TYPE)));
        self
    }

    pub(super) fn cpp(&self) -> Result<String> {
        let bytes = self.files.iter().map(|file| file.text.len()).sum();
        if bytes > Self::MAX_BYTES {
            return Err(Error::SourceTooLong { bytes, limit: Self::MAX_BYTES });
        }
        let mut cpp = format!("#pragma nv_diag_error {MISSING_RETURN}\n");
        for (name, definition) in &self.definitions {
            if !is_identifier(name) {
                return Err(Error::NotAnIdentifier { name: name.clone() });
            }
            cpp += &match definition {
                Definition::Constant(value) => {
                    format!("constexpr auto {name} = {};\n", value.cpp())
                }
                Definition::Alias(data_type) => format!("using {name} = {};\n", data_type.cpp()),
            };
        }
        for (index, file) in self.files.iter().enumerate() {
            let text = file.text.trim_start_matches('\u{feff}');
            // The empty line ends a last line that has a backslash.
            let _ = write!(cpp, "#line 1 \"{FILE_MARK}{index}\"\n{text}\n\n");
        }
        Ok(format!("{cpp}#line 1 \"generated\"\n#pragma nv_diag_default {MISSING_RETURN}\n"))
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// A `bool`, an integer, an `f32` or an `f64`.
pub trait Constant: sealed::Constant {}

mod sealed {
    pub trait Constant {
        fn value(self) -> Value;
    }

    #[derive(Clone, Copy, Debug)]
    pub enum Value {
        Bool(bool),
        Integer(i128),
        F32(f32),
        F64(f64),
    }
}

impl sealed::Value {
    fn cpp(self) -> String {
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) if i32::try_from(value).is_ok() => format!("int({value})"),
            // The least `int64_t` has no literal of its own.
            Self::Integer(value @ ..0) => format!("int64_t({} - 1)", value + 1),
            Self::Integer(value) if i64::try_from(value).is_ok() => format!("int64_t({value})"),
            Self::Integer(value) => format!("uint64_t({value}u)"),
            Self::F32(value) => format!("float({})", Self::F64(value.into()).cpp()),
            Self::F64(value) if value.is_nan() => "double(NAN)".to_owned(),
            Self::F64(value) if value.is_infinite() => format!("{:?} * INFINITY", value.signum()),
            Self::F64(value) => format!("{value:e}"),
        }
    }
}

macro_rules! constants {
    ($($kind:ident($wide:ty): $($constant:ty),+;)+) => {$($(
        impl Constant for $constant {}

        impl sealed::Constant for $constant {
            fn value(self) -> sealed::Value {
                sealed::Value::$kind(self as $wide)
            }
        }
    )+)+};
}

constants! {
    Bool(bool): bool;
    Integer(i128): i8, u8, i16, u16, i32, u32, i64, u64, isize, usize;
    F32(f32): f32;
    F64(f64): f64;
}
