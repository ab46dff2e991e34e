#![doc = include_str!("links.md")]
#![doc = include_str!("../README.md")]

pub mod attention;
pub mod custom;
mod element;
mod error;
mod gemm;
mod interleave;
#[doc(hidden)]
pub mod internal;
pub mod linear;
#[cfg(any(doc, doctest))]
pub mod manual;
mod matrix;
mod norm;
pub mod quant;
mod routing;
mod runtime;
mod tune;
pub mod weights;

pub use element::{EightBit, Element, Float, FloatOutput, Fp8, Number, Output, SixteenBit};
pub use error::{Error, Operand, Result, ToolchainError, TuningError};
pub use gemm::{
    Activation, Alone, AndCount, ByExpert, Configuration, Epilogue, Estimate, FastAccumulation,
    Gated, GatedWithSource, Gating, Gemm, GroupedGemm, Inputs, Listed, Matmul, Plain, Plan, Raster,
    ScaledFp8, Shape, Split, Storable, Swizzle, Tf32, Traversal, WeightOnly, WithSource, XorCount,
};
pub use interleave::interleave;
pub use matrix::{
    Bit, Buffer, BufferMut, ColMajor, I4, Layout, Layouts, LinearLayouts, MatMut, MatRef,
    RawBuffer, RowMajor, as_i32,
};
pub use norm::{Normalize, RmsNorm};
pub use routing::{Dispatch, Router};
pub use runtime::{
    Automatic, Builder, OffsetReport, built_in_kernels, gpu_count, precompile, target_of,
};
pub use tune::{Progress, Tuning};
pub use {cudarc, float8, half};

// Only this crate can see which version cudarc chose: its build script tells no other.
const _: () = assert!(
    cudarc::driver::sys::CUDA_VERSION >= 12000,
    "cudarc was built for CUDA 11, and cutlass-rs needs its bindings for CUDA 12 or later. Put a \
     newer nvcc first on PATH and run `cargo clean -p cudarc`, or set CUDARC_CUDA_VERSION=12080"
);

/// Kernel configurations, as types and as values, and the rules that they obey.
///
/// ```
/// use cutlass_rs::config::{Cluster, KernelSpec, Sm100, Stages, Tile, TwoSm};
/// use cutlass_rs::{Gemm, half::f16};
///
/// type Wide = Sm100<TwoSm, Tile<256, 128, 64>, Cluster<2, 1>, Stages<4>>;
///
/// // In a constant, even `cargo check` applies the rules.
/// const WIDE: KernelSpec = Gemm::<f16>::spec::<Wide>();
/// assert_eq!(WIDE.resources().tensor_memory_columns, 512);
/// ```
pub mod config {
    pub use cutlass_rs_spec::typed::*;
    pub use cutlass_rs_spec::{
        Arch, ClusterShape, ComputeCapability, Config, DataType, Gpu, KernelSpec, Order,
        ParseConfigError, Resources, Rule, Scaling, Schedule, SharedLayouts, Signature, Target,
        TileShape, Violation,
    };
}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/cute.md")]
pub mod cute {
    pub use cutlass_rs_cute::*;
}

mod sealed {
    /// Keeps a public trait closed, so that it can grow.
    pub trait Sealed {}
}
