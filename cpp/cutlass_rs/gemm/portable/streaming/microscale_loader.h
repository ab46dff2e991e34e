// Copies a step's NVFP4 or MX scales into shared memory. A block's rows start anywhere in a tile of
// those, so each row's are copied on their own.
#pragma once

#include "cutlass_rs/common/microscales.h"
#include "cutlass_rs/gemm/portable/streaming/loader.h"

namespace cutlass_rs::streaming {

template <class Spec>
class MicroscaleLoader {
  static constexpr int kLines = Spec::kRows + Spec::kColumns;
  static constexpr int kTiles =
      Spec::kDepth * kPerElement<Spec> / (kScaleTileGroups * Spec::kScaleGroup);

 public:
  // The rows' and then the columns'.
  struct alignas(16) Stage {
    uint8_t tiles[kTiles][kLines][kScaleTileGroups];
  };

  MicroscaleLoader() = default;

  __host__ __device__ explicit MicroscaleLoader(const Problem& from)
      : rows_(Spec::kSwapped ? from.channel_blocks : from.token_blocks),
        columns_(Spec::kSwapped ? from.token_blocks : from.channel_blocks),
        last_tile_(scale_tiles<Spec>(from.k) - 1) {}

  // Past the end of K they become zeros, since a stale one could be NaN.
  __device__ __forceinline__ void copy(Stage& stage, const Window& rows, const Window& columns,
                                       int step) const {
#pragma unroll
    for (uint32_t first = 0; first < kTiles * kLines; first += Spec::kThreads) {
      const uint32_t index = first + threadIdx.x, line = index % kLines;
      const bool is_row = line < Spec::kRows;
      const int within = is_row ? line : line - Spec::kRows, tile = step * kTiles + index / kLines;
      if (index >= kTiles * kLines || within >= (is_row ? rows.extent : columns.extent)) continue;
      const int group = min(tile, last_tile_) * kScaleTileGroups;
      copy_part_async<kScaleTileGroups>(
          __cvta_generic_to_shared(stage.tiles) + index * kScaleTileGroups,
          is_row ? microscale_address(rows_, rows.first + within, group)
                 : microscale_address(columns_, columns.first + within, group),
          tile <= last_tile_ ? kScaleTileGroups : 0);
    }
  }

 private:
  Blocks rows_, columns_;
  int last_tile_;
};

}  // namespace cutlass_rs::streaming
