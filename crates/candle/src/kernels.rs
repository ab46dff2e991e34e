//! The kernels that every layer on a device shares. Each is loaded when it is first needed.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use candle_core::Result;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::{
    Builder, Epilogue, Gated, Gemm, Inputs, Layout, MatRef, Matmul, Output, Plain, RowMajor,
    WithSource,
};

use crate::cuda::InCandle;

/// `build`'s result for this context. It keeps the context alive, so no other can take its address.
pub fn shared<K: Any + Clone + Send + Sync>(
    context: &Arc<CudaContext>,
    build: impl FnOnce(&Arc<CudaContext>) -> cutlass_rs::Result<K>,
) -> Result<K> {
    type Loaded = BTreeMap<(usize, TypeId), Box<dyn Any + Send + Sync>>;
    static LOADED: RwLock<Loaded> = RwLock::new(BTreeMap::new());

    let key = (Arc::as_ptr(context) as usize, TypeId::of::<K>());
    let loaded = LOADED.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(kernels) = loaded.get(&key).and_then(|any| any.downcast_ref::<K>()) {
        return Ok(kernels.clone());
    }
    // Compiling can take minutes, and other threads' layers should run meanwhile.
    drop(loaded);
    let kernels = build(context).in_candle()?;
    LOADED.write().unwrap_or_else(PoisonError::into_inner).insert(key, Box::new(kernels.clone()));
    Ok(kernels)
}

type RowMajorGemm<I, D, A, B, E> = Gemm<I, D, (A, B, RowMajor), E>;

pub fn gemm<I: Inputs, D: Output, A: Layout, B: Layout, E: Ending>(
    context: &Arc<CudaContext>,
) -> Result<RowMajorGemm<I, D, A, B, E>> {
    shared(context, |context| {
        E::choose(Gemm::builder::<I>().output::<D>()).layouts::<A, B, RowMajor>().build(context)
    })
}

/// What differs between the epilogues, for code that serves them all.
pub trait Ending: Epilogue + Sized {
    fn choose<I: Inputs, D: Output>(
        builder: Builder<Gemm<I, D>>,
    ) -> Builder<Gemm<I, D, cutlass_rs::LinearLayouts, Self>>;

    fn add<'a, D>(
        call: Matmul<'a, D, RowMajor, Self>,
        _residual: MatRef<'a, D>,
    ) -> Matmul<'a, D, RowMajor, Self> {
        call
    }
}

impl Ending for Plain {
    fn choose<I: Inputs, D: Output>(builder: Builder<Gemm<I, D>>) -> Builder<Gemm<I, D>> {
        builder
    }
}

impl Ending for Gated {
    fn choose<I: Inputs, D: Output>(
        builder: Builder<Gemm<I, D>>,
    ) -> Builder<Gemm<I, D, cutlass_rs::LinearLayouts, Self>> {
        builder.gated()
    }
}

impl Ending for WithSource {
    fn choose<I: Inputs, D: Output>(
        builder: Builder<Gemm<I, D>>,
    ) -> Builder<Gemm<I, D, cutlass_rs::LinearLayouts, Self>> {
        builder.with_source()
    }

    fn add<'a, D>(
        call: Matmul<'a, D, RowMajor, Self>,
        residual: MatRef<'a, D>,
    ) -> Matmul<'a, D, RowMajor, Self> {
        call.source(residual, 1.0)
    }
}
