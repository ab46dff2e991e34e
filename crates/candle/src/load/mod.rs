//! From a checkpoint's tensors to weights on the device.

mod builders;
mod config;
mod join;
mod part;
mod reader;

pub use builders::{AnyVarBuilder, Source, from_mmaped_safetensors};
pub use config::with_quantization_config;
pub use join::{concatenate, interleave, interleave_tensors, stack};
pub use part::Part;
pub use reader::Reader;
