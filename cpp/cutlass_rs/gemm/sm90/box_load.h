// A TMA load of a K-major tile whose number of lines is chosen at run time.
//
// CuTe's loads have a fixed box, and TMA fills the lines of it that lie outside the matrix more
// slowly than it loads real ones. This one leaves the rest of the tile as it was.
#pragma once

#include <cute/tensor.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

// A tile is Depth / kSpan slabs, each of Lines lines of 128 swizzled bytes.
template <class Element, int Lines, int Depth>
class BoxLoad {
  static constexpr int kSpan = 128 / sizeof(Element);

 public:
  BoxLoad(const Matrix& matrix, int lines, int k, int batch, int box_lines) {
    const cuuint64_t extents[] = {cuuint64_t(k), cuuint64_t(lines), cuuint64_t(batch)};
    const cuuint64_t strides[] = {matrix.ld * sizeof(Element),
                                  matrix.batch_stride * sizeof(Element)};
    const cuuint32_t box[] = {kSpan, cuuint32_t(box_lines), 1}, steps[] = {1, 1, 1};
    cuTensorMapEncodeTiled(&map_, cute::TMA::to_CUtensorMapDataType<Element>(), 3u,
                           reinterpret_cast<void*>(matrix.address), extents, strides, box, steps,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

    // CuTe's way round a fault of drivers up to 13.1, whose descriptors overread small tensors.
    int driver = 0;
    cuDriverGetVersion(&driver);
    const uint64_t bytes =
        k * sizeof(Element) + (lines - 1) * strides[0] + (batch - 1) * strides[1];
    if (driver <= 13010 && bytes < 128 * 1024) map_.opaque[1] &= ~(uint64_t{1} << 21);
  }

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
