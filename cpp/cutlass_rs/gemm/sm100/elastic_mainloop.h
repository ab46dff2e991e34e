// The elastic kernel's mainloops for tcgen05. An instruction's width is a run-time value there, so
// one loop serves every tile.
//
// Each consumer has half of tensor memory. Its first atom lies in the first 16 lanes of each warp,
// and its second in the other 16. A load then gives each thread the sums that wgmma would.
#pragma once

#include <cute/arch/copy_sm100.hpp>
#include <cute/arch/mma_sm100_desc.hpp>
#include <cute/arch/mma_sm100_umma.hpp>
#include <cute/arch/tmem_allocator_sm100.hpp>

#include <utility>

#include "cutlass_rs/gemm/elastic/pipeline.h"
#include "cutlass_rs/narrow/record.h"

namespace cutlass_rs::elastic {

constexpr int kTensorColumns = cute::TMEM::Allocator1Sm::Sm100TmemCapacityColumns;
// An address has its lane in the upper half.
constexpr uint32_t kLane = 1 << 16, kAtomLanes = 16;
// Narrow weights are expanded into tensor memory, half a step at a time.
constexpr int kHalves = 2, kHalfInstructions = narrow::kInstructions / kHalves;
constexpr int kInstructionColumns = 8;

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
  __device__ Tcgen05Shared& shared() const { return consumer_.shared.mainloop; }
  __device__ bool owns_memory() const { return consumer_.index == 0 && issues(); }

  const int warp_ = cutlass::canonical_warp_idx_sync() % 4;
  uint32_t memory_, tile_phase_ = 0, half_phase_ = 1;
  uint16_t peers_ = 0;
};

template <class Spec, int Atoms>
class TensorMemorySums {
  using Weight = Loaded<typename Spec::ElementA>;
  using Token = Loaded<typename Spec::ElementB>;
  using Accumulator = typename Spec::Accumulator;
  using Major = cute::UMMA::Major;
  static constexpr Major kMajor = kTransposesWeights<Spec> ? Major::MN : Major::K;
  // An instruction of 128 rows runs at twice the rate, but in shared memory its rows would have to
  // alternate between the atoms. In tensor memory they do.
  static constexpr int kRows = kIsNarrow<Spec> ? 2 * kAtomRows : kAtomRows;
  // CuTe only checks an instruction's width. The descriptor decides it.
  static constexpr int kAnyWidth = 16;
  static constexpr int kTokens = kMostTokens<Spec, Atoms>;
  static constexpr int kHalfColumns = kHalfInstructions * kInstructionColumns;
  static_assert(Atoms <= 2 && kTokens + (kIsNarrow<Spec> ? kHalves * kHalfColumns : 0) <=
                                  kTensorColumns / kConsumers);

 public:
  static constexpr int kAtoms = Atoms, kChunksPerAtom = kTokens / kChunkTokens;

  // Multiplies at least one step.
  __device__ __forceinline__ void multiply(int tokens, int steps, Tcgen05Pipeline<Spec>& pipeline) {
    auto descriptor = cute::UMMA::make_instr_desc<Weight, Token, Accumulator, kRows, kAnyWidth,
                                                  kMajor, Major::K>();
    descriptor.n_dim_ = (tokens + Spec::kTokenStep - 1) / Spec::kTokenStep * Spec::kTokenStep / 8;
    const uint64_t instruction = uint64_t{descriptor.desc_} << 32;
    own_lanes_ = pipeline.own_lanes();
    // Every warp has read the last tile's sums.
    pipeline.synchronize();
    if constexpr (kIsNarrow<Spec>) {
      accumulate_narrow(instruction, steps, pipeline);
    } else if (pipeline.issues()) {
      accumulate(instruction, steps, pipeline);
    }
    pipeline.finish_tile();
  }

  __device__ __forceinline__ Chunk<Spec> chunk(int atom, int index) const {
    Chunk<Spec> chunk;
    __syncwarp();
    load(own_lanes_ + atom * kAtomLanes * kLane + index * kChunkTokens,
         reinterpret_cast<uint32_t*>(chunk.data()), std::make_index_sequence<kChunkRegisters>{});
    cutlass::arch::fence_view_async_tmem_load();
    return chunk;
  }

  __device__ __forceinline__ Chunk<Spec> select(int atom, int index) const {
    return chunk(atom, index);
  }

