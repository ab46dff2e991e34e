//! Calls a `GroupedGemm` whose signature is known only at run time.

use std::sync::Arc;

use anyhow::{Result, bail};
use cudarc::driver::{CudaSlice, CudaStream, CudaViewMut};
use cutlass_rs::config::{KernelSpec, Signature};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs::weights::WeightFormat;
use cutlass_rs::{
    ColMajor, FastAccumulation, Gemm, GroupedGemm, Inputs, Layout, Layouts, MatRef, RowMajor,
    Shape, WeightOnly,
};

use crate::harness::destination::Sink;
use crate::harness::erased::{Call, KnownEpilogue, TakesOptions, with_packing_of};
use crate::harness::factor::{DeviceMatrix, Factor};
use crate::harness::rig::Rig;
use crate::oracle::host_input::HostInput;

/// Where a launch goes.
pub struct Place<'a, 'w> {
    pub workspace: &'a mut CudaViewMut<'w, u8>,
    pub stream: &'a Arc<CudaStream>,
}

pub trait AnyGrouped {
    fn signature(&self) -> Signature;
    fn workspace_bytes(&self, shape: Shape) -> cutlass_rs::Result<usize>;
    fn launch_all(&self, calls: Vec<Call<'_>>, place: Place<'_, '_>) -> Result<()>;
}

/// One whose A and D are row-major.
pub trait AnyExperts: AnyGrouped {
    fn launch(&self, call: Call<'_>, offsets: &CudaSlice<i32>, place: Place<'_, '_>) -> Result<()>;
}

pub enum ErasedGrouped {
    Experts(Box<dyn AnyExperts>),
    OnlyLists(Box<dyn AnyGrouped>),
}

impl ErasedGrouped {
    /// With no `spec`, each call chooses its kernel.
    pub fn build(rig: &Rig, signature: Signature, spec: Option<KernelSpec>) -> Result<Self> {
        macro_rules! among {
            ($($kind:ident: $inputs:ty => $output:ty $(, $step:ident $(::<$($layout:ty),+>)? $(($value:expr))?)*;)+) => {$(
                let builder = Gemm::builder::<$inputs>().output::<$output>()$(.$step$(::<$($layout),+>)?($($value)?))*;
                if let Some(gemm) = rig.grouped_if(signature, builder, spec)? {
                    return Ok(Self::$kind(Box::new(gemm)));
                }
            )+};
        }
        // It then takes weights with act-order and without.
        if let Some(format) = signature.packing.map(|packing| WeightFormat::new(packing, true)) {
            among! {
                Experts: WeightOnly<bf16> => bf16, weight_format(format);
                Experts: WeightOnly<bf16> => bf16, weight_format(format), gated;
                Experts: WeightOnly<f16> => f16, weight_format(format), with_source;
            }
        }
        among! {
            Experts: bf16 => bf16;
            Experts: bf16 => bf16, gated;
            Experts: bf16 => bf16, gated_with_source;
            Experts: f16 => f32, with_source, layouts::<RowMajor, RowMajor, RowMajor>;
            OnlyLists: f16 => f16, with_source, layouts::<ColMajor, RowMajor, ColMajor>;
            Experts: Scaled<F8E4M3> => bf16;
            Experts: FastAccumulation<Scaled<F8E4M3>> => bf16;
            Experts: Blockwise<F8E4M3> => bf16;
            Experts: Blockwise<F8E4M3> => F8E4M3, gated;
            Experts: Scaled<i8> => bf16;
            Experts: Nvfp4 => bf16;
            Experts: Nvfp4 => F8E4M3, gated;
            Experts: Nvfp4 => Nvfp4, gated;
            Experts: Mxfp4 => bf16;
            Experts: Mxfp8<F8E4M3> => bf16;
            Experts: (Mxfp8<F8E4M3>, Mxfp4) => bf16, gated;
            Experts: (Mxfp8<F8E4M3>, Mxfp4) => bf16, gated_with_source;
        }
        bail!("add {signature:?} to the list in {}", file!())
    }

