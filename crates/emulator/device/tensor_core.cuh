// What a Blackwell SM has and Hopper's lacks, and which accesses to it have not finished.
#pragma once

#include "operands.cuh"

namespace {

// No instruction takes part of a group of lanes.
constexpr uint32_t kGroupLanes = 16, kLaneGroups = kLanes / kGroupLanes;
constexpr uint32_t kQueueLength = 256;

// A tcgen05.mma, .cp or .commit.
struct Operation {
  enum Code : uint32_t { kMma, kCopy, kCommit } code;
  // The cta_group.
  uint32_t blocks;
  // What is written: tensor memory, or a barrier.
  uint32_t address;
  // A copy's source is `b`. A commit's multicast mask is `instruction`, or zero if it has none.
  uint64_t a, b;
  uint32_t instruction, kind;
  // How many elements share a scale, or zero if the kind has none.
  uint32_t group, a_scales, b_scales;
  bool accumulates, a_in_tensor_memory;
};

// Of one column in one group of lanes.
struct alignas(16) Accesses {
  // A bit for each warp that has not waited for its tcgen05.ld, or for its tcgen05.st.
  uint32_t loading, storing;
  // The number of the latest operation that writes it.
  uint32_t written_by;
};

struct TensorCore {
  alignas(16) TensorMemory memory;
  Accesses accesses[kColumns][kLaneGroups];
  // The number of the latest operation that has written this memory. A pair's are its leader's.
  volatile uint32_t written;

  // Operation n is at n % kQueueLength, and the first is 1.
  Operation queue[kQueueLength];
  volatile uint32_t issued, started;
  // The launch that issued them. Blocks of a dependent launch can share the slot before it ends.
  volatile uint64_t launch;
  // When an operation was last issued or finished, here or by the pair's leader.
  volatile uint64_t active_at;
  // The locks of its two ends.
  uint32_t is_issuing, is_running;
  Decoded a, b;

  // How many times the grid has passed this slot on.
  volatile uint32_t turn;

  __device__ Accesses read(uint32_t column, uint32_t lane_group) const {
    assert(column < kColumns && "outside tensor memory");
    const uint4 words = __ldcg(reinterpret_cast<const uint4*>(&accesses[column][lane_group]));
    return {words.x, words.y, words.z};
  }
};

__device__ TensorCore tensor_cores[kSlots];

__device__ TensorCore& tensor_core(uint32_t block) {
  return tensor_cores[cluster_index() % clusters_at_once() * __clusterSizeInBlocks() + block];
}

// The block of a cta_group that holds part `peer` of an operation.
__device__ uint32_t peer_block(const Operation& operation, uint32_t peer) {
  return rank() / operation.blocks * operation.blocks + peer;
}

}  // namespace
