// A consumer's end of the elastic kernel's ring of stages.
#pragma once

#include "cutlass_rs/gemm/elastic/block.h"

namespace cutlass_rs::elastic {

using NamedBarrier = cutlass::arch::NamedBarrier;

// Named barriers. The first two kinds have one for each consumer.
constexpr int kTurn = 0, kChunkWritten = kConsumers, kStagesFree = 2 * kConsumers;
constexpr int kMemoryAllocated = kStagesFree + 1, kMemoryUnused = kStagesFree + 2;

// Each mainloop adds its own way to release a stage.
template <class Spec>
class Pipeline {
 public:
  struct Addresses {
    uint32_t weights, tokens;
  };

  __device__ explicit Pipeline(const Consumer<Spec>& consumer) : consumer_(consumer) {}

  // Waits until the other consumer has issued the tile before `tile`.
  __device__ void await_turn(uint32_t tile) {
    const Params<Spec>& params = consumer_.params;
    passes_turn_ = params.is_pingpong && tile + params.tiles.stride < params.tiles.count;
    if (!params.is_pingpong || tile == Tiles::first()) return;
    slot_.skip(consumer_.steps, params.stages);
    NamedBarrier::sync(kConsumers * kWarpgroup, kTurn + consumer_.index);
  }

  __device__ void pass_turn() const {
    if (passes_turn_) NamedBarrier::arrive(kConsumers * kWarpgroup, kTurn + 1 - consumer_.index);
  }

  __device__ __forceinline__ Addresses acquire() const {
    const Params<Spec>& params = consumer_.params;
    const uint32_t stage = cute::cast_smem_ptr_to_uint(consumer_.shared.stages) % kWindow +
                           slot_.index * params.stage_bytes;
    FullBarrier::wait(&consumer_.shared.full[slot_.index], slot_.phase);
    return {stage + consumer_.first_atom * kAtomRows * kSpanBytes,
            stage + weight_bytes<Spec>(params.tiles)};
  }

  // This warp's first record of narrow weights, in the current stage.
  __device__ __forceinline__ const char* record() const {
    const int record = 4 * consumer_.first_atom + threadIdx.x / 32 % 4;
    return consumer_.shared.stages + slot_.index * consumer_.params.stage_bytes +
           record * Spec::Packing::kBytes;
  }

  __device__ uint32_t slab_bytes() const { return consumer_.params.tiles.tokens.tile * kSpanBytes; }

  __device__ __forceinline__ void advance() {
    previous_ = slot_.index;
    slot_.advance(consumer_.params.stages);
  }

 protected:
  const Consumer<Spec>& consumer_;
  Slot slot_;
  int previous_ = 0;

 private:
  // A descriptor holds only the offset within the block's own shared memory.
  static constexpr uint32_t kWindow = 1 << 18;

  bool passes_turn_;
};

}  // namespace cutlass_rs::elastic
