//! Attention's kernels, for each type of query and of cache.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use candle_core::{DType, Device, Result};
use cutlass_rs::attention::{Append, Attend, Attention};
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::{Builder, Number, SixteenBit};

use crate::cuda::{Element, Scalar};
use crate::kernels::{self, BuildOptions, Need, Recipe};

/// A type that holds the keys and values for queries of `T`.
pub trait Cached<T>: Number + Element {
    fn builder(plain: Builder<Attention<T>>) -> Builder<Attention<T, Self>>;

    fn scale_append(call: Append<'_, T, Self>, _: [f32; 2]) -> Append<'_, T, Self> {
        call
    }

    fn scale_attend(call: Attend<'_, T, Self>, _: [f32; 2]) -> Attend<'_, T, Self> {
        call
    }
}

impl<T: Scalar> Cached<T> for T {
    fn builder(plain: Builder<Attention<T>>) -> Builder<Attention<T>> {
        plain
    }
}

impl<T: SixteenBit> Cached<T> for F8E4M3 {
    fn builder(plain: Builder<Attention<T>>) -> Builder<Attention<T, Self>> {
        plain.fp8_cache()
    }

    fn scale_append(call: Append<'_, T, Self>, [keys, values]: [f32; 2]) -> Append<'_, T, Self> {
        call.cache_scales(keys, values)
    }

    fn scale_attend(call: Attend<'_, T, Self>, [keys, values]: [f32; 2]) -> Attend<'_, T, Self> {
        call.cache_scales(keys, values)
    }
}

/// Calls `$function` for these types of the queries and of the cache.
macro_rules! dispatch {
    ($dtypes:expr, $function:ident $arguments:tt) => {{
        use candle_core::DType::{BF16, F8E4M3 as FP8, F16};
        use cutlass_rs::{float8::F8E4M3, half::{bf16, f16}};
        match $dtypes {
            [BF16, FP8] => $function::<bf16, F8E4M3> $arguments,
            [F16, FP8] => $function::<f16, F8E4M3> $arguments,
            [BF16, _] => $function::<bf16, bf16> $arguments,
            [F16, _] => $function::<f16, f16> $arguments,
            [other, _] => Err(candle_core::Error::UnsupportedDTypeForOp(other, "attention on CUDA").bt()),
        }
    }};
}
pub(super) use dispatch;

/// `None` on a device that is not CUDA.
pub fn need(head_size: usize, dtypes: [DType; 2], device: &Device) -> Result<Option<Need>> {
    fn need<T: Scalar + SixteenBit, C: Cached<T>>(
        head_size: usize,
        device: &Device,
    ) -> Result<Need> {
        Ok(kernels::need(device, &Heads::<T, C>(head_size, PhantomData), None))
    }
    device.is_cuda().then(|| dispatch!(dtypes, need(head_size, device))).transpose()
}

pub fn get<T: Scalar + SixteenBit, C: Cached<T>>(
    head_size: usize,
    stream: &CudaStream,
) -> Result<Attention<T, C>> {
    kernels::get(stream.context(), &Heads::<T, C>(head_size, PhantomData), None)
}

#[derive(Clone, PartialEq)]
struct Heads<T, C>(usize, PhantomData<(T, C)>);

impl<T: Scalar + SixteenBit, C: Cached<T>> Recipe for Heads<T, C> {
    type Kernels = Attention<T, C>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels> {
        let builder = C::builder(Attention::builder::<T>(self.0));
        if options.batch_invariant { builder.batch_invariant() } else { builder }.build(context)
    }
}

impl<T: Number, C: Number> fmt::Display for Heads<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attention_{}_{}_{}", self.0, T::DATA_TYPE, C::DATA_TYPE)
    }
}
