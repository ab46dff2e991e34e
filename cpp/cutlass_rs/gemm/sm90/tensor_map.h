// TMA descriptors whose box is chosen at run time. CuTe's have a fixed one.
#pragma once

#include <cute/arch/copy_sm90_desc.hpp>

#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/gemm/inputs.h"

namespace cutlass_rs {

// The widest swizzle, and so the bytes of each row in a stage.
constexpr int kSpanBytes = 128;

// Reading `float` as tf32 makes TMA round it.
template <class Element>
using Loaded = std::conditional_t<std::is_same_v<Element, float>, cutlass::tfloat32_t, Element>;

// FP4 that TMA pads to the width of FP8.
using PaddedFp4 = cutlass::detail::float_e2m1_unpacksmem_t;

// The elements in one row of a stage.
template <class Element>
constexpr int kSpanElements =
    std::is_same_v<Element, PaddedFp4> ? kSpanBytes : 8 * kSpanBytes / kBits<Element>;

// Describes `batch` matrices of `rows` rows, each of `length` contiguous elements. A box is
// `box_rows` rows of `BoxLength`, and is swizzled unless those are too long.
template <class Element, int BoxLength = kSpanElements<Element>>
CUtensorMap tensor_map(const Matrix& matrix, int length, int rows, int batch, int box_rows) {
  constexpr int kBoxBytes = BoxLength * kSpanBytes / kSpanElements<Element>;
  constexpr auto kSwizzle = kBoxBytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                            : kBoxBytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                            : kBoxBytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                              : CU_TENSOR_MAP_SWIZZLE_NONE;
  const cuuint64_t extents[] = {cuuint64_t(length), cuuint64_t(rows), cuuint64_t(batch)};
  const auto bytes_of = [](uint64_t elements) { return elements * kBits<Element> / 8; };
  const cuuint64_t strides[] = {bytes_of(matrix.ld), bytes_of(matrix.batch_stride)};
  const cuuint32_t box[] = {BoxLength, cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
  CUtensorMap map;
  cuTensorMapEncodeTiled(&map, cute::TMA::to_CUtensorMapDataType<Element>(), 3u,
                         reinterpret_cast<void*>(matrix.address), extents, strides, box, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, kSwizzle,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

  // CuTe's way round a fault of drivers up to 13.1, whose descriptors overread small tensors.
  int driver = 0;
  cuDriverGetVersion(&driver);
  const uint64_t bytes = bytes_of(length) + (rows - 1) * strides[0] + (batch - 1) * strides[1];
  if (driver <= 13010 && bytes < 128 * 1024) map.opaque[1] &= ~(uint64_t{1} << 21);
  return map;
}

}  // namespace cutlass_rs
