// How one step of an operand lies in shared memory.
#pragma once

#include <cutlass/layout/matrix.h>

#include <type_traits>

#include "cutlass_rs/gemm/inputs.h"

namespace cutlass_rs::streaming {

// The bytes along K of one mma.sync or wgmma.
constexpr int kInstructionBytes = 32;

// This kernel's elements of FP4 are bytes. So K and the leading dimensions are divided by this.
template <class Spec>
constexpr int kPerElement = kBits<typename Spec::ElementA> == 4 ? 2 : 1;

// Lines keep the direction that they have in global memory. They are cut into slabs of up to 128
// bytes, and swizzled as TMA would do it, which suits both ldmatrix and wgmma.
template <class Spec, bool IsRows>
struct Staging {
  using Layout = std::conditional_t<IsRows, typename Spec::LayoutA, typename Spec::LayoutB>;

  static constexpr bool kIsKMajor = std::is_same_v<Layout, cutlass::layout::RowMajor> == IsRows;
  static constexpr int kElementBytes = sizeof(typename Spec::ElementA);
  static constexpr int kExtent = IsRows ? Spec::kRows : Spec::kColumns;
  static constexpr int kLines = kIsKMajor ? kExtent : Spec::kDepth;
  static constexpr int kLineBytes = (kIsKMajor ? Spec::kDepth : kExtent) * kElementBytes;
  static constexpr int kSpan = kLineBytes < 128 ? kLineBytes : 128;
  static constexpr int kSlabBytes = kLines * kSpan;
  static constexpr int kBytes = kLines * kLineBytes;

  static __device__ constexpr uint32_t offset(uint32_t line, uint32_t byte) {
    const uint32_t plain = line * kSpan + byte % kSpan;
    return byte / kSpan * kSlabBytes + (plain ^ (plain / 8 & (kSpan - 16)));
  }

  // Of a row or column, at the start of an instruction's part of K or at the middle of it.
  static __device__ constexpr uint32_t offset_at(uint32_t index, uint32_t byte_along_k) {
    return kIsKMajor ? offset(index, byte_along_k)
                     : offset(byte_along_k / kElementBytes, index * kElementBytes);
  }

  // The offset of two displacements together, if they have no bit of a line or a byte in common.
  // Most of a constant one then folds into the instruction.
  static __device__ constexpr uint32_t combine(uint32_t first, uint32_t constant) {
    constexpr uint32_t kSwizzled = 0x70;
    return (first ^ (constant & kSwizzled)) + (constant & ~kSwizzled);
  }
};

}  // namespace cutlass_rs::streaming
