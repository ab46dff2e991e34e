// The TMA descriptors of a product's matrices.
#pragma once

#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/common/tensor_map.h"
#include "cutlass_rs/gemm/inputs.h"

namespace cutlass_rs {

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
  const auto bytes_of = [](uint64_t elements) { return elements * kBits<Element> / 8; };
  return encode_tensor_map<Element, kBoxBytes, 3>(
      matrix.address, {uint64_t(length), uint64_t(rows), uint64_t(batch)}, bytes_of(length),
      {bytes_of(matrix.ld), bytes_of(matrix.batch_stride)}, {BoxLength, uint32_t(box_rows), 1});
}

}  // namespace cutlass_rs
