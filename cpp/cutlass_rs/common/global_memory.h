// Addresses in global memory, which cross from Rust as integers.
#pragma once

#include <cstdint>

namespace cutlass_rs {

// The compiler then knows that the pointer is not to shared memory.
template <class T>
__device__ __forceinline__ T* global(uint64_t address) {
  // With a typed pointer here, nvcc 13.0 can fail with "Broken function found".
  void* pointer = reinterpret_cast<void*>(address);
  __builtin_assume(__isGlobal(pointer));
  return static_cast<T*>(pointer);
}

// L2 is coherent, so this is safe while the previous kernel may still write there.
__device__ __forceinline__ void prefetch_into_l2(uint64_t address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace cutlass_rs
