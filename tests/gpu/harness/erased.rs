//! Calls the typed API for a signature that is known only at run time.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, CudaViewMut};
use cutlass_rs::config::{Arch, DataType, KernelSpec, Signature};
use cutlass_rs::float8::{F8E4M3, F8E5M2};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::Nvfp4;
use cutlass_rs::{
    Activation, Epilogue, FloatOutput, Gated, GatedWithSource, Gemm, Inputs, Layout, Layouts,
    MatRef, Matmul, Plain, Shape, Storable, Traversal, Tuning, WithSource,
};

use crate::harness::destination::{Destination, Sink};
use crate::harness::factor::{DeviceMatrix, Factor};
use crate::oracle::host_input::HostInput;

pub struct Call<'a> {
    pub a: &'a HostInput,
    /// B's transpose.
    pub weights: &'a HostInput,
    /// `None` accumulates in place, if the kernel has a source.
    pub c: Option<&'a DeviceMatrix>,
    pub d: &'a mut Destination,
    pub beta: f32,
    pub options: &'a Options,
}

/// What a call says only if the output's type allows it. Each vector fills its allocation.
pub struct Options {
    pub alpha: f32,
    pub device_alpha: Option<CudaSlice<f32>>,
    pub bias: Option<Bias>,
    pub activation: Option<Activation>,
    pub swiglu_limit: Option<f32>,
    pub output_scale: Option<CudaSlice<f32>>,
}

pub enum Bias {
    F16(CudaSlice<f16>),
    Bf16(CudaSlice<bf16>),
    F32(CudaSlice<f32>),
    F64(CudaSlice<f64>),
}

impl Bias {
    pub fn upload(stream: &Arc<CudaStream>, data_type: DataType, values: &[f64]) -> Result<Self> {
        let each = values.iter().copied();
        Ok(match data_type {
            DataType::F16 => {
                Self::F16(stream.clone_htod(&Vec::from_iter(each.map(f16::from_f64)))?)
            }
            DataType::Bf16 => {
                Self::Bf16(stream.clone_htod(&Vec::from_iter(each.map(bf16::from_f64)))?)
            }
            DataType::F32 => Self::F32(stream.clone_htod(&Vec::from_iter(each.map(|x| x as f32)))?),
            _ => Self::F64(stream.clone_htod(values)?),
        })
    }
}

pub trait AnyGemm: Send + Sync {
    fn signature(&self) -> Signature;
    /// That of the kernels for aligned operands.
    fn arch(&self) -> Arch;
    fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> cutlass_rs::Result<usize>;
    /// It fails unless every plan is followed.
    fn with_tuning(&self, tuning: &Tuning) -> Result<ErasedGemm>;
    fn launch(
        &self,
        call: Call<'_>,
        traversal: Traversal,
        workspace: &mut CudaViewMut<'_, u8>,
        stream: &Arc<CudaStream>,
    ) -> Result<()>;
}

pub struct ErasedGemm(pub Box<dyn AnyGemm>);

impl ErasedGemm {
    pub fn new(gemm: impl AnyGemm + 'static) -> Self {
        Self(Box::new(gemm))
    }
}

impl<I: Inputs, D, L: Layouts, E: KnownEpilogue> AnyGemm for Gemm<I, D, L, E>
where
    D: TakesOptions + Sink<L::D>,
    I::A: Factor<L::A>,
    I::B: Factor<<L::B as Layout>::Transposed>,
{
    fn signature(&self) -> Signature {
        with_packing_of(Self::SIGNATURE, self.kernels())
    }

    fn arch(&self) -> Arch {
        self.kernels().next().expect("a Gemm has a kernel").arch()
    }

    fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> cutlass_rs::Result<usize> {
        self.workspace_bytes(shape, traversal)
    }

    fn with_tuning(&self, tuning: &Tuning) -> Result<ErasedGemm> {
        let tuned = self.with_tuning(tuning)?;
        ensure!(tuned.untuned_shapes(tuning).next().is_none(), "a plan is not followed");
        Ok(ErasedGemm::new(tuned))
    }

    fn launch(
        &self,
        call: Call<'_>,
        traversal: Traversal,
        workspace: &mut CudaViewMut<'_, u8>,
        stream: &Arc<CudaStream>,
    ) -> Result<()> {
        let c = call.c.map(DeviceMatrix::elements);
        let c = c.as_ref().map(D::source).transpose()?;
        I::A::lend(call.a, stream, &mut |a| {
            I::B::lend(call.weights, stream, &mut |weights| {
                D::lend(call.d, |mut d| {
                    let matmul = D::apply(self.matmul(a, weights.t(), d.reborrow()), call.options);
                    let matmul = E::apply(matmul, c, call.beta, call.options).traversal(traversal);
                    Ok(matmul.workspace(workspace).launch(stream)?)
                })
            })
        })
    }
}

