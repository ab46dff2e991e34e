//! Calls the typed API for a signature that is known only at run time.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut};
use cutlass_rs::config::{DataType, KernelSpec, Order, Signature};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{
    Builder, ColMajor, Element, Epilogue, Gemm, Inputs, Layout, Layouts, MatMut, MatRef, Matmul,
    Output, Plain, RowMajor, Shape, Tf32, Traversal, WithSource,
};

use crate::backend::Backend;
use crate::host_matrix::Placement;

pub struct DeviceMatrix {
    pub bytes: CudaSlice<u8>,
    pub placement: Placement,
}

pub struct Call<'a> {
    pub a: &'a DeviceMatrix,
    pub b: &'a DeviceMatrix,
    /// `None` accumulates in place, if the kernel has a source.
    pub c: Option<&'a DeviceMatrix>,
    pub d: &'a mut DeviceMatrix,
    pub alpha: f32,
    pub beta: f32,
    pub traversal: Traversal,
    pub workspace: CudaViewMut<'a, u8>,
}

trait AnyGemm: Send + Sync {
    fn signature(&self) -> Signature;
    fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> cutlass_rs::Result<usize>;
    fn launch(&self, call: Call<'_>, stream: &CudaStream) -> cutlass_rs::Result<()>;
}

pub struct ErasedGemm(Box<dyn AnyGemm>);

impl ErasedGemm {
    pub fn new<I: Inputs, D: Output, L: Layouts, E: AddsSource>(gemm: Gemm<I, D, L, E>) -> Self {
        Self(Box::new(gemm))
    }

    /// With no `spec`, each call chooses its kernel.
    pub fn build(
        backend: Backend,
        signature: Signature,
        spec: Option<KernelSpec>,
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        let request = Request { backend, signature, spec, context };
        match signature.a {
            DataType::F16 => request.choose_output::<f16>(),
            DataType::Bf16 => request.choose_output::<bf16>(),
            DataType::Tf32 => request.choose_output::<Tf32>(),
            DataType::F32 => request.choose_output::<f32>(),
            _ => request.choose_layouts(Gemm::builder::<f64>()),
        }
    }

    pub fn signature(&self) -> Signature {
        self.0.signature()
    }

    pub fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> Result<usize> {
        Ok(self.0.workspace_bytes(shape, traversal)?)
    }

    pub fn launch(&self, call: Call<'_>, stream: &CudaStream) -> Result<()> {
        Ok(self.0.launch(call, stream)?)
    }
}

struct Request<'a> {
    backend: Backend,
    signature: Signature,
    spec: Option<KernelSpec>,
    context: &'a Arc<CudaContext>,
}

impl Request<'_> {
    fn choose_output<I: Inputs>(self) -> Result<ErasedGemm> {
        let builder = Gemm::builder::<I>();
        match self.signature.d {
            DataType::F16 => self.choose_layouts(builder.output::<f16>()),
            DataType::Bf16 => self.choose_layouts(builder.output::<bf16>()),
            _ => self.choose_layouts(builder.output::<f32>()),
        }
    }

    fn choose_layouts<I: Inputs, D: Output>(
        self,
        builder: Builder<Gemm<I, D>>,
    ) -> Result<ErasedGemm> {
        let signature = self.signature;
        macro_rules! among {
            ($(($a:ident, $b:ident)),+) => {
                match (signature.a_order, signature.b_order, signature.d_order) {$(
                    (Order::$a, Order::$b, Order::RowMajor) => self.finish(builder.layouts::<$a, $b, RowMajor>()),
                    (Order::$a, Order::$b, Order::ColMajor) => self.finish(builder.layouts::<$a, $b, ColMajor>()),
                )+}
            };
        }
        among!(
            (RowMajor, RowMajor),
            (RowMajor, ColMajor),
            (ColMajor, RowMajor),
            (ColMajor, ColMajor)
        )
    }

    fn finish<I: Inputs, D: Output, L: Layouts>(
        self,
        builder: Builder<Gemm<I, D, L>>,
    ) -> Result<ErasedGemm> {
        let builder = match &self.spec {
            Some(spec) => self.backend.configure(builder, spec),
            None => self.backend.automatic(builder, self.signature),
        };
        Ok(match self.signature.source {
            true => ErasedGemm::new(builder.with_source().build(self.context)?),
            false => ErasedGemm::new(builder.build(self.context)?),
        })
    }
}

pub trait AddsSource: Epilogue + Sized {
    fn add<'a, D, L>(
        matmul: Matmul<'a, D, L, Self>,
        c: Option<MatRef<'a, D, L>>,
        beta: f32,
    ) -> Matmul<'a, D, L, Self>;
}

impl AddsSource for Plain {
    fn add<'a, D, L>(
        matmul: Matmul<'a, D, L, Self>,
        _: Option<MatRef<'a, D, L>>,
        _: f32,
    ) -> Matmul<'a, D, L, Self> {
        matmul
    }
}

impl AddsSource for WithSource {
    fn add<'a, D, L>(
        matmul: Matmul<'a, D, L, Self>,
        c: Option<MatRef<'a, D, L>>,
        beta: f32,
    ) -> Matmul<'a, D, L, Self> {
        match c {
            Some(c) => matmul.source(c, beta),
            None => matmul.accumulate(beta),
        }
    }
}

impl<I: Inputs, D: Output, L: Layouts, E: AddsSource> AnyGemm for Gemm<I, D, L, E> {
    fn signature(&self) -> Signature {
        Self::SIGNATURE
    }

    fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> cutlass_rs::Result<usize> {
        self.workspace_bytes(shape, traversal)
    }

    fn launch(&self, mut call: Call<'_>, stream: &CudaStream) -> cutlass_rs::Result<()> {
        let (a, b, c) = (elements(call.a), elements(call.b), call.c.map(elements));
        let c = c.as_ref().map(view).transpose()?;
        let at = call.d.placement;
        let len = call.d.bytes.len() / size_of::<D>();
        // SAFETY: any bits are a valid element, and allocations are aligned for any of them.
        let mut d = unsafe { call.d.bytes.transmute_mut::<D>(len) }.expect("the length fits");
        let mut d = d.slice_mut(at.offset..);
        let d =
            MatMut::strided(&mut d, at.rows, at.cols, at.ld)?.batched(at.batch, at.batch_stride)?;
        let matmul =
            self.matmul(view(&a)?, view(&b)?, d).alpha(call.alpha).traversal(call.traversal);
        E::add(matmul, c, call.beta).workspace(&mut call.workspace).launch(stream)
    }
}

fn elements<T: Element>(matrix: &DeviceMatrix) -> (CudaView<'_, T>, Placement) {
    // SAFETY: any bits are a valid element, and allocations are aligned for any of them.
    let all = unsafe { matrix.bytes.transmute(matrix.bytes.len() / size_of::<T>()) };
    (all.expect("the length fits").slice(matrix.placement.offset..), matrix.placement)
}

fn view<'a, T: Element, L: Layout>(
    (buffer, at): &'a (CudaView<'_, T>, Placement),
) -> cutlass_rs::Result<MatRef<'a, T, L>> {
    MatRef::strided(buffer, at.rows, at.cols, at.ld)?.batched(at.batch, at.batch_stride)
}
