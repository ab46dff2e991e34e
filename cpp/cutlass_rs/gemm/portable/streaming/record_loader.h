// Copies a block's records of narrow weights into shared memory, a step along K at a time.
#pragma once

#include "cutlass_rs/gemm/portable/streaming/loader.h"
#include "cutlass_rs/narrow/packing.h"

namespace cutlass_rs::streaming {

// A step has a span of records for each slice of the block's warps, and each slice loads its own.
// Records outside the window are left as they were.
template <class Spec>
class RecordLoader {
  static constexpr int kRecordBytes = Spec::Packing::kBytes;
  static constexpr int kSpans = Spec::kDepth / narrow::kRecordDepth;
  static constexpr int kThreads = Spec::kThreads / kSpans;
  // With so few tokens, no other block wants the same weights.
  static constexpr int kFewColumns = 32;

 public:
  static constexpr int kSpanBytes = Spec::kRows / narrow::kRecordRows * kRecordBytes;
  static constexpr int kBytes = kSpans * kSpanBytes, kOverflowBytes = 0;

  __device__ explicit RecordLoader(const Window& window) {
    const int span = threadIdx.x / kThreads, byte = threadIdx.x % kThreads * kChunk;
    const int64_t stride = window.ld * sizeof(typename Spec::ElementA);
    address_ = window.matrix + (window.first_k / narrow::kRecordDepth + span) * stride +
               int64_t{window.first / narrow::kRecordRows} * kRecordBytes + byte;
    step_bytes_ = kSpans * stride;
    offset_ = span * kSpanBytes + byte;
    bytes_ = ((window.extent - 1) / narrow::kRecordRows + 1) * kRecordBytes - byte;
    depth_ = window.depth - span * narrow::kRecordDepth;
  }

  // Pulls the first steps into L2. Only Hopper and later GPUs start a kernel early.
  __device__ void prefetch(int steps) const {
#if __CUDA_ARCH__ >= 900
    const int step = threadIdx.x % kThreads, byte = step * kChunk;
    if (step >= steps || step * Spec::kDepth >= depth_) return;
    const uint64_t span = address_ - byte + step * step_bytes_;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(span), "r"(bytes_ + byte));
#endif
  }

  // Starts to copy the next step, if there is one, to `tile`.
  __device__ __forceinline__ void load(bool has_step, uint32_t tile, uint32_t /*overflow*/) {
    const int wanted = has_step && depth_ > 0 ? bytes_ : 0;
#pragma unroll
    for (int byte = 0; byte < kSpanBytes; byte += kThreads * kChunk) {
      if constexpr (Spec::kColumns <= kFewColumns) {
        copy_last_async_if(byte < wanted, hinted_destination(tile, offset_) + byte,
                           address_ + byte);
      } else {
        copy_async_if(byte < wanted, tile + offset_ + byte, address_ + byte, /*is_valid=*/true);
      }
    }
    address_ += step_bytes_;
    depth_ -= Spec::kDepth;
  }

  // Records are always aligned.
  __device__ void shift(uint32_t /*tile*/, uint32_t /*overflow*/) const {}

 private:
  uint64_t address_;
  int64_t step_bytes_;
  uint32_t offset_;
  // What is left of the span and of K, from this thread's first chunk of the next step.
  int bytes_, depth_;
};

}  // namespace cutlass_rs::streaming
