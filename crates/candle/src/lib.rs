#![doc = include_str!("../README.md")]

mod cuda;
mod fp8;
mod gated;
mod kernels;
mod linear;
mod product;
mod walk;

pub use cutlass_rs::{self, Activation};
pub use fp8::{Fp8GatedLinear, Fp8Linear};
pub use gated::GatedLinear;
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use product::matmul;
