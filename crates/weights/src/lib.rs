#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod description;
mod encoding;
mod error;
mod field;
mod format;
mod source;
mod tensor;
mod weights;

#[doc(hidden)]
pub use description::Description;
#[doc(hidden)]
pub use encoding::Encoding;
pub use error::{Cause, Error, SliceError};
#[doc(hidden)]
pub use field::{Field, Layout};
pub use source::{Awq, Gptq, PackQuantized};
pub use tensor::Tensor;
pub use weights::Weights;
