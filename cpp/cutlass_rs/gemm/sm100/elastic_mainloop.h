// The elastic kernel's mainloops for tcgen05. An instruction's width is a run-time value there, so
// one loop serves every tile.
//
// Each consumer has half of tensor memory. Its first atom lies in the first 16 lanes of each warp,
// and its second in the other 16. A load then gives each thread the sums that wgmma would.
#pragma once

#include "cutlass_rs/gemm/sm100/elastic_pipeline.h"
#include "cutlass_rs/narrow/record.h"

namespace cutlass_rs::elastic {

template <class Spec, int Atoms>
class TensorMemorySums {
  using Weight = elastic::Weight<Spec>;
  using Token = elastic::Token<Spec>;
  using Accumulator = typename Spec::Accumulator;
  using Major = cute::UMMA::Major;
  static constexpr Major kMajor = kTransposesWeights<Spec> ? Major::MN : Major::K;
  // An instruction of 128 rows runs at twice the rate, but in shared memory its rows would have to
  // alternate between the atoms. In tensor memory they do.
  static constexpr int kRows = kIsNarrow<Spec> ? 2 * kAtomRows : kAtomRows;
  static constexpr int kTokens = kMostTokens<Spec, Atoms>;
  static constexpr int kHalfInstructions = narrow::kInstructions / kHalves, kInstructionColumns = 8;
  static constexpr int kHalfColumns = kHalfInstructions * kInstructionColumns;
  static_assert(Atoms <= 2 && kTokens + (kIsNarrow<Spec> ? kHalves * kHalfColumns : 0) <=
                                  kTensorColumns / kConsumers);

 public:
  static constexpr int kAtoms = Atoms, kChunksPerAtom = kTokens / kChunkTokens;

  // Multiplies at least one step.
  __device__ __forceinline__ void multiply(int tokens, int steps, Tcgen05Pipeline<Spec>& pipeline) {
    const uint64_t instruction =
        with_width<Spec>(cute::UMMA::make_instr_desc<Weight, Token, Accumulator, kRows, kAnyWidth,
                                                     kMajor, Major::K>(),
                         tokens);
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
    return load_chunk<Spec>(own_lanes_ + atom * kAtomLanes * kLane + index * kChunkTokens);
  }

  __device__ __forceinline__ Chunk<Spec> select(int atom, int index) const {
    return chunk(atom, index);
  }

 private:
  static __device__ __forceinline__ void accumulate(uint64_t instruction, int steps,
                                                    Tcgen05Pipeline<Spec>& pipeline) {
    constexpr int kBytes = kInstructionBytes;
    constexpr int kWeightBytes = kMajor == Major::K ? kBytes : kBytes / sizeof(Weight) * kSpanBytes;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const auto [weights, tokens] = pipeline.acquire();
      CUTLASS_PRAGMA_UNROLL
      for (int k = 0; k < kStageInstructions; ++k) {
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