/// The signature of a product's type, with the packing that its builder gave it.
pub fn with_packing_of(
    of_type: Signature,
    mut kernels: impl Iterator<Item = KernelSpec>,
) -> Signature {
    let packing = kernels.next().and_then(|kernel| kernel.signature().packing);
    packing.map_or(of_type, |packing| of_type.with_packing(packing))
}

pub trait TakesOptions: Storable + Sized {
    fn apply<'a, L, E, K>(
        matmul: Matmul<'a, Self, L, E, K>,
        _: &'a Options,
    ) -> Matmul<'a, Self, L, E, K> {
        matmul
    }
}

impl TakesOptions for i32 {}

macro_rules! takes_options {
    ($($output:ty $(: $scale:ident)?),+) => {$(
        impl TakesOptions for $output {
            fn apply<'a, L, E, K>(
                matmul: Matmul<'a, Self, L, E, K>,
                options: &'a Options,
            ) -> Matmul<'a, Self, L, E, K> {
                $(let matmul = options.$scale.iter().fold(matmul, Matmul::$scale);)?
                fuse(matmul, options)
            }
        }
    )+};
}

takes_options!(f16, bf16, f32, f64, F8E4M3: output_scale, F8E5M2: output_scale, Nvfp4);

fn fuse<'a, D: Storable<Like: FloatOutput>, L, E, K>(
    matmul: Matmul<'a, D, L, E, K>,
    options: &'a Options,
) -> Matmul<'a, D, L, E, K> {
    let matmul =
        options.device_alpha.iter().fold(matmul.alpha(options.alpha), Matmul::device_alpha);
    let matmul = options.activation.into_iter().fold(matmul, Matmul::activation);
    match &options.bias {
        None => matmul,
        Some(Bias::F16(bias)) => matmul.bias(bias),
        Some(Bias::Bf16(bias)) => matmul.bias(bias),
        Some(Bias::F32(bias)) => matmul.bias(bias),
        Some(Bias::F64(bias)) => matmul.bias(bias),
    }
}

/// What a call says only if its kind of epilogue allows it.
pub trait KnownEpilogue: Epilogue + Sized {
    fn apply<'a, D, L, K>(
        matmul: Matmul<'a, D, L, Self, K>,
        _: Option<MatRef<'a, D, L>>,
        _: f32,
        _: &Options,
    ) -> Matmul<'a, D, L, Self, K> {
        matmul
    }
}

impl KnownEpilogue for Plain {}

impl KnownEpilogue for Gated {
    fn apply<'a, D, L, K>(
        matmul: Matmul<'a, D, L, Self, K>,
        _: Option<MatRef<'a, D, L>>,
        _: f32,
        options: &Options,
    ) -> Matmul<'a, D, L, Self, K> {
        options.swiglu_limit.into_iter().fold(matmul, Matmul::clamped_swiglu)
    }
}

impl KnownEpilogue for GatedWithSource {
    fn apply<'a, D, L, K>(
        matmul: Matmul<'a, D, L, Self, K>,
        c: Option<MatRef<'a, D, L>>,
        beta: f32,
        options: &Options,
    ) -> Matmul<'a, D, L, Self, K> {
        let matmul = matmul.gate_source(c.expect("a gated product's C is not its D"), beta);
        options.swiglu_limit.into_iter().fold(matmul, Matmul::clamped_swiglu)
    }
}

impl KnownEpilogue for WithSource {
    fn apply<'a, D, L, K>(
        matmul: Matmul<'a, D, L, Self, K>,
        c: Option<MatRef<'a, D, L>>,
        beta: f32,
        _: &Options,
    ) -> Matmul<'a, D, L, Self, K> {
        match c {
            Some(c) => matmul.source(c, beta),
            None => matmul.accumulate(beta),
        }
    }
}
