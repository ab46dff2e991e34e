// The elastic kernel's mainloop for NVFP4 and MX. An instruction that applies scales has 128 rows,
// so a consumer takes a whole tile of two atoms.
#pragma once

#include "cutlass_rs/gemm/sm100/elastic_pipeline.h"

namespace cutlass_rs::elastic {

struct MicroscaledShared : Tcgen05Shared {
  // Each consumer's current chunk, four sums of each thread at a time.
  float4 chunks[kConsumers][kChunkRegisters / 4][kWarpgroup];
};

template <class Spec>
class MicroscaledSums {
  using Scale =
      std::conditional_t<Spec::kScaleGroup == 16, cutlass::float_ue4m3_t, cutlass::float_ue8m0_t>;
  static constexpr auto kMajor = cute::UMMA::Major::K;
  static constexpr int kRows = kScaleTileRows, kTokens = kMostTokens<Spec, 2>;
  using Instruction =
      std::conditional_t<kBits<Token<Spec>> == 4,
                         cute::SM100_MMA_MXF4_SS<Weight<Spec>, Token<Spec>, float, Scale, kRows,
                                                 kAnyWidth, Spec::kScaleGroup, kMajor, kMajor>,
                         cute::SM100_MMA_MXF8F6F4_SS<Weight<Spec>, Token<Spec>, float, Scale, kRows,
                                                     kAnyWidth, kMajor, kMajor>>;

  // In tensor memory, the scales follow the sums as they lie in a stage.
  static constexpr int kTiles = Microscales<Spec>::kTiles, kTileColumns = 4;
  static constexpr int kGroupsPerInstruction = kTiles * kScaleTileGroups / kStageInstructions;
  static_assert(kTokens == kScaleTileRows &&
                kTokens + 2 * kTiles * kTileColumns <= kTensorColumns / kConsumers);

 public:
  static constexpr int kAtoms = 2, kChunksPerAtom = kTokens / kChunkTokens;

  // Multiplies at least one step.
  __device__ __forceinline__ void multiply(int tokens, int steps, Tcgen05Pipeline<Spec>& pipeline) {
    pipeline_ = &pipeline;
    // Every warp has read the last tile's sums.
    pipeline.synchronize();
    if (pipeline.issues()) accumulate(tokens, steps, pipeline);
    pipeline.finish_tile();
  }

  // Two warps can reach an atom's lanes, and the epilogue wants 16 of its rows in each of the four.
  __device__ __forceinline__ Chunk<Spec> chunk(int atom, int index) const {
    const int thread = threadIdx.x % kWarpgroup, warp = thread / 32;
    auto& quads = pipeline_->shared().chunks[pipeline_->consumer()];
    pipeline_->synchronize();
    if (warp / 2 == atom) {
      CUTLASS_PRAGMA_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Chunk<Spec> sums = load_chunk<Spec>(pipeline_->own_lanes() +
                                                  half * kAtomLanes * kLane + index * kChunkTokens);
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < kChunkRegisters; i += 4) {
          quads[i / 4][(warp % 2 * 2 + half) * 32 + thread % 32] = {sums[i], sums[i + 1],
                                                                    sums[i + 2], sums[i + 3]};
        }
      }
    }
    pipeline_->synchronize();
    Chunk<Spec> own;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kChunkRegisters; i += 4) {
      const float4 quad = quads[i / 4][thread];
      own[i] = quad.x, own[i + 1] = quad.y, own[i + 2] = quad.z, own[i + 3] = quad.w;
    }
    return own;
  }

  __device__ __forceinline__ Chunk<Spec> select(int atom, int index) const {
    return chunk(atom, index);
  }

 private:
  // The tensor core copies and multiplies in order, so one place serves every step's scales.
  static __device__ __forceinline__ void accumulate(int width, int steps,
                                                    Tcgen05Pipeline<Spec>& pipeline) {
    const uint32_t scales = pipeline.memory() + kTokens;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const auto [weights, tokens] = pipeline.acquire();
      if (cute::elect_one_sync()) {
        CUTLASS_PRAGMA_UNROLL
        for (int tile = 0; tile < 2 * kTiles; ++tile) {
          constexpr int kEightLines = 8 * 16;
          const uint32_t from = tokens + pipeline.slab_bytes() + tile * kScaleTileBytes;
          cute::SM100::TMEM::UTCCP::SM100_UTCCP_4x32dp128bit_1cta::copy(
              describe_unswizzled(from, kEightLines), scales + tile * kTileColumns);
        }
      }
      CUTLASS_PRAGMA_UNROLL
      for (int k = 0; k < kStageInstructions; ++k) {
        const int group = k * kGroupsPerInstruction, tile = group / kScaleTileGroups;
        auto descriptor =
            cute::UMMA::make_instr_desc_block_scaled<Weight<Spec>, Token<Spec>, float, Scale, kRows,
                                                     kAnyWidth, kMajor, kMajor>();
        descriptor.a_sf_id_ = descriptor.b_sf_id_ = group % kScaleTileGroups;
        Instruction::fma(describe(weights + k * kInstructionBytes),
                         describe(tokens + k * kInstructionBytes), pipeline.memory(),
                         /*adds=*/step > 0 || k > 0, with_width<Spec>(descriptor, width),
                         scales + tile * kTileColumns, scales + (kTiles + tile) * kTileColumns);
      }
      pipeline.advance();
      pipeline.release_previous();
    }
  }

  const Tcgen05Pipeline<Spec>* pipeline_;
};

struct MicroscaledTcgen05 {
  using Shared = MicroscaledShared;
  template <class Spec>
  using Pipeline = Tcgen05Pipeline<Spec>;
  template <class Spec, int>
  using Sums = MicroscaledSums<Spec>;
  template <class Spec>
  static constexpr int kReleases = 1;
};

}  // namespace cutlass_rs::elastic
