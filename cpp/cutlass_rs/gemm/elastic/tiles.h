// Which tiles a block of the elastic kernel takes, and in what order.
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cutlass/fast_math.h>

#include "cutlass_rs/epilogue/fusion.h"

namespace cutlass_rs::elastic {

// The rows of one wgmma, and of the smallest tcgen05.mma.
constexpr int kAtomRows = 64;
constexpr int kWarpgroup = 128;

// One side of the problem: the rows of the weights, or the tokens.
struct Side {
  int extent, tile, cluster;

  __host__ __device__ int tiles() const { return (extent + tile - 1) / tile; }
  __host__ __device__ int clusters() const { return (tiles() + cluster - 1) / cluster; }
};

struct Tile {
  // The first row of the weights, and the first token.
  Position corner;
  int matrix;
  // A cluster that overhangs the problem repeats the last tile, and does not store it. Its blocks
  // then all load for one another, which keeps each from running a whole pipeline ahead.
  bool is_repeat;
  // The clusters that read these weights at the same time, and which of them this is.
  int readers, reader;
};

// A block's place in its cluster. x counts tiles of rows, and y tiles of tokens and then splits.
struct Place {
  int row, column, split;
};

class Tiles {
 public:
  explicit Tiles(const ProductArguments& from)
      : rows{from.problem.m, from.block_rows, from.elastic.cluster_rows},
        tokens{from.problem.n, from.block_columns, from.elastic.cluster_tokens},
        splits(from.splits),
        last_corner_{(rows.tiles() - 1) * rows.tile, (tokens.tiles() - 1) * tokens.tile},
        passes_rows_(from.raster_along_m),
        length_(passes_rows_ ? rows.clusters() : tokens.clusters()) {
    const int breadth = passes_rows_ ? tokens.clusters() : rows.clusters();
    const int width = std::min(from.swizzle, breadth);
    last_band_ = (breadth - 1) / width;
    by_matrix_ = length_ * breadth;
    by_band_ = length_ * width;
    by_width_ = width;
    by_last_width_ = breadth - last_band_ * width;
    by_splits_ = splits;
    by_token_peers_ = tokens.cluster;
    count = by_matrix_.divisor * from.problem.batch;
    // A split's partial sums take the place of its pipeline, so it has no second tile.
    stride = splits > 1 ? count : std::min<uint32_t>(count, from.max_active_clusters);
  }

  dim3 grid() const { return dim3(stride * rows.cluster, tokens.cluster * splits); }

  __device__ bool is_clustered() const { return rows.cluster * tokens.cluster * splits > 1; }

  __device__ Place place() const {
    const dim3 block = cute::block_id_in_cluster();
    Place place = {int(block.x)};
    by_token_peers_(place.split, place.column, block.y);
    return place;
  }

  // The first of a split's share of the steps along K.
  __device__ int first_step(int split, int steps) const { return by_splits_.div(steps * split); }

  __device__ int modulo_splits(int number) const {
    return number - by_splits_.div(number) * splits;
  }

  __device__ uint32_t rank(Place at) const {
    return at.row + rows.cluster * (at.column + tokens.cluster * at.split);
  }

  // This cluster takes every `stride`th index from here, below `count`.
  static __device__ uint32_t first() { return cute::cluster_id_in_grid().x; }

  // A band of one operand stays in L2 while the other streams past it. The next band goes back, and
  // so starts with what is still there.
  __device__ Tile at(uint32_t index, Place place) const {
    int matrix, band, along, across, rest;
    by_matrix_(matrix, rest, index);
    by_band_(band, rest, rest);
    const cutlass::FastDivmod by_width = band == last_band_ ? by_last_width_ : by_width_;
    by_width(along, across, rest);
    const int readers = passes_rows_ ? by_width.divisor : length_,
              reader = passes_rows_ ? across : along;
    if (band % 2) along = length_ - 1 - along;
    across += band * by_width_.divisor;
    const int row = ((passes_rows_ ? along : across) * rows.cluster + place.row) * rows.tile;
    const int token =
        ((passes_rows_ ? across : along) * tokens.cluster + place.column) * tokens.tile;
    const bool is_repeat = row > last_corner_.row || token > last_corner_.column;
    return {{min(row, last_corner_.row), min(token, last_corner_.column)},
            matrix,
            is_repeat,
            readers,
            reader};
  }

  Side rows, tokens;
  int splits;
  uint32_t count, stride;

 private:
  Position last_corner_;
  // Whether a band runs along the rows, and how many clusters long it is.
  bool passes_rows_;
  int length_, last_band_;
  // A plain division would be a good part of a short kernel's time.
  cutlass::FastDivmod by_matrix_, by_band_, by_width_, by_last_width_, by_splits_, by_token_peers_;
};

}  // namespace cutlass_rs::elastic
