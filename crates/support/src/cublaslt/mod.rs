//! The baseline: raw cuBLASLt with cached descriptors.

mod descriptors;
mod problem;
mod scale_mode;
mod usable;

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::cublaslt::{result, sys};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use descriptors::{Layout, Operation, Preference, pointer};
pub use problem::{Addresses, Problem};
pub use scale_mode::ScaleMode;
pub use usable::Usable;

use crate::libraries::Library;

const WORKSPACE_BYTES: usize = 32 << 20;
const HEURISTICS: usize = 8;

pub struct CublasLt {
    handle: sys::cublasLtHandle_t,
    stream: Arc<CudaStream>,
    workspace: CudaSlice<u8>,
}

impl CublasLt {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        Library::CublasLt.require()?;
        let workspace = stream.alloc_zeros(WORKSPACE_BYTES)?;
        Ok(Self { handle: result::create_handle()?, stream: stream.clone(), workspace })
    }

    pub fn version(&self) -> usize {
        // SAFETY: it takes nothing and only returns a number.
        unsafe { sys::cublasLtGetVersion() }
    }

    /// Asks the heuristic for algorithms. It looks at how the operands are aligned, and at the
    /// addresses of the scales and the bias.
    pub fn plan(&self, problem: &Problem, addresses: &Addresses) -> Result<Plan<'_>> {
        let (operation, [w, x, y]) = (problem.operation()?, problem.layouts()?);
        problem.point_at(&operation, addresses)?;
        let preference = Preference::new(WORKSPACE_BYTES, problem.alignments(addresses))?;
        let mut algorithms = Vec::<sys::cublasLtMatmulHeuristicResult_t>::with_capacity(HEURISTICS);
        let mut found = 0;
        // SAFETY: the descriptors are live, and the heuristic initializes the `found` results that it
        // reports, which are no more than it was asked for.
        unsafe {
            sys::cublasLtMatmulAlgoGetHeuristic(
                self.handle,
                operation.raw(),
                w.raw(),
                x.raw(),
                y.raw(),
                y.raw(),
                preference.raw(),
                HEURISTICS as i32,
                algorithms.as_mut_ptr(),
                &mut found,
            )
            .result()?;
            algorithms.set_len(found as usize);
        }
        ensure!(found > 0, "cuBLASLt has no algorithm for {}", problem.shape);
        let last = Cell::new(Some(*addresses));
        Ok(Plan {
            library: self,
            problem: *problem,
            operation,
            layouts: [w, x, y],
            algorithms,
            last,
        })
    }
}

pub struct Plan<'a> {
    library: &'a CublasLt,
    problem: Problem,
    operation: Operation,
    layouts: [Layout; 3],
    algorithms: Vec<sys::cublasLtMatmulHeuristicResult_t>,
    /// What `operation` points at, so that repeating a call costs the host no more than it must.
    last: Cell<Option<Addresses>>,
}

impl Plan<'_> {
    /// How many algorithms the heuristic gave. The first is cuBLASLt's default.
    pub fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    /// # Safety
    /// The addresses are of dense operands with the problem's types and shape, and of scales in its
    /// modes' layouts, all of which outlive the work.
    pub unsafe fn launch(&self, algorithm: usize, addresses: &Addresses) -> Result<()> {
        if self.last.take() != Some(*addresses) {
            self.problem.point_at(&self.operation, addresses)?;
        }
        self.last.set(Some(*addresses));
        let CublasLt { handle, stream, workspace } = self.library;
        let [w_layout, x_layout, y_layout] = self.layouts.each_ref().map(Layout::raw);
        let Addresses { x, w, y, residual, .. } = *addresses;
        let beta: f32 = if residual.is_some() { 1.0 } else { 0.0 };
        // SAFETY: the caller vouches for the operands, and the workspace has the stated size.
        let status = unsafe {
            sys::cublasLtMatmul(
                *handle,
                self.operation.raw(),
                pointer(&self.problem.alpha),
                w as _,
                w_layout,
                x as _,
                x_layout,
                pointer(&beta),
                residual.unwrap_or(y) as _,
                y_layout,
                y as _,
                y_layout,
                &self.algorithms[algorithm].algo,
                workspace.device_ptr(stream).0 as _,
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )
        };
        Ok(status.result()?)
    }
}
