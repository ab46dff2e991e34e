#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod description;
mod encoding;
mod error;
mod field;
mod source;
mod tensor;
mod weights;

pub use description::Description;
pub use encoding::Encoding;
pub use error::{Cause, Error, SliceError};
pub use field::{Field, Layout};
pub use source::{Awq, Gptq, PackQuantized};
pub use tensor::Tensor;
pub use weights::Weights;
