#![doc = include_str!("../links.md")]
#![doc = include_str!("../../docs/weights.md")]

mod layer;
mod packed;
mod packer;
mod rounding;
mod source;

pub use cutlass_rs_spec::{ParseFormatError, WeightFormat};
pub use cutlass_rs_weights::{
    Awq, Cause, ConfigError, Error as CheckpointError, Gptq, PackQuantized, Quantization,
    QuantizationConfig, SliceError, Tensor, Weights,
};
pub use layer::Layer;
pub(crate) use layer::{Part, Role};
pub(crate) use packed::records_geometry;
pub use packed::{Packed, PackedWeight};
pub use packer::Packer;
pub use rounding::Rounding;
