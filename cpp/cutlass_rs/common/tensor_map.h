// TMA descriptors whose box is chosen at run time. CuTe's have a fixed one.
#pragma once

#include <cute/arch/copy_sm90_desc.hpp>

namespace cutlass_rs {

// The widest swizzle, and so the bytes of each row in a stage.
constexpr int kSpanBytes = 128;

// The first dimension is contiguous, with `row_bytes` of the tensor and `BoxBytes` of a box. The
// others' `strides` are in bytes. A box is swizzled unless its rows are too long.
template <class Element, int BoxBytes, int Rank>
CUtensorMap encode_tensor_map(uint64_t address, const cuuint64_t (&extents)[Rank],
                              uint64_t row_bytes, const cuuint64_t (&strides)[Rank - 1],
                              const cuuint32_t (&box)[Rank]) {
  constexpr auto kSwizzle = BoxBytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                            : BoxBytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                            : BoxBytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                             : CU_TENSOR_MAP_SWIZZLE_NONE;
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  CUtensorMap map;
  cuTensorMapEncodeTiled(&map, cute::TMA::to_CUtensorMapDataType<Element>(), cuuint32_t{Rank},
                         reinterpret_cast<void*>(address), extents, strides, box, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, kSwizzle,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

  // CuTe's way round a fault of drivers up to 13.1, whose descriptors overread small tensors.
  int driver = 0;
  cuDriverGetVersion(&driver);
  uint64_t bytes = row_bytes;
  for (int i = 1; i < Rank; ++i) bytes += (extents[i] - 1) * strides[i - 1];
  if (driver <= 13010 && bytes < 128 * 1024) map.opaque[1] &= ~(uint64_t{1} << 21);
  return map;
}

}  // namespace cutlass_rs
