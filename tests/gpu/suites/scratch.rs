//! Launches that add up a split K in the context's one scratch memory.

use anyhow::Result;
use cutlass_rs::config::KernelSpec;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Gemm, MatMut, MatRef, Shape, Split, Traversal};
use cutlass_rs_support::samples;

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::ErasedGemm;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::problem::{Fusion, Problem};

pub fn trials(backend: Backend) -> Vec<Trial> {
    let spec = samples::kernel("sm80_streaming_32x16x256 bf16 bf16 rcr");
    let trials = [
        backend.trial("scratch::every_sm_can_share_one_tile", None, move || {
            every_sm_can_share_one_tile(&Rig::new(backend)?, spec)
        }),
        // Another test's waiting for the context would end the captures.
        backend.solo_trial("scratch::graphs_on_several_streams_take_turns", None, move || {
            graphs_on_several_streams_take_turns(backend, spec)
        }),
    ];
    trials.into_iter().map(|trial| trial.running([spec])).collect()
}

fn every_sm_can_share_one_tile(rig: &Rig, spec: KernelSpec) -> Result<()> {
    let gemm = ErasedGemm::build(rig.backend, spec.signature(), Some(spec), &rig.context)?;
    let traversal = Traversal::AUTO.split(Split::Ways(u16::MAX));
    [(1, 8), (3, 30), (16, 96), (20, 200)].into_iter().try_for_each(|(m, n)| {
        let problem = Problem::new(Shape::new(m, n, 40_000));
        check(&gemm, &rig.stream, &Problem { traversal, fusion: Fusion::EXACT, ..problem })
    })
}

/// The grids are small, so that several run at once, and each stream's sums are its own.
fn graphs_on_several_streams_take_turns(backend: Backend, spec: KernelSpec) -> Result<()> {
    const CALLS: usize = 50;
    let (m, n, k) = (4, 16, 2048);
    let prepare = |stream: usize| -> Result<_> {
        let rig = Rig::new(backend)?;
        let gemm = backend.configure(Gemm::builder::<bf16>(), &spec).build(&rig.context)?;
        let (x, w) = (rig.upload(m * k, |_| (stream + 1) as f32)?, rig.upload(n * k, |_| 1.0)?);
        let mut y = rig.upload(CALLS * m * n, |_| f32::NAN)?;
        let graph = Replay::capture(&rig.stream, CALLS, |call| {
            let mut y = y.slice_mut(call * m * n..);
            let (x, w) = (MatRef::row_major(&x, m, k)?, MatRef::row_major(&w, n, k)?);
            let matmul = gemm.matmul(x, w.t(), MatMut::row_major(&mut y, m, n)?);
            matmul.traversal(Traversal::AUTO.split(Split::Ways(3))).launch(&rig.stream)
        })?;
        Ok((rig, graph, x, w, y, gemm))
    };
    let prepared: Vec<_> = (0..6).map(prepare).collect::<Result<_>>()?;
    for _ in 0..20 {
        prepared.iter().try_for_each(|(_, graph, ..)| graph.launch())?;
        for (stream, (rig, _, _, _, y, _)) in prepared.iter().enumerate() {
            rig.expect_all(y, ((stream + 1) * k) as f32)?;
        }
    }
    Ok(())
}
