// A TMA load of a K-major tile whose number of lines is chosen at run time.
//
// CuTe's loads have a fixed box, and TMA fills the lines of it that lie outside the matrix more
// slowly than it loads real ones. This one leaves the rest of the tile as it was.
#pragma once

#include <cute/tensor.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "cutlass_rs/gemm/sm90/tensor_map.h"

namespace cutlass_rs {

// A tile is Depth / kSpan slabs, each of Lines lines of 128 swizzled bytes.
template <class Element, int Lines, int Depth>
class BoxLoad {
  static constexpr int kSpan = kSpanBytes / sizeof(Element);

 public:
  BoxLoad(const Matrix& matrix, int lines, int k, int batch, int box_lines)
      : map_(tensor_map<Element>(matrix, k, lines, batch, box_lines)) {}

  __device__ void prefetch_descriptor() const { cute::prefetch_tma_descriptor(&map_); }

  __device__ void prefetch(int line, int step, int matrix) const {
    CUTLASS_PRAGMA_UNROLL
    for (int k = 0; k < Depth; k += kSpan) {
      cute::SM90_TMA_LOAD_3D::PREFETCH::copy(&map_, step * Depth + k, line, matrix);
    }
  }

  // `first` is where the box's first line goes in the tile's first slab. `Op` is a TMA load, and
  // `options` are its barrier, any multicast mask, and its cache hint.
  template <class Op, class... Options>
  __device__ void load(Element* first, int line, int step, int matrix, Options... options) const {
    CUTLASS_PRAGMA_UNROLL
    for (int k = 0; k < Depth; k += kSpan) {
      Op::copy(&map_, options..., first + k * Lines, step * Depth + k, line, matrix);
    }
  }

 private:
  CUtensorMap map_;
};

}  // namespace cutlass_rs
