// The loads of one operand of the elastic kernel.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "cutlass_rs/gemm/elastic/tiles.h"
#include "cutlass_rs/gemm/sm90/tensor_map.h"

namespace cutlass_rs::elastic {

// Whether the weights' rows lie side by side, as those of a row-major B do. Each atom of a stage is
// then a square whose lines are its elements of K.
template <class Spec>
constexpr bool kTransposesWeights =
    std::is_same_v<typename Spec::LayoutA, cutlass::layout::ColumnMajor>;

template <class Spec>
constexpr bool kIsNarrow = !std::is_void_v<typename Spec::Packing>;

// The inputs' elements as TMA loads them.
template <class Spec>
using Weight = std::conditional_t<kIsMixed<Spec>, PaddedFp4, Loaded<typename Spec::ElementA>>;
template <class Spec>
using Token = Loaded<typename Spec::ElementB>;

// The blocks that need a tile each load a slice of its lines, and multicast that to their peers.
//
// TMA is slow to fill rows that lie outside the matrix. So the last tile has a box of its own size,
// and a slice that would pass the end of its tile overlaps the one before it instead.
struct Slicing {
  static constexpr int kLongestBox = 256;

  Slicing(Side side, int peers, bool is_transposed)
      : last_first((side.tiles() - 1) * side.tile),
        boxes(side.tile > kLongestBox * peers && !is_transposed ? 2 : 1),
        all_boxes(boxes * peers),
        rows{int16_t(side.tile), int16_t(side.extent - last_first)} {
    for (int i = 0; i < 2; ++i)
      box_lines[i] = ((is_transposed ? kAtomRows : rows[i]) + all_boxes - 1) / all_boxes;
  }

  // The last tile's first row.
  int last_first;
  // A block's, and those of all the peers.
  int16_t boxes, all_boxes;
  // Of the other tiles, and of the last.
  int16_t rows[2], box_lines[2];
};

struct Descriptors {
  template <class Element>
  static Descriptors of(const Matrix& matrix, const Problem& problem, Side side,
                        const Slicing& slicing, bool is_transposed) {
    const auto describe = [&](int box_lines) {
      // With K = 0 the operand is a line of zeros, and TMA fills the rest of the one step.
      if (problem.k == 0)
        return tensor_map<Element>(matrix, kSpanElements<Element>, 1, 1, box_lines);
      return tensor_map<Element>(matrix, is_transposed ? side.extent : problem.k,
                                 is_transposed ? problem.k : side.extent, problem.batch, box_lines);
    };
    const CUtensorMap last = describe(slicing.box_lines[1]);
    const bool is_enough = side.tiles() == 1 || slicing.box_lines[0] == slicing.box_lines[1];
    return {{is_enough ? last : describe(slicing.box_lines[0]), last}};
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
                    int matrix, int peer, bool is_transposed)
      : first_row_(first_row), matrix_(matrix), has_second_(slicing.boxes > 1) {
    const bool is_last = first_row == slicing.last_first;
    const int rows = slicing.rows[is_last], box = slicing.box_lines[is_last];
    const int lines = is_transposed ? kAtomRows : rows;
    map_ = &descriptors.maps[is_last];
    start_ = min(peer * slicing.boxes * box, lines - box);
    second_ = min(start_ + box, lines - box);
    transposed_atoms_ = is_transposed ? (rows + kAtomRows - 1) / kAtomRows : 0;
    tile_bytes = max(transposed_atoms_, 1) * slicing.all_boxes * box * kSpanBytes;
  }

  __device__ void prefetch(int k) const {
    for_each(
        k, [&](int, int x, int y) { cute::SM90_TMA_LOAD_3D::PREFETCH::copy(map_, x, y, matrix_); });
  }

  // `peers` has a bit for each block that gets the slices, or none if only this one does.
  __device__ void load(char* tile, int k, uint64_t* full, uint16_t peers, uint64_t hint) const {
    for_each(k, [&](int line, int x, int y) {
      char* to = tile + line * kSpanBytes;
      if (peers) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(map_, full, peers, hint, to, x, y, matrix_);
      } else {
        cute::SM90_TMA_LOAD_3D::copy(map_, full, hint, to, x, y, matrix_);
      }
    });
  }

  // What all the peers' slices bring to each of them.
  int tile_bytes;

 private:
  // Gives each box's first line in the stage, and its corner in the matrix.
  template <class Visit>
  __device__ void for_each(int k, Visit visit) const {
    CUTLASS_PRAGMA_NO_UNROLL
    for (int row = 0; row < transposed_atoms_ * kAtomRows; row += kAtomRows)
      visit(row + start_, first_row_ + row, k + start_);
    if (transposed_atoms_ > 0) return;
    visit(start_, k, first_row_ + start_);
    if (has_second_) visit(second_, k, first_row_ + second_);
  }

  const CUtensorMap* map_;
  int first_row_, matrix_, start_, second_, transposed_atoms_;
  bool has_second_;
};

}  // namespace cutlass_rs::elastic
