// What the elastic kernel's mainloops for tcgen05 share: the tensor memory, and how a consumer
// waits for the tensor core.
#pragma once

#include <cute/arch/copy_sm100.hpp>
#include <cute/arch/mma_sm100_desc.hpp>
#include <cute/arch/mma_sm100_umma.hpp>
#include <cute/arch/tmem_allocator_sm100.hpp>

#include <utility>

#include "cutlass_rs/gemm/elastic/pipeline.h"

namespace cutlass_rs::elastic {

constexpr int kTensorColumns = cute::TMEM::Allocator1Sm::Sm100TmemCapacityColumns;
// An address has its lane in the upper half.
constexpr uint32_t kLane = 1 << 16, kAtomLanes = 16;
// Narrow weights are expanded into tensor memory, half a step at a time.
constexpr int kHalves = 2;
// A stage of other weights takes this many instructions.
constexpr int kStageInstructions = 4, kInstructionBytes = kSpanBytes / kStageInstructions;
// CuTe only checks an instruction's width. The descriptor decides it.
constexpr int kAnyWidth = 16;

struct Tcgen05Shared {
  uint64_t finished[kConsumers], half_empty[kConsumers][kHalves];
  uint32_t memory;

  __device__ void initialize() {
    for (int consumer = 0; consumer < kConsumers; ++consumer) {
      Barrier::init(&finished[consumer], 1);
      for (uint64_t& barrier : half_empty[consumer]) Barrier::init(&barrier, 1);
    }
  }
};

// These two go round a barrier that orders accesses to tensor memory.
inline __device__ void fence_before_barrier() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}

inline __device__ void fence_after_barrier() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// It also owns the tensor memory. A consumer's first warp issues its instructions.
template <class Spec>
class Tcgen05Pipeline : public Pipeline<Spec> {
  using Pipeline<Spec>::consumer_;

 public:
  __device__ explicit Tcgen05Pipeline(const Consumer<Spec>& consumer) : Pipeline<Spec>(consumer) {
    const Tiles& tiles = consumer.params.tiles;
    const Place place = consumer.place;
    for (int row = 0; row < tiles.rows.cluster; ++row)
      peers_ |= 1 << tiles.rank({row, place.column, place.split});
    for (int column = 0; column < tiles.tokens.cluster; ++column)
      peers_ |= 1 << tiles.rank({place.row, column, place.split});

    if (owns_memory()) {
      __syncwarp();
      cute::TMEM::Allocator1Sm().allocate(kTensorColumns, &shared().memory);
      cute::TMEM::Allocator1Sm().release_allocation_lock();
    }
    fence_before_barrier();
    NamedBarrier::sync(kConsumers * kWarpgroup, kMemoryAllocated);
    fence_after_barrier();
    memory_ = shared().memory + consumer.index * kTensorColumns / kConsumers;
  }

  // The second consumer must not wait. If it has no tile, the cluster's barrier needs it to exit.
  __device__ ~Tcgen05Pipeline() {
    fence_before_barrier();
    if (consumer_.index > 0) {
      NamedBarrier::arrive(kConsumers * kWarpgroup, kMemoryUnused);
      return;
    }
    NamedBarrier::sync(kConsumers * kWarpgroup, kMemoryUnused);
    fence_after_barrier();
    __syncwarp();
    if (owns_memory()) cute::TMEM::Allocator1Sm().free(memory_, kTensorColumns);
  }

  __device__ auto& shared() const { return consumer_.shared.mainloop; }
  __device__ int consumer() const { return consumer_.index; }
  __device__ bool issues() const { return warp_ == 0; }

  // The first column of this consumer's sums, as an instruction names it, and in this warp's lanes.
  __device__ uint32_t memory() const { return memory_; }
  __device__ uint32_t own_lanes() const { return memory_ + 32 * warp_ * kLane; }

  // Orders each warp's finished loads and stores of tensor memory before the next instructions.
  __device__ void synchronize() const {
    fence_before_barrier();
    NamedBarrier::sync(kWarpgroup, kChunkWritten + consumer_.index);
    fence_after_barrier();
  }

  // Frees the previous stage, once the instructions that were issued have finished.
  __device__ void release_previous() const {
    const uint64_t* empty = &consumer_.shared.empty[this->previous_];
    if (peers(consumer_.params.tiles) > 1) {
      cutlass::arch::umma_arrive_multicast(empty, peers_);
    } else {
      cutlass::arch::umma_arrive(empty);
    }
  }

  __device__ void acquire_half(int half) {
    Barrier::wait(&shared().half_empty[consumer_.index][half], half_phase_);
    if (half == kHalves - 1) half_phase_ ^= 1;
    fence_after_barrier();
  }

  __device__ void release_half(int half) const {
    cutlass::arch::umma_arrive(&shared().half_empty[consumer_.index][half]);
  }

  __device__ void finish_tile() {
    uint64_t* finished = &shared().finished[consumer_.index];
    if (issues()) cutlass::arch::umma_arrive(finished);
    __syncwarp();
    this->pass_turn();
    Barrier::wait(finished, tile_phase_);
    tile_phase_ ^= 1;
    fence_after_barrier();
  }

 private:
  __device__ bool owns_memory() const { return consumer_.index == 0 && issues(); }

  const int warp_ = cutlass::canonical_warp_idx_sync() % 4;
  uint32_t memory_, tile_phase_ = 0, half_phase_ = 1;
  uint16_t peers_ = 0;
};

// Groups of eight lines that lie `stride` bytes apart. Every field counts 16 bytes.
inline __device__ uint64_t describe_unswizzled(uint32_t address, uint64_t stride) {
  constexpr uint64_t kVersion = 1;
  return kVersion << 46 | stride / 16 << 32 | address / 16;
}

// Lines of 128 swizzled bytes.
inline __device__ uint64_t describe(uint32_t address) {
  constexpr uint64_t kSwizzle128 = 2;
  return kSwizzle128 << 61 | describe_unswizzled(address, 8 * kSpanBytes);
}

// An instruction's descriptor for this many tokens, as CuTe's atoms take it.
template <class Spec, class Descriptor>
__device__ __forceinline__ uint64_t with_width(Descriptor descriptor, int tokens) {
  descriptor.n_dim_ = (tokens + Spec::kTokenStep - 1) / Spec::kTokenStep * Spec::kTokenStep / 8;
  return uint64_t{descriptor.desc_} << 32;
}

template <size_t... Indices>
__device__ __forceinline__ void load_words(uint32_t address, uint32_t* words,
                                           std::index_sequence<Indices...>) {
  cute::SM100::TMEM::LOAD::SM100_TMEM_LOAD_16dp256b4x::copy(address, words[Indices]...);
}

// A warp's 16 lanes of a chunk.
template <class Spec>
__device__ __forceinline__ Chunk<Spec> load_chunk(uint32_t address) {
  Chunk<Spec> chunk;
  __syncwarp();
  load_words(address, reinterpret_cast<uint32_t*>(chunk.data()),
             std::make_index_sequence<kChunkRegisters>{});
  cutlass::arch::fence_view_async_tmem_load();
  return chunk;
}

}  // namespace cutlass_rs::elastic
