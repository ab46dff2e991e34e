// One record's depth of a product of narrow weights, by wgmma. Each warp expands its own rows'
// codes in registers, while the tensor cores multiply the ones before.
#pragma once

#include <cute/arch/mma_sm90.hpp>

#include <utility>

#include "cutlass_rs/narrow/record.h"

namespace cutlass_rs::narrow {

// An atom is wgmma's 64 rows, which is a record for each warp.
template <class Packing, class Element, int Atoms, int Tokens>
class WarpgroupStep {
  using Instruction =
      decltype(cute::SM90::GMMA::rs_op_selector<
               Element, Element, float, cute::Shape<cute::_64, cute::Int<Tokens>, cute::_16>>());

  // The instructions along K that are committed together.
  static constexpr int kBatch = 2;
  static constexpr int kAtomBytes = 4 * Packing::kBytes;

 public:
  // Whether a step returns with its last instructions in flight. With two atoms, ptxas would lack
  // the registers for that, and serialize them all.
  static constexpr bool kOverlapsNext = Atoms == 1;

  // `record` is this warp's first. `tokens` is the shared address of their first 64 columns, and
  // the others follow after `slab_bytes`. A step that overlaps the one before calls `on_finished`
  // when that has finished.
  template <class Sums, class OnFinished>
  static __device__ __forceinline__ void run(const char* record, uint32_t tokens,
                                             uint32_t slab_bytes, Sums& sums,
                                             OnFinished on_finished) {
    Record<Packing, Element> records[Atoms];
    const auto load = [&](int instruction) {
#pragma unroll
      for (int atom = 0; atom < Atoms; ++atom) {
        records[atom].load_codes(record + atom * kAtomBytes, instruction);
        if (instruction == 0) records[atom].load_scales(record + atom * kAtomBytes);
      }
    };
    load(0);
#pragma unroll
    for (int first = 0; first < kInstructions; first += kBatch) {
      Fragment fragments[kBatch][Atoms];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int atom = 0; atom < Atoms; ++atom) {
          fragments[i][atom] = records[atom].scaled(first + i);
          for (uint32_t& word : fragments[i][atom].words) cute::warpgroup_fence_operand(word);
        }
        load(first + i + 1);
      }
      cute::warpgroup_arrive();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint64_t columns = descriptor(tokens + (first + i) / 4 * slab_bytes, (first + i) % 4);
#pragma unroll
        for (int atom = 0; atom < Atoms; ++atom)
          issue(fragments[i][atom], columns, sums[atom], std::make_index_sequence<Tokens / 2>{});
      }
      cute::warpgroup_commit_batch();
      if constexpr (kOverlapsNext) {
        cute::warpgroup_wait<1>();
        if (first == 0) on_finished();
      }
    }
    if constexpr (!kOverlapsNext) cute::warpgroup_wait<0>();
  }

 private:
  template <size_t... Indices>
  static __device__ __forceinline__ void issue(const Fragment& rows, uint64_t columns, float* sums,
                                               std::index_sequence<Indices...>) {
    const uint32_t* a = rows.words;
    Instruction::fma(a[0], a[1], a[2], a[3], columns, sums[Indices]...);
  }

  // Of lines of 128 swizzled bytes. Every field counts 16 bytes.
  static __device__ __forceinline__ uint64_t descriptor(uint32_t slab, int instruction) {
    constexpr uint64_t kEightLines = 8 * 128 / 16, kSwizzle128 = 1;
    return kSwizzle128 << 62 | kEightLines << 32 | (slab / 16 + 2 * instruction);
  }
};

}  // namespace cutlass_rs::narrow
