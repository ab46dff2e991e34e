// The shared memory through which Hopper's producer warp feeds its consumer warpgroups.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>

#include "cutlass_rs/attention/tile.h"
#include "cutlass_rs/common/tensor_map.h"

namespace cutlass_rs::attention::sm90 {

// Each tile is slabs of this many columns, which fill TMA's widest swizzle.
constexpr int kSlabColumns = kSpanBytes / 2;
constexpr int kWarpgroup = 128, kWarpgroupRows = 64;

// The warpgroups that a call's tiles have rows for. Two must take turns, but a third can stay idle.
template <class Spec>
__device__ __forceinline__ int working_consumers(const Call& call) {
  if (Spec::kRows == 2 * kWarpgroupRows) return 2;
  return uint32_t(call.schedule.tile_rows.value) / kWarpgroupRows;
}

template <int Stages>
class Barriers {
 public:
  __device__ void initialize(int reading_warps) {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      Full::init(&full_[stage], 1);
      Empty::init(&empty_[stage], reading_warps);
    }
  }

  // Each function takes the number of tiles that have gone through before.
  __device__ void await_empty(uint32_t turn) {
    Empty::wait(&empty_[turn % Stages], ~(turn / Stages) % 2);
  }

  __device__ void expect(uint32_t turn, uint32_t bytes) {
    Full::arrive_and_expect_tx(full(turn), bytes);
  }

  __device__ uint64_t* full(uint32_t turn) { return &full_[turn % Stages]; }
  __device__ void await_full(uint32_t turn) { Full::wait(full(turn), turn / Stages % 2); }

  __device__ void release(uint32_t turn) {
    if (lane_index() == 0) Empty::arrive(&empty_[turn % Stages]);
  }

 private:
  using Full = cutlass::arch::ClusterTransactionBarrier;
  using Empty = cutlass::arch::ClusterBarrier;

  uint64_t full_[Stages], empty_[Stages];
};

template <class Spec>
struct alignas(1024) Shared {
  using Stages = typename Spec::Element[Spec::kStages][Spec::kKeys * Spec::kHeadSize];

  typename Spec::Element queries[Spec::kRows * Spec::kHeadSize];
  Stages keys, values;
  Barriers<1> query_barriers;
  Barriers<Spec::kStages> key_barriers, value_barriers;
  // One comes with each tile's queries, and outlasts them. One with no queries ends the kernel.
  Tile tiles[2];
};

struct Params {
  CUtensorMap queries, keys, values;
  Call call;
  // The keys that one load takes.
  int box_keys;
};

}  // namespace cutlass_rs::attention::sm90
