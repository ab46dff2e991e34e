//! The first baseline: `cublasGemmGroupedBatchedEx`, which is told the experts' sizes on the host.

use anyhow::{Context, Result};
use cudarc::cublas::CudaBlas;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::{self, cublasComputeType_t, cudaDataType_t};
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaSlice, DevicePtr};
use cutlass_rs::internal::median;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::cublaslt::Addresses;

use super::layer::Layer;

const ROUNDS: usize = 7;

/// Its median microseconds a call. A graph cannot hold its arrays on the host, so `calls` calls at a
/// time are queued ahead of the GPU instead.
pub fn time(harness: &Harness, blas: &CudaBlas, layer: &mut Layer, calls: usize) -> Result<f64> {
    let stream = &harness.stream;
    let upload = |experts: &Vec<Addresses>| -> Result<[CudaSlice<u64>; 3]> {
        let array = |field: fn(&Addresses) -> u64| {
            stream.clone_htod(&Vec::from_iter(experts.iter().map(field)))
        };
        Ok([array(|at| at.w)?, array(|at| at.x)?, array(|at| at.y)?])
    };
    let pointers: Vec<_> = layer.addresses().iter().map(upload).collect::<Result<_>>()?;
    let rows: Vec<i32> = layer.active().map(|(_, _, rows)| rows as i32).collect();
    let count = rows.len();
    let [n, k, sizes] = [layer.shape.n, layer.shape.k, 1].map(|extent| vec![extent as i32; count]);
    let [transposed, plain] = [CUBLAS_OP_T, CUBLAS_OP_N].map(|operation| vec![operation; count]);
    let [alphas, betas] = [1f32, 0.0].map(|scalar| vec![scalar; count]);

    let launch = |call: usize| -> Result<()> {
        let [w, x, y] =
            pointers[call % pointers.len()].each_ref().map(|array| array.device_ptr(stream).0);
        let bf16 = cudaDataType_t::CUDA_R_16BF;
        // SAFETY: every array has `count` entries, which describe `Yᵀ = W·Xᵀ` within `layer`'s buffers.
        let status = unsafe {
            sys::cublasGemmGroupedBatchedEx(
                *blas.handle(),
                transposed.as_ptr(),
                plain.as_ptr(),
                n.as_ptr(),
                rows.as_ptr(),
                k.as_ptr(),
                alphas.as_ptr().cast(),
                w as _,
                bf16,
                k.as_ptr(),
                x as _,
                bf16,
                k.as_ptr(),
                betas.as_ptr().cast(),
                y as _,
                bf16,
                n.as_ptr(),
                count as i32,
                sizes.as_ptr(),
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
            )
        };
        Ok(status.result()?)
    };
    layer.verify(|_| launch(0)).context("cuBLAS's grouped product")?;

    let round = |_| -> Result<f64> {
        // The GPU is then busy while the first timed call is enqueued.
        launch(calls - 1)?;
        let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
        (0..calls).try_for_each(launch)?;
        let milliseconds = start.elapsed_ms(&stream.record_event(Some(CU_EVENT_DEFAULT))?)?;
        Ok(1e3 * f64::from(milliseconds) / calls as f64)
    };
    Ok(median((0..ROUNDS).map(round).collect::<Result<_>>()?))
}
