// The mainloop of every GPU from Ampere on: cp.async, ldmatrix and mma.sync.
//
// In prefill the warps divide a tile's rows, and share its keys. In decode there are only 16 rows,
// so they divide the keys, and never wait for one another.
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "cutlass_rs/attention/portable/loader.h"

namespace cutlass_rs::attention {

template <class Spec>
class WarpMainloop {
  // What the tensor cores multiply.
  using Element = std::conditional_t<kHasFp8Cache<Spec>, cutlass::half_t, typename Spec::Element>;
  using Loader = CacheLoader<Spec>;
  using Mma =
      std::conditional_t<std::is_same_v<Element, cutlass::half_t>,
                         cute::SM80_16x8x16_F32F16F16F32_TN, cute::SM80_16x8x16_F32BF16BF16F32_TN>;

  static constexpr bool kDividesKeys = kIsDecode<Spec>, kIsFp8 = kHasFp8Cache<Spec>;
  static constexpr int kKeys = kDividesKeys ? Spec::kKeys / Spec::kWarps : Spec::kKeys;
  static constexpr int kQueryBytes = 2 * Spec::kHeadSize, kKeyBytes = Loader::kRowBytes;
  static constexpr int kRingBytes = Spec::kStages * Loader::kStageBytes;
  // One ldmatrix takes 16 rows of this many bytes.
  static constexpr int kSpan = 2 * kChunk;

 public:
  // A warp's rows, in sixteens.
  static constexpr int kAtoms = kDividesKeys ? 1 : Spec::kRows / Spec::kWarps / 16;
  static constexpr int kSharedBytes =
      kRingBytes + Spec::kRows * (kQueryBytes + kIsFp8 * sizeof(float));

  Softmax softmax[kAtoms];
  float outputs[kAtoms][Spec::kHeadSize / 2] = {};

  static __device__ int first_row(int atom) {
    return kDividesKeys ? 0 : 16 * (threadIdx.x / 32 * kAtoms + atom);
  }

  // The tile's `loader` has been started.
  __device__ __forceinline__ void run(const Call& call, const Tile& tile, Loader& loader,
                                      char* memory) {
    const uint32_t ring = __cvta_generic_to_shared(memory), queries = ring + kRingBytes;
    const Range steps = tile.keys.in_steps_of(Spec::kKeys);
    // The queries go first, or they would arrive after every stage.
    const QueryLoader<Spec> query_loader(call, tile);
#pragma unroll
    for (int stage = 0; stage < Spec::kStages - 1; ++stage) {
      const uint32_t to = ring + stage * Loader::kStageBytes;
      stage % 2 ? loader.template load<true>(to) : loader.template load<false>(to);
    }
    float* scales = reinterpret_cast<float*>(memory + kRingBytes + Spec::kRows * kQueryBytes);
    query_loader.store(queries, scales);
#pragma unroll
    for (int atom = 0; atom < kAtoms; ++atom) softmax[atom].start(call, tile, first_row(atom));
    if (kDividesKeys) __syncthreads();

    const int own_key = kDividesKeys ? threadIdx.x / 32 * kKeys : 0;
    uint32_t stage = kRingBytes - Loader::kStageBytes;
    // Waits for the next stage, and refills the last one.
    const auto advance = [&](auto is_values) {
      await_copies<Spec::kStages - 2>();
      kDividesKeys ? __syncwarp() : __syncthreads();
      loader.template load<is_values == (Spec::kStages % 2 == 1)>(ring + stage);
      stage = stage == kRingBytes - Loader::kStageBytes ? 0 : stage + Loader::kStageBytes;
      return ring + stage + own_key * kKeyBytes;
    };
    for (int step = steps.first; step < steps.end; ++step) {
      float scores[kAtoms][kKeys / 2] = {};
      score(scores, queries, advance(std::false_type{}));
      const uint32_t values = advance(std::true_type{});
      uint32_t weights[kAtoms][kKeys / 4];
#pragma unroll
      for (int atom = 0; atom < kAtoms; ++atom) {
        if constexpr (kIsFp8) {
          Softmax::for_each<kKeys>(scores[atom], [&](float& score, int r, int) {
            score *= scales[Softmax::row_index(first_row(atom), r)];
          });
        }
        const float2 factors = softmax[atom].template weigh<kKeys>(
            call, scores[atom], step * Spec::kKeys + own_key, tile.sequence.keys);
        Softmax::rescale<Spec::kHeadSize>(outputs[atom], factors);
#pragma unroll
        for (int i = 0; i < kKeys / 4; ++i) {
          weights[atom][i] = pack<Element>(scores[atom][2 * i], scores[atom][2 * i + 1]);
        }
      }
      accumulate(weights, values);
    }
    await_copies<0>();
  }

