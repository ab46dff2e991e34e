#![doc = include_str!("../README.md")]

mod cuda;
mod fp8;
mod gated;
mod graph;
mod kernels;
mod linear;
mod memory;
mod product;
mod walk;

pub use cutlass_rs::{self, Activation};
pub use fp8::{Fp8GatedLinear, Fp8Linear};
pub use gated::GatedLinear;
pub use graph::Graph;
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use product::matmul;
