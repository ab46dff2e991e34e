//! A user's function, in each of the epilogues that can call one.

use anyhow::{Result, ensure};
use cutlass_rs::config::KernelSpec;
use cutlass_rs::custom::Source;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::compile_epilogue;
use cutlass_rs::{
    Activation, Builder, Epilogue, Gemm, LinearLayouts, MatMut, MatRef, Matmul, RowMajor,
};
use cutlass_rs_build::Artifact;
use cutlass_rs_emulator::isolate;
use cutlass_rs_support::samples;

use crate::harness::backend::Backend;
use crate::harness::emulation::{self, Emulation};
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

const KERNELS: &str = "
    sm80_multistage_64x64x32_c1x1        bf16 f32 rcr source
    sm80_streaming_32x16x256_c1x1        bf16 f32 rcr gated
    sm90_pingpong_64x128x64_c2x1         bf16 f32 rcr source
    sm90_cooperative_128x64x64_c1x1      bf16 f32 rcr gated
    sm90_decode_64x16x256_c1x1           bf16 f32 rcr gated
    sm90_elastic_256x192x64_c1x1         bf16 f32 rcr source
    sm100_2sm_256x128x64_c2x1            bf16 f32 rcr source
    sm100_2sm_128x32x64_c2x1_swapped     bf16 f32 rcr gated
";

/// It traps if it is asked about a place outside D.
const FUNCTION: &str = "
__device__ float epilogue(float x, int row, int column, const float* table, int rows, int columns) {
  if (row < 0 || row >= rows || column < 0 || column >= columns) __trap();
  return kFactor * x + table[row * columns + column];
}";
const FACTOR: f32 = -3.0;

type Parameters = (*const f32, i32, i32);
type Call<'a, E> = Matmul<'a, f32, RowMajor, E>;

fn source() -> Source {
    Source::new("table.cu", FUNCTION).constant("kFactor", FACTOR)
}

pub fn trials(backend: Backend) -> impl Iterator<Item = Trial> {
    let specs = samples::kernels(KERNELS).into_iter();
    specs.filter(move |spec| spec.arch() == backend.arch()).map(move |spec| {
        let trial = backend.trial(&format!("custom::{spec}"), backend.obstacle(&spec), move || {
            let mut builder = Gemm::builder::<bf16>().output::<f32>().runtime_config(spec.config());
            if let Some(cubin) = compile(backend, &spec)? {
                builder = builder.stand_in(Emulation::substituting(cubin));
            }
            let rig = Rig::new(backend)?;
            if spec.signature().gated {
                check(&rig, builder.gated(), |call| call)
            } else {
                check(&rig, builder.with_source(), |call| call.accumulate(1.0))
            }
        });
        trial.compiling(move || compile(backend, &spec))
    })
}

/// Brings the kernel into the cache. Under emulation, it returns the cubin to run in its place.
fn compile(backend: Backend, spec: &KernelSpec) -> Result<Option<Vec<u8>>> {
    let unit = compile_epilogue::<Parameters>(&source(), spec, backend.target())?;
    let lower = || {
        let ptx = isolate(&String::from_utf8(unit.read(Artifact::Ptx)?)?, &unit.kernels()[0])?;
        emulation::lower(&ptx, spec.config().stream_k)
    };
    backend.is_emulated().then(lower).transpose()
}

/// The function comes after the activation and the gating, and before C is added.
fn check<E: Epilogue>(
    rig: &Rig,
    builder: Builder<Gemm<bf16, f32, LinearLayouts, E>>,
    add_source: fn(Call<'_, E>) -> Call<'_, E>,
) -> Result<()> {
    // SAFETY: the source has no host code.
    let gemm = unsafe { builder.custom_epilogue::<Parameters>().build(&source(), &rig.context) }?;

    let (m, n, k, before) = (301, 336, 72, 0.5);
    let columns = if E::GATED { n / 2 } else { n };
    let [x_at, w_at] = [7, 11].map(|period| move |index: usize| (index % period) as f32 - 4.0);
    let (x, w) = (rig.upload(m * k, x_at)?, rig.upload(n * k, w_at)?);
    let table =
        rig.stream.clone_htod(&Vec::from_iter((0..m * columns).map(|index| index as f32)))?;
    let mut y = rig.stream.clone_htod(&vec![before; m * columns])?;
    let (x, w) = (MatRef::row_major(&x, m, k)?, MatRef::row_major(&w, n, k)?);
    let arguments = (&table, m as i32, columns as i32);
    // SAFETY: the table has an element for each of D's.
    let call = unsafe { gemm.matmul(x, w.t(), MatMut::row_major(&mut y, m, columns)?, arguments) };
    add_source(call.activation(Activation::Relu)).launch(&rig.stream)?;

    let results = rig.stream.clone_dtoh(&y)?;
    rig.stream.synchronize()?;
    for (index, got) in results.into_iter().enumerate() {
        let (row, column) = (index / columns, index % columns);
        let sum =
            |channel: usize| (0..k).map(|i| x_at(row * k + i) * w_at(channel * k + i)).sum::<f32>();
        let gate = column / 8 * 16 + column % 8;
        let expected = match E::GATED {
            true => FACTOR * sum(gate).max(0.0) * sum(gate + 8) + index as f32,
            false => FACTOR * sum(column).max(0.0) + index as f32 + before,
        };
        ensure!(got == expected, "[{row}, {column}] is {got}, and should be {expected}");
    }
    Ok(())
}