 private:
  static __device__ __forceinline__ void accumulate(uint64_t instruction, int steps,
                                                    Tcgen05Pipeline<Spec>& pipeline) {
    constexpr int kInstructions = 4, kBytes = kSpanBytes / kInstructions;
    constexpr int kWeightBytes = kMajor == Major::K ? kBytes : kBytes / sizeof(Weight) * kSpanBytes;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const auto [weights, tokens] = pipeline.acquire();
      CUTLASS_PRAGMA_UNROLL
      for (int k = 0; k < kInstructions; ++k) {
        CUTLASS_PRAGMA_UNROLL
        for (int atom = 0; atom < Atoms; ++atom) {
          decltype(from_shared_memory())::fma(
              describe(weights + atom * kAtomRows * kSpanBytes + k * kWeightBytes),
              describe(tokens + k * kBytes), pipeline.memory() + atom * kAtomLanes * kLane,
              /*adds=*/step > 0 || k > 0, instruction);
        }
      }
      pipeline.advance();
      pipeline.release_previous();
    }
  }

  // Each warp expands its own records while the tensor core multiplies the half before.
  static __device__ __forceinline__ void accumulate_narrow(uint64_t instruction, int steps,
                                                           Tcgen05Pipeline<Spec>& pipeline) {
    using Packing = typename Spec::Packing;
    using FromTensorMemory =
        cute::SM100_MMA_F16BF16_TS<Token, Token, Accumulator, kRows, kAnyWidth, Major::K, Major::K>;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const uint32_t tokens = pipeline.acquire().tokens;
      narrow::Record<Packing, Token> records[Atoms];
      CUTLASS_PRAGMA_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        narrow::Fragment fragments[Atoms][kHalfInstructions];
        CUTLASS_PRAGMA_UNROLL
        for (int atom = 0; atom < Atoms; ++atom) {
          const char* record = pipeline.record() + atom * 4 * Packing::kBytes;
          if (half == 0) records[atom].load_scales(record);
          CUTLASS_PRAGMA_UNROLL
          for (int i = 0; i < kHalfInstructions; ++i) {
            records[atom].load_codes(record, half * kHalfInstructions + i);
            fragments[atom][i] = records[atom].scaled(half * kHalfInstructions + i);
          }
        }

        const uint32_t columns = kTokens + half * kHalfColumns;
        pipeline.acquire_half(half);
        __syncwarp();
        CUTLASS_PRAGMA_UNROLL
        for (int atom = 0; atom < Atoms; ++atom) {
          store(fragments[atom], pipeline.own_lanes() + atom * kAtomLanes * kLane + columns,
                std::make_index_sequence<4 * kHalfInstructions>{});
        }
        cutlass::arch::fence_view_async_tmem_store();
        pipeline.synchronize();

        if (!pipeline.issues()) continue;
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < kHalfInstructions; ++i) {
          FromTensorMemory::fma(
              pipeline.memory() + columns + i * kInstructionColumns,
              describe(tokens + half * pipeline.slab_bytes() + i * kSpanBytes / kHalfInstructions),
              pipeline.memory(), /*adds=*/step > 0 || half > 0 || i > 0, instruction);
        }
        pipeline.release_half(half);
      }
      pipeline.advance();
      if (pipeline.issues()) pipeline.release_previous();
    }
  }

  static __device__ auto from_shared_memory() {
    if constexpr (sizeof(Token) == 4) {
      return cute::SM100_MMA_TF32_SS<Weight, Token, float, kRows, kAnyWidth, kMajor, Major::K>{};
    } else if constexpr (sizeof(Token) == 2) {
      return cute::SM100_MMA_F16BF16_SS<Weight, Token, float, kRows, kAnyWidth, kMajor, Major::K>{};
    } else if constexpr (std::is_integral_v<Token>) {
      return cute::SM100_MMA_S8_SS<Weight, Token, int32_t, kRows, kAnyWidth, kMajor, Major::K>{};
    } else {
      return cute::SM100_MMA_F8F6F4_SS{};
    }
  }

  // Lines of 128 swizzled bytes. Every field counts 16 bytes.
  static __device__ __forceinline__ uint64_t describe(uint32_t address) {
    constexpr uint64_t kEightLines = 8 * kSpanBytes / 16, kVersion = 1, kSwizzle128 = 2;
    return kSwizzle128 << 61 | kVersion << 46 | kEightLines << 32 | address / 16;
  }

  template <size_t... Indices>
  static __device__ __forceinline__ void load(uint32_t address, uint32_t* words,
                                              std::index_sequence<Indices...>) {
    cute::SM100::TMEM::LOAD::SM100_TMEM_LOAD_16dp256b4x::copy(address, words[Indices]...);
  }

  template <size_t... Indices>
  static __device__ __forceinline__ void store(const narrow::Fragment* fragments, uint32_t address,
                                               std::index_sequence<Indices...>) {
    cute::SM100::TMEM::STORE::SM100_TMEM_STORE_16dp128b8x::copy(
        fragments[Indices / 4].words[Indices % 4]..., address);
  }

  uint32_t own_lanes_;
};

struct Tcgen05 {
  using Shared = Tcgen05Shared;
  template <class Spec>
  using Pipeline = Tcgen05Pipeline<Spec>;
  template <class Spec, int Atoms>
  using Sums = TensorMemorySums<Spec, Atoms>;
  // One commit says for a whole consumer that a stage is free.
  template <class Spec>
  static constexpr int kReleases = 1;
};

}  // namespace cutlass_rs::elastic
