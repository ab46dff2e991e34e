// The streaming kernel's mainloop for NVFP4 and MX, whose scales consumer Blackwell's mma.sync
// applies.
#pragma once

#include <cute/arch/mma_sm120.hpp>

#include "cutlass_rs/gemm/portable/streaming/warp_mainloop.h"

namespace cutlass_rs::streaming {

template <class Spec, bool IsRows, int Extent>
class ScaledFragment : public Fragment<Spec, IsRows, Extent> {
  using A = typename Spec::ElementA;
  using B = typename Spec::ElementB;
  using Scale =
      std::conditional_t<Spec::kScaleGroup == 16, cutlass::float_ue4m3_t, cutlass::float_ue8m0_t>;
  using Instruction = std::conditional_t<
      kBits<A> == 4,
      cute::SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<A, B, float, Scale, Spec::kScaleGroup>,
      cute::SM120::BLOCKSCALED::SM120_16x8x32_TN_VS<A, B, float, Scale, Spec::kScaleGroup>>;
  // A row's for one instruction.
  using Scales = std::remove_extent_t<typename Instruction::SFARegisters>;

  static constexpr int kAtom = IsRows ? 16 : 8;

 public:
  // The first lane of a quad gives the scales of its column, or of its upper row, and the second
  // those of its lower row.
  __device__ __forceinline__ void load(const Pipeline<Spec>& pipeline, uint32_t first,
                                       int instruction) {
    Fragment<Spec, IsRows, Extent>::load(pipeline, first, instruction);
    const uint32_t lane = threadIdx.x % 32;
    const Position corner = Sums<Spec>::corner();
    const int line = lane / 4 + (IsRows ? corner.row + lane % 2 * 8 : Spec::kRows + corner.column);
    const uint32_t earlier = Sums<Spec>::slice() * Sums<Spec>::kSliceBytes / kInstructionBytes;
    const uint32_t group = (earlier + instruction) * sizeof(Scales);
#pragma unroll
    for (int atom = 0; atom < Extent / kAtom; ++atom) {
      const auto& tile = pipeline.scales().tiles[group / kScaleTileGroups];
      scales[atom] =
          reinterpret_cast<const Scales&>(tile[line + atom * kAtom][group % kScaleTileGroups]);
    }
  }

  template <class Columns>
  __device__ __forceinline__ void multiply(int atom, const Columns& columns, int column,
                                           float* d) const {
    const uint32_t *a = this->words + 4 * atom, *b = columns.words + 2 * column;
    Instruction::fma(d[0], d[1], d[2], d[3], a[0], a[1], a[2], a[3], b[0], b[1], d[0], d[1], d[2],
                     d[3], scales[atom], columns.scales[column]);
  }

  Scales scales[Extent / kAtom];
};

using BlockScaledMainloop = FragmentMainloop<ScaledFragment>;

}  // namespace cutlass_rs::streaming
