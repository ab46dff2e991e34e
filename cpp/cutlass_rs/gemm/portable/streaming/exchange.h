// Adding up a split K on GPUs that have no clusters, through the scratch memory of the context.
//
// The launch is cooperative, so all its blocks run at once and may wait for one another. Launches
// on different streams take turns at the memory, and each leaves it full of zeros.
#pragma once

#include <cuda/atomic>
#include <cutlass/array.h>

#include "cutlass_rs/common/global_memory.h"
#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs::streaming {

// Zero when it is free. Otherwise it is the sum of a share for each block that has yet to leave. A
// share has the launch's ticket above a count of one, so any block can tell whose the lock is.
class ScratchLock {
 public:
  __device__ explicit ScratchLock(const Scratch& scratch)
      : word_(*global<uint64_t>(scratch.address)), share_(scratch.ticket * kMostBlocks + 1) {}

  // One thread of each block calls this and `leave`.
  __device__ void enter() {
    const uint64_t blocks = gridDim.x * gridDim.y * gridDim.z;
    for (uint64_t seen = 0;
         !word_.compare_exchange_strong(seen, blocks * share_, cuda::memory_order_acquire) &&
         seen != seen % kMostBlocks * share_;) {
      seen = 0;
    }
  }

  __device__ void leave() { word_.fetch_sub(share_, cuda::memory_order_release); }

 private:
  static constexpr uint64_t kMostBlocks = 1 << 12;

  cuda::atomic_ref<uint64_t, cuda::thread_scope_device> word_;
  uint64_t share_;
};

// One tile's partial sums, four to a quad. A sum is its own flag, which saves a trip to L2 each
// way: its sign is flipped, so that only -0 or the least integer would be stored as zero.
template <class Accumulator, int Quads>
class Exchange {
 public:
  using Quad = cutlass::AlignedArray<Accumulator, 4>;

  // One split's part of one quad. A negative quad is none.
  struct Part {
    int split, quad;
  };

  __device__ explicit Exchange(const Scratch& scratch)
      : first_(scratch.address + int(Constant::ScratchLockBytes) +
               (blockIdx.z * gridDim.x + blockIdx.x) * gridDim.y * Quads * sizeof(Quad)) {}

  __device__ __forceinline__ void send(int quad, const Accumulator* sums) const {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // This turns -0 into 0. The limit on K keeps an integer above the least.
      const Accumulator sum = sums[i] + 0;
      words[i] = reinterpret_cast<const uint32_t&>(sum) ^ kSign;
    }
    store(first_ + offset({int(blockIdx.y), quad}), words);
  }

  // The block's threads wait for `count` parts, and move the one that `part(i)` names to `to[i]`.
  template <int Threads, class Name>
  __device__ __forceinline__ void receive(Quad* to, int count, Name part) const {
    constexpr int kInFlight = 8;
    constexpr uint32_t kZeros[4] = {};
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += kInFlight * Threads) {
      int offsets[kInFlight];
      uint32_t words[kInFlight][4];
      const auto for_each = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (offsets[i] >= 0) visit(i, words[i]);
        }
      };
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Part named = part(first + i * Threads);
        offsets[i] = first + i * Threads < count && named.quad >= 0 ? offset(named) : -1;
      }
      for (bool has_all = false; !has_all;) {
        has_all = true;
        for_each([&](int i, uint32_t* quad) { load(quad, first_ + offsets[i]); });
        for_each([&](int, uint32_t* quad) {
          has_all &= min(min(quad[0], quad[1]), min(quad[2], quad[3])) != 0;
        });
      }
      for_each([&](int i, uint32_t* quad) {
        store(first_ + offsets[i], kZeros);
        reinterpret_cast<uint4&>(to[first + i * Threads]) = {quad[0] ^ kSign, quad[1] ^ kSign,
                                                             quad[2] ^ kSign, quad[3] ^ kSign};
      });
    }
  }

 private:
  static constexpr uint32_t kSign = 1u << 31;

  static __device__ int offset(Part part) {
    return (part.split * Quads + part.quad) * int{sizeof(Quad)};
  }

  static __device__ __forceinline__ void store(uint64_t to, const uint32_t* words) {
    asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3]));
  }

  static __device__ __forceinline__ void load(uint32_t* words, uint64_t from) {
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
  }

  uint64_t first_;
};

}  // namespace cutlass_rs::streaming
