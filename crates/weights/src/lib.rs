#![doc = include_str!("links.md")]
#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod config;
mod description;
mod encoding;
mod error;
mod field;
mod format;
mod quantization;
mod read;
mod recognize;
mod rows;
mod source;
mod tensor;
mod weights;

pub use config::QuantizationConfig;
#[doc(hidden)]
pub use description::Description;
#[doc(hidden)]
pub use encoding::Encoding;
pub use error::{Cause, ConfigError, Error, SliceError};
#[doc(hidden)]
pub use field::{Field, Layout};
pub use quantization::Quantization;
pub use source::{Awq, Gptq, PackQuantized};
pub use tensor::Tensor;
pub use weights::Weights;
