//! Matrices of 8-bit and 4-bit numbers, with their scales.
//!
//! A [`Format`] says what the numbers are, and which of them share a scale. An operand of one comes
//! from a [`Quantizer`], from a [`Checkpoint`], or from buffers that you already have, through
//! [`MatRef::with_scales`](crate::MatRef::with_scales) and its kin. A [`Quantized`] owns its memory, or
//! lies [in yours](Quantized::new_in).
//!
//! ```no_run
//! use cutlass_rs::float8::F8E4M3;
//! use cutlass_rs::quant::{Quantized, Quantizer, Scaled};
//! use cutlass_rs::{Gemm, MatMut, MatRef, half::bf16};
//! # fn layer(stream: &std::sync::Arc<cutlass_rs::cudarc::driver::CudaStream>,
//! #          x: MatRef<bf16>, w: MatRef<bf16>, y: MatMut<bf16>) -> cutlass_rs::Result<()> {
//!
//! type Fp8 = Scaled<F8E4M3>;
//! let quantizer = Quantizer::builder::<bf16, Fp8>().build(stream.context())?;
//! let gemm = Gemm::builder::<Fp8>().build(stream.context())?;
//! let mut weights = Quantized::zeros(stream, w.rows(), w.cols())?;
//! quantizer.quantize(w, &mut weights).launch(stream)?;
//! let mut tokens = Quantized::zeros(stream, 4096, x.cols())?;
//!
//! // At each step, for up to 4096 tokens:
//! quantizer.quantize(x, &mut tokens).launch(stream)?;
//! gemm.matmul(tokens.view(), weights.view().t(), y).launch(stream)
//! # }
//! ```

mod arrangement;
mod borrowed;
mod checkpoint;
mod destination;
mod format;
mod join;
mod layout;
mod quantized;
mod quantizer;
mod slice;
mod transfer;

pub use checkpoint::{Checkpoint, decode_e8m0};
pub(crate) use cutlass_rs_spec::Scheme;
pub(crate) use destination::Destination;
pub use format::{Blockwise, Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, Scaled, TensorScaled};
pub(crate) use layout::ScaleLayout;
pub use layout::{scale_count, scale_layout};
pub use quantized::Quantized;
pub(crate) use quantized::check_tensor_scale;
pub use quantizer::{Quantize, Quantizer};
