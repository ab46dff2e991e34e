//! The baseline: raw cuBLASLt with cached descriptors.

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::cublaslt::{result, sys};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use cutlass_rs::Shape;
use cutlass_rs::config::DataType;

const WORKSPACE_BYTES: usize = 32 << 20;
const HEURISTICS: usize = 8;

pub struct CublasLt {
    handle: sys::cublasLtHandle_t,
    stream: Arc<CudaStream>,
    workspace: CudaSlice<u8>,
}

impl CublasLt {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let workspace = stream.alloc_zeros(WORKSPACE_BYTES)?;
        Ok(Self { handle: result::create_handle()?, stream: stream.clone(), workspace })
    }

    pub fn version(&self) -> usize {
        // SAFETY: it takes nothing and only returns a number.
        unsafe { sys::cublasLtGetVersion() }
    }

    /// Describes `Y = X·Wᵀ`. cuBLAS is column-major, so it computes `Yᵀ = W·Xᵀ`.
    pub fn plan(&self, data_type: DataType, Shape { m, n, k, .. }: Shape) -> Result<Plan<'_>> {
        use sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32};
        use sys::cudaDataType::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
        let (element, compute) = match data_type {
            DataType::F16 => (CUDA_R_16F, CUBLAS_COMPUTE_32F),
            DataType::Bf16 => (CUDA_R_16BF, CUBLAS_COMPUTE_32F),
            DataType::Tf32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32),
            _ => (CUDA_R_32F, CUBLAS_COMPUTE_32F),
        };
        let layout = |rows: usize, cols: usize| {
            result::create_matrix_layout(element, rows as u64, cols as u64, rows as i64)
        };
        let operation = result::create_matmul_desc(compute, CUDA_R_32F)?;
        let (w, x, y) = (layout(k, n)?, layout(k, m)?, layout(n, m)?);
        let preference = result::create_matmul_pref()?;
        let (mut algorithms, mut found) = (Vec::with_capacity(HEURISTICS), 0);
        // SAFETY: the descriptors are live, each attribute gets a value of its documented type, and
        // the heuristic initializes the `found` results that it reports.
        unsafe {
            let transpose = sys::cublasLtMatmulDescAttributes_t::CUBLASLT_MATMUL_DESC_TRANSA;
            result::set_matmul_desc_attribute(
                operation,
                transpose,
                pointer(&1i32),
                size_of::<i32>(),
            )?;
            let limit =
                sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            result::set_matmul_pref_attribute(
                preference,
                limit,
                pointer(&WORKSPACE_BYTES),
                size_of::<usize>(),
            )?;
            let results = algorithms.as_mut_ptr();
            sys::cublasLtMatmulAlgoGetHeuristic(
                self.handle,
                operation,
                w,
                x,
                y,
                y,
                preference,
                HEURISTICS as i32,
                results,
                &mut found,
            )
            .result()?;
            algorithms.set_len(found as usize);
            result::destroy_matmul_pref(preference)?;
        }
        ensure!(found > 0, "cuBLASLt has no algorithm for {m}x{n}x{k}");
        Ok(Plan { library: self, operation, layouts: [w, x, y], algorithms })
    }
}

pub struct Plan<'a> {
    library: &'a CublasLt,
    operation: sys::cublasLtMatmulDesc_t,
    layouts: [sys::cublasLtMatrixLayout_t; 3],
    algorithms: Vec<sys::cublasLtMatmulHeuristicResult_t>,
}

impl Plan<'_> {
    /// How many algorithms the heuristic gave. The first is cuBLASLt's default.
    pub fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    /// # Safety
    /// The addresses are of dense matrices with the plan's type and shape, which outlive the work.
    pub unsafe fn launch(&self, algorithm: usize, [x, w, y]: [u64; 3]) -> Result<()> {
        let CublasLt { handle, stream, workspace } = self.library;
        let [w_layout, x_layout, y_layout] = self.layouts;
        // SAFETY: the caller vouches for the operands, and the workspace has the stated size.
        let status = unsafe {
            sys::cublasLtMatmul(
                *handle,
                self.operation,
                pointer(&1f32),
                w as _,
                w_layout,
                x as _,
                x_layout,
                pointer(&0f32),
                y as _,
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

impl Drop for Plan<'_> {
    fn drop(&mut self) {
        // SAFETY: each descriptor is destroyed once, and enqueued work no longer needs it.
        unsafe {
            sys::cublasLtMatmulDescDestroy(self.operation);
            for layout in self.layouts {
                sys::cublasLtMatrixLayoutDestroy(layout);
            }
        }
    }
}

fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}
