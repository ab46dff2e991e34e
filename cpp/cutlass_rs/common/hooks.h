// Redirects the CUDA calls in CUTLASS's host code, so that kernels link to no CUDA library.
// Include it before any CUTLASS header.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs::hooks {

// The call to Kernel::prepare that this thread is in.
struct Call {
  const Driver* driver;
  Launch* launch;
};
inline thread_local Call call;

// CUTLASS would print a failure and launch anyway, so it is told of success and Rust gets the code.
template <class... Parameters>
CUresult encode_tiled(Parameters... parameters) {
  auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(call.driver->encode_tiled);
  if (CUresult result = encode(parameters...); result != CUDA_SUCCESS) {
    call.launch->driver_error = result;
  }
  return CUDA_SUCCESS;
}

inline CUresult driver_version(int* version) {
  *version = call.driver->version;
  return CUDA_SUCCESS;
}

// Only stream-K clears memory: one range of counters. Rust enqueues the clearing.
inline cudaError_t clear(void* address, int /*zero*/, size_t bytes, cudaStream_t) {
  call.launch->clear_address = reinterpret_cast<uint64_t>(address);
  call.launch->clear_bytes = bytes;
  return cudaSuccess;
}

// Stands for the device queries that CUTLASS falls back on when it is given no SM count.
template <class... Parameters>
cudaError_t unsupported(Parameters...) {
  return cudaErrorNotSupported;
}

}  // namespace cutlass_rs::hooks

#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL
#define cuTensorMapEncodeTiled(...) ::cutlass_rs::hooks::encode_tiled(__VA_ARGS__)
#define cuDriverGetVersion ::cutlass_rs::hooks::driver_version
#define cudaMemsetAsync ::cutlass_rs::hooks::clear
#define cudaGetDevice ::cutlass_rs::hooks::unsupported
#define cudaDeviceGetAttribute ::cutlass_rs::hooks::unsupported
#define cudaGetLastError ::cutlass_rs::hooks::unsupported
