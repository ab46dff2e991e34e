//! A checkpoint's tensor, and the checks that every source makes of one.

use std::fmt;

use crate::error::Result;
use crate::field::little_endian;
use crate::{Cause, Encoding, Error};

/// The limit of every dimension, so that a kernel can index with 32 bits.
pub(crate) const MAX_EXTENT: u64 = i32::MAX as u64;

/// A tensor as safetensors has it. Only `bytes` must outlive the [`Weights`](crate::Weights).
#[derive(Clone, Copy)]
pub struct Tensor<'header, 'a> {
    /// The name that errors give.
    pub name: &'header str,
    /// The element type as the file's header spells it, such as `"I32"`, `"BF16"` or `"F8_E4M3"`.
    /// For GGUF it is the type's name, such as `"Q4_K"`.
    pub dtype: &'header str,
    /// The dimensions, outermost first.
    pub shape: &'header [usize],
    /// The elements, row-major and little-endian, at any alignment.
    pub bytes: &'a [u8],
}

/// An element type's name, its width in bits, and what it means as a code or a scale.
#[derive(Clone, Copy)]
pub(crate) struct Dtype(pub &'static str, pub u8, pub Encoding);

impl Dtype {
    pub const U8: Self = Self("U8", 8, Encoding::Unsigned);
    pub const I8: Self = Self("I8", 8, Encoding::Int8);
    pub const I32: Self = Self("I32", 32, Encoding::Unsigned);
    pub const I64: Self = Self("I64", 64, Encoding::Unsigned);
    pub const E4M3: Self = Self("F8_E4M3", 8, Encoding::E4m3);
    pub const E5M2: Self = Self("F8_E5M2", 8, Encoding::E5m2);
    pub const F32: Self = Self("F32", 32, Encoding::F32);
    pub const FLOATS: [Self; 3] =
        [Self("F16", 16, Encoding::F16), Self("BF16", 16, Encoding::Bf16), Self::F32];
    /// Files older than the type's own name store it as bytes.
    pub const E8M0: [Self; 2] = [Self("F8_E8M0", 8, Encoding::E8m0), Self("U8", 8, Encoding::E8m0)];
}

impl Tensor<'_, '_> {
    pub(crate) fn error(&self, cause: Cause) -> Error {
        Error { tensor: self.name.to_owned(), cause }
    }

    pub(crate) fn wrong_shape(&self, needs: impl Into<String>) -> Error {
        self.error(Cause::Shape { has: self.shape.to_vec(), needs: needs.into() })
    }

    pub(crate) fn unsupported(
        &self,
        key: &'static str,
        has: impl fmt::Debug,
        needs: &'static str,
    ) -> Error {
        self.error(Cause::Unsupported { key, has: format!("{has:?}"), needs })
    }

    pub(crate) fn extent(&self, what: &'static str, has: impl Into<i128>) -> Result<u32> {
        let has = has.into();
        if (1..=MAX_EXTENT.into()).contains(&has) {
            Ok(has as u32)
        } else {
            Err(self.error(Cause::Size { what, has }))
        }
    }

    /// The dimensions, if there are `RANK` of them. `names` is the shape for the error to ask for.
    pub(crate) fn dims<const RANK: usize>(&self, names: &str) -> Result<[u64; RANK]> {
        let dims: [usize; RANK] = self.shape.try_into().map_err(|_| self.wrong_shape(names))?;
        for dim in dims {
            self.extent("elements along a dimension", dim as u64)?;
        }
        Ok(dims.map(|dim| dim as u64))
    }

    pub(crate) fn has_shape(&self, shape: &[u64]) -> bool {
        self.shape.iter().map(|&dim| dim as u64).eq(shape.iter().copied())
    }

    /// The one of `choices` that the element type names.
    pub(crate) fn choose<T: Copy>(&self, choices: &[T], name: fn(T) -> &'static str) -> Result<T> {
        choices.iter().copied().find(|&choice| name(choice) == self.dtype).ok_or_else(|| {
            let names: Vec<_> = choices.iter().copied().map(name).collect();
            self.error(Cause::Dtype { has: self.dtype.to_owned(), needs: names.join(" or ") })
        })
    }

    /// Checks the type, the shape and the length. `shape` must come from a matrix within the
    /// limits, which keeps its size within 64 bits.
    pub(crate) fn check(&self, dtypes: &[Dtype], shape: &[u64]) -> Result<Dtype> {
        let dtype = self.choose(dtypes, |dtype| dtype.0)?;
        if !self.has_shape(shape) {
            return Err(self.wrong_shape(format!("{shape:?}")));
        }
        self.check_length(shape.iter().product::<u64>() * u64::from(dtype.1 / 8))?;
        Ok(dtype)
    }

    pub(crate) fn check_length(&self, needs: u64) -> Result<()> {
        match self.bytes.len() {
            has if has as u64 == needs => Ok(()),
            has => Err(self.error(Cause::Length { has, needs })),
        }
    }

    /// Checks the scale at byte `first` of every `step` bytes.
    pub(crate) fn check_finite(&self, dtype: Dtype, first: usize, step: usize) -> Result<()> {
        let Some(mask) = dtype.2.not_finite_mask() else { return Ok(()) };
        let scale = first..first + usize::from(dtype.1 / 8);
        let is_bad = |chunk: &[u8]| little_endian(&chunk[scale.clone()]) & mask == mask;
        match self.bytes.chunks_exact(step).position(is_bad) {
            None => Ok(()),
            Some(index) => Err(self.error(Cause::ScaleNotFinite { offset: index * step + first })),
        }
    }
}

impl fmt::Debug for Tensor<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, dtype, shape, bytes } = self;
        write!(f, "Tensor({name}, {dtype} {shape:?}, {} bytes)", bytes.len())
    }
}
