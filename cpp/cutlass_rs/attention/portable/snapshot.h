// A copy of a batch's offsets and lengths in shared memory. What a block has worked out from it
// before the previous kernel ended still holds if a second look finds no change.
#pragma once

#include "cutlass_rs/attention/sequence.h"

namespace cutlass_rs::attention {

// Each of a block's `Threads` has one entry of each list. Longer lists are not copied.
template <int Threads>
class Snapshot {
 public:
  __device__ Snapshot(const Sequences& from, char* memory)
      : from_(from), copies_(reinterpret_cast<int*>(memory)) {}

  // The batch, with the copies in place of its lists.
  __device__ Sequences sequences() const {
    Sequences copy = from_;
    const auto replace = [&](uint64_t& list, int index) {
      if (list && fits()) list = reinterpret_cast<uint64_t>(copies_ + index * Threads);
    };
    replace(copy.query_offsets, 0), replace(copy.key_offsets, 1), replace(copy.key_lengths, 2);
    return copy;
  }

  // The whole block calls this. It returns whether the lists may differ from the last time's.
  __device__ __forceinline__ bool update() {
    if (!fits()) return true;
    const auto read = [&](uint64_t list, int entries) {
      return list && threadIdx.x < entries ? global<const int>(list)[threadIdx.x] : 0;
    };
    const int now[] = {read(from_.query_offsets, from_.count + 1),
                       read(from_.key_offsets, from_.count + 1),
                       read(from_.key_lengths, from_.count)};
    bool has_changed = false;
#pragma unroll
    for (int index = 0; index < 3; ++index) {
      int& copy = copies_[index * Threads + threadIdx.x];
      if (copy != now[index]) copy = now[index], has_changed = true;
    }
    return __syncthreads_or(has_changed);
  }

 private:
  __device__ bool fits() const { return from_.count < Threads; }

  const Sequences& from_;
  int* copies_;
};

}  // namespace cutlass_rs::attention
