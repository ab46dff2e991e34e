//! The types of each `Gemm` under test. All their combinations would take minutes to compile.

use std::sync::Arc;

use anyhow::{Result, bail};
use cudarc::driver::CudaContext;
use cutlass_rs::config::{KernelSpec, Signature};
use cutlass_rs::float8::{F8E4M3, F8E5M2};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs::weights::WeightFormat;
use cutlass_rs::{
    AndCount, ColMajor, FastAccumulation, Gated, GatedWithSource, Gemm, I4, Layouts, Plain,
    RowMajor, Tf32, WeightOnly, WithSource, XorCount,
};

use crate::harness::backend::Backend;
use crate::harness::erased::ErasedGemm;

type Rrr = (RowMajor, RowMajor, RowMajor);
type Rrc = (RowMajor, RowMajor, ColMajor);
type Rcr = (RowMajor, ColMajor, RowMajor);
type Rcc = (RowMajor, ColMajor, ColMajor);
type Crr = (ColMajor, RowMajor, RowMajor);
type Crc = (ColMajor, RowMajor, ColMajor);
type Ccr = (ColMajor, ColMajor, RowMajor);
type Ccc = (ColMajor, ColMajor, ColMajor);

impl ErasedGemm {
    /// With no `spec`, each call chooses its kernel.
    pub fn build(
        backend: Backend,
        signature: Signature,
        spec: Option<KernelSpec>,
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        macro_rules! with {
            (Plain, $builder:expr) => {
                $builder
            };
            (WithSource, $builder:expr) => {
                $builder.with_source()
            };
            (Gated, $builder:expr) => {
                $builder.gated()
            };
            (GatedWithSource, $builder:expr) => {
                $builder.gated_with_source()
            };
        }
        macro_rules! build {
            ($builder:expr) => {{
                let builder = match &spec {
                    Some(spec) => backend.configure($builder, spec),
                    None => backend.supply($builder),
                };
                return Ok(Self::new(builder.build(context)?));
            }};
        }
        macro_rules! among_narrow {
            ($packing:ident; $($input:ty => $output:ty: $($epilogue:ident),+;)+) => {$($(
                let of_type = Gemm::<WeightOnly<$input>, $output, Rcr, $epilogue>::SIGNATURE;
                if signature == of_type.with_packing($packing) {
                    let builder = Gemm::builder::<WeightOnly<$input>>().output::<$output>();
                    // It then takes weights with act-order and without.
                    build!(with!($epilogue, builder).weight_format(WeightFormat::new($packing, true)));
                }
            )+)+};
        }
        macro_rules! among {
            ($($inputs:ty => $output:ty: $($layouts:ident $epilogue:ident),+;)+) => {$($(
                if signature == Gemm::<$inputs, $output, $layouts, $epilogue>::SIGNATURE {
                    type L = $layouts;
                    let builder = Gemm::builder::<$inputs>()
                        .output::<$output>()
                        .layouts::<<L as Layouts>::A, <L as Layouts>::B, <L as Layouts>::D>();
                    build!(with!($epilogue, builder));
                }
            )+)+};
        }
        if let Some(packing) = signature.packing {
            among_narrow! {
                packing;
                bf16 => bf16: Plain, WithSource, Gated, GatedWithSource;
                bf16 => F8E4M3: Gated;
                f16 => f16: Plain, Gated;
                f16 => f32: WithSource;
            }
        }
        among! {
            Tf32 => bf16: Rcc Plain;
            Tf32 => f16: Rcr Plain, Rcc Plain, Crr Plain;
            Tf32 => f32: Rrr WithSource, Rrr Plain, Rrc Plain, Rcr WithSource, Rcr Plain,
                Crr WithSource, Crr Plain, Crc WithSource, Crc Plain, Ccr Plain;
            bf16 => F8E4M3: Rcr Gated;
            bf16 => bf16: Rrr WithSource, Rrr Plain, Rcr WithSource, Rcr Plain, Rcr Gated,
                Rcr GatedWithSource, Crr WithSource;
            bf16 => f16: Crr Plain, Ccr Plain;
            bf16 => f32: Rcr Plain, Rcr Gated, Crr WithSource, Ccr Plain, Ccc WithSource;
            f16 => F8E5M2: Rrr Gated;
            f16 => bf16: Rrr WithSource, Rrc Plain, Ccc WithSource;
            f16 => f16: Rrr WithSource, Rcr Plain, Rcc WithSource, Rcc Plain, Crr WithSource,
                Crc WithSource, Crc Plain, Ccr WithSource;
            f16 => f32: Rrr WithSource, Rrr Gated, Rcr WithSource, Rcr Plain, Rcc WithSource,
                Crc WithSource, Crc Plain;
            f32 => bf16: Crc Plain;
            f32 => f32: Rcr WithSource, Rcr Plain;
            f64 => f64: Rrr WithSource, Rcr WithSource, Rcr Gated, Crc Plain;
            i8 => i32: Rcr Plain, Rcc Plain;
            I4 => i32: Rcr Plain, Rcc Plain;
            AndCount => i32: Rcr Plain;
            XorCount => i32: Rcr Plain;
            (Scaled<F8E4M3>, Scaled<F8E5M2>) => F8E4M3: Rcr Plain;
            (Scaled<F8E5M2>, Scaled<F8E4M3>) => f16: Rcr WithSource;
            Blockwise<F8E4M3> => F8E4M3: Rcr Gated;
            Blockwise<F8E4M3> => bf16: Rcr Plain, Rcr Gated;
            Blockwise<F8E4M3> => f16: Rcr WithSource;
            Blockwise<F8E5M2> => bf16: Rcr Gated;
            Blockwise<F8E5M2> => f32: Rcr WithSource;
            FastAccumulation<(Scaled<F8E5M2>, Scaled<F8E4M3>)> => f32: Rcr WithSource;
            FastAccumulation<Scaled<F8E4M3>> => bf16: Rcr Plain;
            Mxfp4 => bf16: Rcr Plain;
            Mxfp4 => f32: Rcr Plain;
            Mxfp8<F8E4M3> => bf16: Rcr Plain;
            Mxfp8<F8E4M3> => Nvfp4: Rcr Plain;
            Mxfp8<F8E5M2> => f16: Rcr Plain;
            (Mxfp8<F8E4M3>, Mxfp4) => bf16: Rcr Plain;
            (Mxfp8<F8E5M2>, Mxfp4) => f16: Rcc WithSource;
            Nvfp4 => Nvfp4: Rcr Plain, Rcr Gated;
            Nvfp4 => F8E4M3: Rcr Gated;
            Nvfp4 => bf16: Rcr WithSource, Rcr Plain;
            Scaled<F8E4M3> => bf16: Rcr WithSource, Rcr Plain;
            Scaled<F8E5M2> => f16: Rcc WithSource;
            Scaled<i8> => bf16: Rcc WithSource;
            Scaled<i8> => f16: Rcr WithSource, Rcr Plain;
        }
        // Only NVIDIA's list has these.
        among! {
            f16 => f16: Rcr WithSource;
            f16 => f32: Rrc Plain, Rcc Plain, Ccr Plain, Ccc Plain;
            Scaled<F8E4M3> => F8E4M3: Rcr Plain;
            Scaled<F8E4M3> => bf16: Rcc Plain;
            Scaled<F8E4M3> => f32: Rcr WithSource, Rcc Plain;
            (Scaled<F8E4M3>, Scaled<F8E5M2>) => f32: Rcr Plain;
            Blockwise<F8E4M3> => F8E4M3: Rcr Plain;
            Mxfp4 => f16: Rcr Plain;
            Mxfp8<F8E4M3> => F8E5M2: Rcr Plain;
            Mxfp8<F8E4M3> => f32: Rcr Plain;
            Mxfp8<F8E5M2> => F8E5M2: Rcr Plain;
            (Mxfp8<F8E4M3>, Mxfp4) => bf16: Rcr WithSource;
            (Mxfp8<F8E5M2>, Mxfp4) => bf16: Rcr WithSource;
        }
        bail!("add {signature:?} to the list in {}", file!())
    }
}
