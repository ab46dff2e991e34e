#![doc = include_str!("../links.md")]
#![doc = include_str!("../../docs/custom.md")]

mod arguments;
mod diagnostic;
mod gemm;
mod generated;
mod kernel;
mod source;

pub use arguments::{Argument, Arguments, Parameter, Parameters};
pub use gemm::CustomGemm;
pub(crate) use generated::Generated;
pub use kernel::CustomKernel;
pub use source::{Constant, Source};
