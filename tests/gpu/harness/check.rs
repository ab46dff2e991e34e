//! Runs one problem, and compares every element with the reference.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaStream, CudaViewMut};

use crate::harness::case::Case;
use crate::harness::erased::ErasedGemm;
use crate::oracle::host_matrix::{GUARD, POISON};
use crate::oracle::problem::Problem;

pub fn check(
    ErasedGemm(gemm): &ErasedGemm,
    stream: &Arc<CudaStream>,
    problem: &Problem,
) -> Result<()> {
    let problem = problem.suited_to(gemm.signature());
    let run = || {
        let mut case = Case::new(gemm.signature(), problem, 1, stream)?;
        let bytes = gemm.workspace_bytes(problem.shape, problem.traversal)?;
        with_guarded_workspace(bytes, stream, |workspace| {
            gemm.launch(case.call(), problem.traversal, workspace, stream)
        })?;
        case.verify(gemm.arch(), &[0, problem.shape.m], stream)
    };
    run().with_context(|| format!("{problem:?}"))
}

/// Lends `launch` a poisoned workspace, and checks that it keeps within it.
pub fn with_guarded_workspace(
    bytes: usize,
    stream: &Arc<CudaStream>,
    launch: impl FnOnce(&mut CudaViewMut<'_, u8>) -> Result<()>,
) -> Result<()> {
    // It then has no more alignment than a workspace must have.
    const BEFORE: usize = GUARD + 16;
    let mut all = stream.clone_htod(&vec![POISON; BEFORE + bytes + GUARD])?;
    launch(&mut all.slice_mut(BEFORE..BEFORE + bytes))?;
    let all = stream.clone_dtoh(&all)?;
    stream.synchronize()?;
    let mut around = all[..BEFORE].iter().chain(&all[BEFORE + bytes..]);
    ensure!(around.all(|&byte| byte == POISON), "bytes around the workspace were written");
    Ok(())
}
