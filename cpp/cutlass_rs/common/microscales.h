// Where NVFP4's and MX's scales lie: in tiles of 128 rows by 4 groups, as the tensor cores read
// them.
#pragma once

#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

constexpr int kScaleTileRows = int(Constant::ScaleRows), kScaleTileGroups = 4;
constexpr int kScaleTileBytes = kScaleTileRows * kScaleTileGroups;

template <class Spec>
constexpr bool kIsMicroscaled = Spec::kScaleGroup == 16 || Spec::kScaleGroup == 32;

// The tiles in a row of them, for `depth` elements.
template <class Spec>
__host__ __device__ int scale_tiles(int depth) {
  return depth > 0 ? (depth - 1) / (kScaleTileGroups * Spec::kScaleGroup) + 1 : 1;
}

// An operand has under 2³¹ scales.
__device__ __forceinline__ uint64_t microscale_address(const Blocks& scales, uint32_t row,
                                                       uint32_t group) {
  const uint32_t tile =
      row / kScaleTileRows * scales.row_stride + group / kScaleTileGroups * kScaleTileBytes;
  return scales.address +
         (tile + row % 32 * 16 + row % kScaleTileRows / 32 * 4 + group % kScaleTileGroups);
}

}  // namespace cutlass_rs
