// Adds up the decode kernel's splits, in a fixed order. A thread has four columns of one head of
// one sequence.
#pragma once

#include <algorithm>

#include "cutlass_rs/attention/family.h"
#include "cutlass_rs/attention/partial.h"

namespace cutlass_rs::attention {

template <class Spec>
class Merge : public Family<Spec> {
  using Workspace = Splits<Spec>;
  // The splits that a thread loads before it waits for any.
  static constexpr int kInFlight = 16;
  static constexpr int kAcross = Spec::kHeadSize / Partial::kColumns;
  static constexpr int kDown = Family<Spec>::kThreads / kAcross;

 public:
  // The queries are along y.
  static dim3 grid(const Call& call) {
    const Sequences& all = call.sequences;
    const int usual = all.query_offsets ? all.query_tokens / all.count : all.query_tokens;
    return dim3(divide_up(all.count * query_heads(call), kDown),
                std::max(1, std::min(usual, call.schedule.short_queries)));
  }

  static __device__ __forceinline__ void run(const Call& call, char*) {
    const int column = threadIdx.x % kAcross * Partial::kColumns;
    const int line = blockIdx.x * kDown + threadIdx.x / kAcross;
    const int index = line / query_heads(call), head = line % query_heads(call);
    const int key_head = head / call.group;
    start_next_kernel();
    wait_for_previous_kernel();
    if (index >= call.sequences.count || column >= call.head_size) return;
    const auto [first_item, splits] = Workspace::header(call, index);
    const Sequence sequence = Sequence::read(call.sequences, index);
    if (!Workspace::takes(call, sequence) || splits <= 1) return;
    const uint32_t down = Workspace::tiles(call, sequence), stride = down * call.key_heads;
    // Bad offsets can leave a sequence with no items, and so with a stale header.
    if (first_item + uint64_t{splits} * stride > call.schedule.most_items) return;

    for (int query = blockIdx.y; query < sequence.queries; query += gridDim.y) {
      const int row = query * call.group + head % call.group;
      const uint32_t item = first_item + key_head * down + row / Spec::kRows;
      Partial total;
      for (uint32_t first = 0; first < splits; first += kInFlight) {
        Partial parts[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const auto& from = Workspace::row(call, item + (first + i) * stride, row % Spec::kRows);
          if (first + i < splits) parts[i] = Partial::load(from, column);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (first + i < splits) total.add(parts[i]);
        }
      }
      total.finish<typename Spec::Element>(call, sequence, {query, head}, column);
    }
  }
};

}  // namespace cutlass_rs::attention
