//! A template: a kernel that synchronizes its whole grid. It divides a vector by its largest magnitude
//! in one launch, where ordinary kernels would need one to measure and one to divide.
//!
//! Blocks can wait for one another only if they are all running. So the kernel is built as
//! `cooperative`, and loops over the vector with `resident_blocks` blocks. A larger grid is refused
//! with `Error::GridNotResident`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::custom::{CustomKernel, Source};
use cutlass_rs::{Error, gpu_count};

const KERNEL: &str = "
#include <cooperative_groups.h>

struct Kernel {
  static constexpr int kThreads = 256, kSharedBytes = kThreads / 32 * sizeof(float);
  float* data;
  int64_t size;
  // One for each block.
  float* maxima;
  uint32_t blocks;

  dim3 grid() const { return blocks; }

  __device__ void run(char* memory) const {
    float* shared = reinterpret_cast<float*>(memory);
    const int64_t first = blockIdx.x * kThreads + threadIdx.x, step = blocks * kThreads;
    float most = 0;
    for (int64_t i = first; i < size; i += step) most = fmaxf(most, fabsf(data[i]));
    most = largest_in_block(most, shared);
    if (threadIdx.x == 0) maxima[blockIdx.x] = most;

    // Every thread must get here. After it, each sees what all the others wrote before it.
    cooperative_groups::this_grid().sync();

    for (uint32_t i = threadIdx.x; i < blocks; i += kThreads) most = fmaxf(most, maxima[i]);
    most = largest_in_block(most, shared);
    if (most == 0) return;
    for (int64_t i = first; i < size; i += step) data[i] /= most;
  }

  static __device__ float largest_in_block(float most, float* shared) {
    for (int lanes = 16; lanes > 0; lanes /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, lanes));
    if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = most;
    __syncthreads();
    for (int warp = 0; warp < kThreads / 32; ++warp) most = fmaxf(most, shared[warp]);
    return most;
  }
};";

pub(crate) type Normalize = CustomKernel<(*mut f32, i64, *mut f32, u32)>;

pub(crate) fn source() -> Source {
    Source::new("normalize.cu", KERNEL)
}

fn main() -> Result<()> {
    if gpu_count() == 0 {
        println!("There is no GPU, so nothing ran.");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    // SAFETY: the host code only returns a number.
    let kernel = unsafe { Normalize::builder().cooperative().build(&source(), &context) }?;
    check(&kernel, &context.default_stream())
}

pub(crate) fn check(kernel: &Normalize, stream: &Arc<CudaStream>) -> Result<()> {
    // Only one block sees the largest number, which comes last. It is a power of two, so nothing rounds.
    let (size, largest, blocks) = (10_000_019, 4096.0, kernel.resident_blocks());
    let number = |index| if index + 1 == size { -largest } else { (index % 1000) as f32 };
    let mut data = stream.clone_htod(&Vec::from_iter((0..size).map(number)))?;
    let mut maxima = stream.alloc_zeros::<f32>(2 * blocks as usize)?;
    // SAFETY: the buffers have `size` numbers and one for each block. The launch is cooperative, and
    // every thread reaches the barrier.
    let mut launch =
        |blocks| unsafe { kernel.launch((&mut data, size as i64, &mut maxima, blocks), stream) };

    launch(blocks)?;
    let refusal = launch(2 * blocks);
    ensure!(matches!(refusal, Err(Error::GridNotResident { .. })), "twice the grid: {refusal:?}");

    for (index, got) in stream.clone_dtoh(&data)?.into_iter().enumerate() {
        let expected = number(index) / largest;
        ensure!(got == expected, "element {index} is {got}, and should be {expected}");
    }
    println!("{size} numbers in {blocks} blocks: correct. Twice as many blocks were refused.");
    Ok(())
}
