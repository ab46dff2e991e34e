// What the device half of a generated file starts with.
#pragma once

#include "cutlass_rs/common/kernel.h"

// Defines a kernel's entry point under its own name, which is how Rust and profilers find it.
// setmaxnreg takes effect only under launch bounds.
#define CUTLASS_RS_ENTRY(name, Family)                                               \
  extern "C" __global__ void __launch_bounds__(Family::kThreads, Family::kMinBlocks) \
      name(const __grid_constant__ Family::Params params) {                          \
    extern __shared__ __align__(1024) char shared[];                                 \
    Family::run(params, shared);                                                     \
  }

// What a product with K = 0 reads in place of A and B.
__device__ __align__(128) uint4 cutlass_rs_zeros[8] = {};
