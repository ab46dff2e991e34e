// Adds up the decode kernel's splits, in a fixed order. A thread has four columns of one head of
// one sequence. If there are few heads, `Schedule::merge_ways` threads share their splits.
#pragma once

#include <algorithm>

#include "cutlass_rs/attention/family.h"
#include "cutlass_rs/attention/partial.h"

namespace cutlass_rs::attention {

template <class Spec>
class Merge : public Family<Spec> {
  using Workspace = Splits<Spec>;
  // The splits that a thread loads before it waits for any.
  static constexpr int kInFlight = 8;
  static constexpr int kAcross = Spec::kHeadSize / Partial::kColumns;
  // The lanes that read consecutive columns of one split.
  static constexpr int kLanes = 8;

 public:
  // The queries are along y.
  static dim3 grid(const Call& call) {
    const Sequences& all = call.sequences;
    const int usual = all.query_offsets ? all.query_tokens / all.count : all.query_tokens;
    const int64_t threads =
        int64_t{all.count} * query_heads(call) * kAcross * call.schedule.merge_ways;
    return dim3((threads + Merge::kThreads - 1) / Merge::kThreads,
                std::max(1, std::min(usual, call.schedule.short_queries)));
  }

  static __device__ __forceinline__ void run(const Call& call, char*) {
    const uint32_t ways = call.schedule.merge_ways, way = threadIdx.x / kLanes % ways;
    const int64_t own = int64_t{blockIdx.x} * (Merge::kThreads / ways) +
                        threadIdx.x / (kLanes * ways) * kLanes + threadIdx.x % kLanes;
    const int column = own % kAcross * Partial::kColumns, line = own / kAcross;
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
      for (uint32_t first = way; first < splits; first += kInFlight * ways) {
        Partial parts[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const uint32_t split = first + i * ways;
          const auto& from = Workspace::row(call, item + split * stride, row % Spec::kRows);
          if (split < splits) parts[i] = Partial::load(from, column);
        }
        total.add(parts);
      }
      for (int distance = kLanes; distance < kLanes * ways; distance *= 2) {
        total.add(total.of_lane(0x01010101u << threadIdx.x % kLanes, distance));
      }
      if (way == 0) total.finish<typename Spec::Element>(call, sequence, {query, head}, column);
    }
  }
};

}  // namespace cutlass_rs::attention
