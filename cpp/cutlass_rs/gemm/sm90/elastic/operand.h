// The loads of one operand of the elastic kernel.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "cutlass_rs/gemm/sm90/elastic/tiles.h"
#include "cutlass_rs/gemm/sm90/tensor_map.h"

namespace cutlass_rs::elastic {

// The blocks that need a tile each load a slice of it, and multicast that to their peers.
//
// TMA is slow to fill rows that lie outside the matrix. So the last tile has a box of its own size,
// and a slice that would pass the end of its tile overlaps the one before it instead.
struct Slicing {
  static constexpr int kLongestBox = 256;

  Slicing(Side side, int peers)
      : last_first((side.tiles() - 1) * side.tile),
        boxes(side.tile > kLongestBox * peers ? 2 : 1),
        all_boxes(boxes * peers),
        rows{int16_t(side.tile), int16_t(side.extent - last_first)} {
    for (int i = 0; i < 2; ++i) box_rows[i] = (rows[i] + all_boxes - 1) / all_boxes;
  }

  // The last tile's first row.
  int last_first;
  // A block's, and those of all the peers.
  int16_t boxes, all_boxes;
  // Of the other tiles, and of the last.
  int16_t rows[2], box_rows[2];
};

struct Descriptors {
  template <class Element>
  static Descriptors of(const Matrix& matrix, const Problem& problem, Side side,
                        const Slicing& slicing) {
    const auto describe = [&](int box_rows) {
      // With K = 0 the operand is a single zero, and TMA fills the rest of the one step.
      if (problem.k == 0) return tensor_map<Element>(matrix, 1, 1, 1, box_rows);
      return tensor_map<Element>(matrix, problem.k, side.extent, problem.batch, box_rows);
    };
    const CUtensorMap last = describe(slicing.box_rows[1]);
    const bool is_enough = side.tiles() == 1 || slicing.box_rows[0] == slicing.box_rows[1];
    return {{is_enough ? last : describe(slicing.box_rows[0]), last}};
  }

  __device__ void prefetch() const {
    for (const CUtensorMap& map : maps) cute::prefetch_tma_descriptor(&map);
  }

  CUtensorMap maps[2];
};

// What one block loads at each step of one tile.
class Slices {
 public:
  __device__ Slices(const Descriptors& descriptors, const Slicing& slicing, int first_row,
                    int matrix, int peer)
      : first_row_(first_row), matrix_(matrix), has_second_(slicing.boxes > 1) {
    const bool is_last = first_row == slicing.last_first;
    const int rows = slicing.rows[is_last], box = slicing.box_rows[is_last];
    map_ = &descriptors.maps[is_last];
    start_ = min(peer * slicing.boxes * box, rows - box);
    second_ = min(start_ + box, rows - box);
    tile_bytes = slicing.all_boxes * box * kSpanBytes;
  }

  __device__ void prefetch(int k) const {
    for_each([&](int row) {
      cute::SM90_TMA_LOAD_3D::PREFETCH::copy(map_, k, first_row_ + row, matrix_);
    });
  }

  // `peers` has a bit for each block that gets the slices, or none if only this one does.
  __device__ void load(char* tile, int k, uint64_t* full, uint16_t peers, uint64_t hint) const {
    for_each([&](int row) {
      char* to = tile + row * kSpanBytes;
      if (peers) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(map_, full, peers, hint, to, k, first_row_ + row,
                                               matrix_);
      } else {
        cute::SM90_TMA_LOAD_3D::copy(map_, full, hint, to, k, first_row_ + row, matrix_);
      }
    });
  }

  // What all the peers' slices bring to each of them.
  int tile_bytes;

 private:
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    visit(start_);
    if (has_second_) visit(second_);
  }

  const CUtensorMap* map_;
  int first_row_, matrix_, start_, second_;
  bool has_second_;
};

}  // namespace cutlass_rs::elastic
