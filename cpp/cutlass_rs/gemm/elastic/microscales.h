// The elastic kernel's loads of NVFP4's and MX's scales. They end each stage: the weights', and
// then the tokens'.
#pragma once

#include "cutlass_rs/common/microscales.h"
#include "cutlass_rs/gemm/elastic/operand.h"

namespace cutlass_rs::elastic {

// A tile of the product starts where a tile of each operand's scales does. Past the end of K, TMA
// fills them with zeros.
template <class Spec>
class Microscales {
  static constexpr int kTileWords = kScaleTileBytes / sizeof(uint32_t);

 public:
  // One operand's in a stage.
  static constexpr int kTiles =
      kIsMicroscaled<Spec>
          ? kSpanElements<Token<Spec>> / kScaleTileGroups / cute::max(Spec::kScaleGroup, 1)
          : 0;
  static constexpr int kBytes = kTiles * kScaleTileBytes;

  explicit Microscales(const Problem& from)
      : maps_{describe(from.channel_blocks, from.m, from.k),
              describe(from.token_blocks, from.n, from.k)} {}

  // A whole warp calls this.
  __device__ void prefetch(Position corner, int step) const {
    if (!cute::elect_one_sync()) return;
    cute::SM90_TMA_LOAD_3D::PREFETCH::copy(maps_, 0, step * kTiles, corner.row / kScaleTileRows);
  }

  __device__ void load(char* stage_end, bool is_weights, Position corner, int step,
                       uint64_t* full) const {
    cute::SM90_TMA_LOAD_3D::copy(&maps_[!is_weights], full,
                                 uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                 stage_end - (is_weights ? 2 : 1) * kBytes, 0, step * kTiles,
                                 (is_weights ? corner.row : corner.column) / kScaleTileRows);
  }

 private:
  static CUtensorMap describe(const Blocks& scales, int rows, int k) {
    const Matrix tiles = {scales.address, kTileWords, scales.row_stride / int{sizeof(uint32_t)}};
    return tensor_map<uint32_t, kTileWords>(tiles, kTileWords, scale_tiles<Spec>(k),
                                            (rows - 1) / kScaleTileRows + 1, kTiles);
  }

  CUtensorMap maps_[2];
};

}  // namespace cutlass_rs::elastic
