#![doc = include_str!("../README.md")]

mod attention;
mod cuda;
mod experts;
mod fp8;
mod gated;
mod graph;
mod kernels;
mod linear;
mod memory;
mod norm;
mod product;
mod walk;

pub use attention::*;
pub use cutlass_rs::{self, Activation};
pub use experts::{Experts, Routing};
pub use fp8::{Fp8GatedLinear, Fp8Linear};
pub use gated::GatedLinear;
pub use graph::Graph;
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use norm::{RmsNorm, rms_norm};
pub use product::matmul;
