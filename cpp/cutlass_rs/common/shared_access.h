// Shared memory by its 32-bit addresses, which cost fewer registers than pointers.
#pragma once

#include <cstdint>

namespace cutlass_rs {

// What one cp.async moves, from and to addresses that are aligned to as much.
constexpr int kChunk = 16;

// Starts to copy a chunk, or to write zeros unless the source `is_valid`. It has no branch, so that
// the compiler can spread copies among the multiplications.
__device__ __forceinline__ void copy_async_if(bool is_wanted, uint32_t to, uint64_t from,
                                              bool is_valid) {
  asm volatile(
      "{ .reg .pred wanted, zero; setp.ne.u32 wanted, %2, 0; setp.eq.u32 zero, %3, 0;\n"
      "@wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16, zero; }" ::"r"(to),
      "l"(from), "r"(uint32_t{is_wanted}), "r"(uint32_t{is_valid}));
}

// `base + own`, as one register. ptxas encodes an illegal instruction for a copy with a cache hint
// if it has kept a part of the destination in a uniform register.
__device__ __forceinline__ uint32_t hinted_destination(uint32_t base, uint32_t own) {
  return max(base + own, own);
}

// Starts to copy a chunk that should not push anything else out of L2, to a `hinted_destination`.
__device__ __forceinline__ void copy_last_async_if(bool is_wanted, uint32_t to, uint64_t from) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(
      "{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0;\n"
      "@wanted cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %3; }" ::"r"(to),
      "l"(from), "r"(uint32_t{is_wanted}), "l"(policy));
}

// Starts to copy a chunk or a part of one, of which only the first `valid` bytes may be read. The
// rest become zeros.
template <int Bytes>
__device__ __forceinline__ void copy_part_async(uint32_t to, uint64_t from, int valid) {
  valid = max(0, min(valid, Bytes));
  if constexpr (Bytes == kChunk) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid));
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
                 "n"(Bytes), "r"(valid));
  }
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until only this thread's latest `Pending` groups of copies are still under way.
template <int Pending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ __forceinline__ void load_shared(uint32_t* words, uint32_t from) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(from));
}

__device__ __forceinline__ void store_shared(uint32_t to, const uint32_t* words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3]));
}

// Four matrices of 8 lines by 16 bytes. Each lane gives the address of one line.
template <bool Transposes>
__device__ __forceinline__ void load_matrices(uint32_t* words, uint32_t line) {
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(line));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(line));
  }
}

}  // namespace cutlass_rs
