#![doc = include_str!("links.md")]
#![doc = include_str!("../README.md")]

mod attention;
mod cuda;
mod experts;
mod fp8;
mod gated;
mod graph;
mod kernels;
mod linear;
mod load;
mod matrix;
mod memory;
mod norm;
mod normalized;
mod product;
mod projection;
mod rows;
mod walk;

pub use attention::*;
pub use cutlass_rs::{self, Activation};
pub use experts::{Experts, Routing};
pub use fp8::{Fp8GatedLinear, Fp8Linear};
pub use gated::GatedLinear;
pub use graph::Graph;
pub use kernels::{Progress, prepare, set_batch_invariant, set_tuning, tune};
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use load::{AnyVarBuilder, Source, from_mmaped_safetensors, with_quantization_config};
pub use matrix::Quantize;
pub use norm::{RmsNorm, rms_norm};
pub use product::matmul;

/// The pages of the manual. Their snippets are compiled as tests.
#[cfg(any(doc, doctest))]
pub mod manual {
    #[doc = include_str!("links.md")]
    #[doc = include_str!("../docs/linear.md")]
    pub mod linear {}
}