    pub fn any(&self) -> &dyn AnyGrouped {
        match self {
            Self::Experts(gemm) => gemm.as_ref(),
            Self::OnlyLists(gemm) => gemm.as_ref(),
        }
    }
}

impl<I: Inputs, D: TakesOptions + Sink<L::D>, L: Layouts, E: KnownEpilogue> AnyGrouped
    for GroupedGemm<I, D, L, E>
where
    I::A: Factor<L::A>,
    I::B: Factor<<L::B as Layout>::Transposed>,
{
    fn signature(&self) -> Signature {
        with_packing_of(Self::SIGNATURE, self.kernels())
    }

    fn workspace_bytes(&self, shape: Shape) -> cutlass_rs::Result<usize> {
        self.workspace_bytes(shape)
    }

    fn launch_all(&self, calls: Vec<Call<'_>>, place: Place<'_, '_>) -> Result<()> {
        let (a, weights): (Vec<_>, Vec<_>) =
            calls.iter().map(|call| (call.a, call.weights)).unzip();
        let c: Vec<_> = calls.iter().map(|call| call.c.map(DeviceMatrix::elements)).collect();
        let c = c.iter().map(|c| c.as_ref().map(D::source).transpose());
        let c: Vec<_> = c.collect::<Result<_, _>>()?;
        let (mut d, options): (Vec<_>, Vec<_>) =
            calls.into_iter().map(|call| (call.d, (call.options, call.beta))).unzip();
        lend_all::<I::A, _>(&a, &[], place.stream, &mut |a| {
            lend_all::<I::B, _>(&weights, &[], place.stream, &mut |weights| {
                D::lend_all(std::mem::take(&mut d), |d| {
                    let problems = d.iter_mut().enumerate().map(|(index, d)| {
                        let problem = self.problem(a[index], weights[index].t(), d.reborrow());
                        let (options, beta) = options[index];
                        E::apply(D::apply(problem, options), c[index], beta, options)
                    });
                    Ok(self.launch_all(problems, place.workspace, place.stream)?)
                })
            })
        })
    }
}

type ListReader<'a, T, L> = &'a mut dyn FnMut(&[MatRef<'_, T, L>]) -> Result<()>;

/// Uploads each of `inputs`, and calls `read` with `lent` and them.
fn lend_all<T: Factor<L>, L>(
    inputs: &[&HostInput],
    lent: &[MatRef<'_, T, L>],
    stream: &Arc<CudaStream>,
    read: ListReader<'_, T, L>,
) -> Result<()> {
    let [first, rest @ ..] = inputs else { return read(lent) };
    T::lend(first, stream, &mut |view| lend_all(rest, &[lent, &[view]].concat(), stream, read))
}

impl<I: Inputs, D: TakesOptions + Sink<RowMajor>, B: Layout, E: KnownEpilogue> AnyExperts
    for GroupedGemm<I, D, (RowMajor, B, RowMajor), E>
where
    I::A: Factor<RowMajor>,
    I::B: Factor<B::Transposed>,
{
    fn launch(&self, call: Call<'_>, offsets: &CudaSlice<i32>, place: Place<'_, '_>) -> Result<()> {
        let c = call.c.map(DeviceMatrix::elements);
        let c = c.as_ref().map(D::source).transpose()?;
        I::A::lend(call.a, place.stream, &mut |a| {
            I::B::lend(call.weights, place.stream, &mut |weights| {
                D::lend(call.d, |mut d| {
                    let experts = self.experts(a, weights.t(), d.reborrow(), offsets);
                    let experts =
                        E::apply(D::apply(experts, call.options), c, call.beta, call.options);
                    Ok(experts.launch(place.workspace, place.stream)?)
                })
            })
        })
    }
}
