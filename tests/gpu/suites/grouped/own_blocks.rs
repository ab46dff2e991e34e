//! Blockwise experts that end within a block, from each source that gives them blocks of their own.

use anyhow::{Context, Result, ensure};
use cutlass_rs::config::{KernelSpec, Signature};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Blockwise, Groupwise, Quantized};
use cutlass_rs::{Gemm, GroupedGemm, MatMut, MatRef, Shape};

use super::under_test;
use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::suites::quantizers;

const EXPERTS: usize = 3;
const K: usize = 256;
const SIGNATURE: Signature = GroupedGemm::<Blockwise>::SIGNATURE;

pub fn trial(backend: Backend) -> Option<Trial> {
    let spec = under_test(backend.arch()).into_iter().find(|spec| spec.signature() == SIGNATURE)?;
    Some(backend.kernel_trial("grouped::own_blocks", spec, move || {
        let rig = Rig::new(backend)?;
        [320, 133].into_iter().try_for_each(|n| run(&rig, spec, n).context(format!("N = {n}")))
    }))
}

/// Every weight is 448 times this, so that it is its block's scale and nothing rounds.
fn scale(expert: usize, row: usize, col: usize) -> f32 {
    (1 << (3 * expert + row / 128 + col / 128)) as f32 / 1024.0
}

/// Expert `e` has token `e`, which is all 448.
fn run(rig: &Rig, spec: KernelSpec, n: usize) -> Result<()> {
    let stream = &rig.stream;
    let gemm = rig.grouped_if(SIGNATURE, Gemm::builder::<Blockwise>(), Some(spec))?;
    let gemm = gemm.context("the signatures differ")?;
    let x = rig.upload(EXPERTS * K, |_| 448.0)?;
    let mut tokens = Quantized::<Groupwise>::zeros(stream, EXPERTS, K)?;
    let x = MatRef::row_major(&x, EXPERTS, K)?;
    quantizers::load::<bf16, _>(rig)?.quantize(x, &mut tokens).launch(stream)?;

    let w = rig.upload(EXPERTS * n * K, |at| 448.0 * scale(at / K / n, at / K % n, at % K))?;
    let w = MatRef::row_major(&w, n, K)?.batched(EXPERTS, n * K)?;
    let mut quantized = Quantized::zeros(stream, EXPERTS * n.next_multiple_of(128), K)?;
    quantizers::load::<bf16, Blockwise>(rig)?.quantize(w, &mut quantized).launch(stream)?;
    let checkpoint = quantized.download(stream)?;
    let uploaded = Quantized::upload(stream, &checkpoint)?;
    let values = Vec::from_iter(checkpoint.values().iter().copied().map(F8E4M3::from_bits));
    let (values, scales) = (stream.clone_htod(&values)?, stream.clone_htod(checkpoint.scales())?);
    let batch = MatRef::row_major(&values, n, K)?.batched(EXPERTS, n * K)?;

    let offsets = stream.clone_htod(&Vec::from_iter(0..=EXPERTS as i32))?;
    let bytes = gemm.workspace_bytes(Shape::new(EXPERTS, n, K).batched(EXPERTS))?;
    let mut workspace = stream.alloc_zeros::<u8>(bytes)?;
    for (source, weights) in [
        ("quantized", quantized.view()),
        ("uploaded", uploaded.view()),
        ("borrowed", batch.with_block_scales(&scales)?),
    ] {
        let mut y = rig.upload(EXPERTS * n, |_| f32::NAN)?;
        let d = MatMut::row_major(&mut y, EXPERTS, n)?;
        gemm.experts(tokens.view(), weights.t(), d, &offsets).launch(&mut workspace, stream)?;
        for (at, got) in rig.download(&y)?.into_iter().enumerate() {
            let expected: f32 = (0..K).map(|col| 448.0 * 448.0 * scale(at / n, at % n, col)).sum();
            ensure!(got == expected, "{source}: element {at} is {got}, not {expected}");
        }
    }
    Ok(())
}