 private:
  static __device__ __forceinline__ void multiply(float* sums, const uint32_t* a, uint32_t b0,
                                                  uint32_t b1) {
    Mma::fma(sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2], a[3], b0, b1, sums[0], sums[1],
             sums[2], sums[3]);
  }

  // `own` is where this lane's row lies in the first span of the first 16 rows.
  template <int RowBytes, bool Transposes>
  static __device__ __forceinline__ void load(uint32_t* words, uint32_t tile, uint32_t own, int row,
                                              int span) {
    const uint32_t fixed = row * RowBytes + span / 4 * 4 * kSpan;
    load_matrices<Transposes>(words, tile + (own ^ span % 4 * kSpan) + fixed);
  }

  static __device__ __forceinline__ void score(float (&scores)[kAtoms][kKeys / 2], uint32_t queries,
                                               uint32_t keys) {
    constexpr int kDepths = kIsFp8 ? 2 : 1;
    const int lane = lane_index();
    const uint32_t own_query = swizzled<kQueryBytes>(first_row(0) + lane % 16, lane / 16);
    const uint32_t own_key = swizzled<kKeyBytes>(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int span = 0; span < kKeyBytes / kSpan; ++span) {
      uint32_t a[kAtoms][kDepths][4];
#pragma unroll
      for (int i = 0; i < kAtoms * kDepths; ++i) {
        load<kQueryBytes, false>(a[i / kDepths][i % kDepths], queries, own_query, i / kDepths * 16,
                                 span * kDepths + i % kDepths);
      }
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        load<kKeyBytes, false>(b, keys, own_key, key, span);
#pragma unroll
        for (int i = 0; i < 2 * kDepths; ++i) {
          const int half = i / kDepths, depth = i % kDepths;
          const auto [b0, b1] = kIsFp8 ? expand(b[i]) : uint2{b[2 * half], b[2 * half + 1]};
#pragma unroll
          for (int atom = 0; atom < kAtoms; ++atom) {
            multiply(&scores[atom][key / 2 + 4 * half], a[atom][depth], b0, b1);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void accumulate(const uint32_t (&weights)[kAtoms][kKeys / 4],
                                             uint32_t values) {
    // The instructions that a span of 16 keys feeds.
    constexpr int kParts = kIsFp8 ? 4 : 2;
    const uint32_t own = swizzled<kKeyBytes>(lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int span = 0; span < kKeyBytes / kSpan; ++span) {
        uint32_t b[4];
        load<kKeyBytes, true>(b, values, own, key, span);
#pragma unroll
        for (int part = 0; part < kParts; ++part) {
          const auto operand = [&](int i) {
            const uint32_t word = b[part * 2 / kParts * 2 + i];
            if (!kIsFp8) return word;
            // Transposing has left two columns' bytes in turn.
            const auto [even, odd] = expand(__byte_perm(word, 0, 0x3120));
            return part % 2 ? odd : even;
          };
          const uint32_t b0 = operand(0), b1 = operand(1);
#pragma unroll
          for (int atom = 0; atom < kAtoms; ++atom) {
            multiply(&outputs[atom][4 * (span * kParts + part)], &weights[atom][key / 4], b0, b1);
          }
        }
      }
    }
  }
};

}  // namespace cutlass_rs::attention
