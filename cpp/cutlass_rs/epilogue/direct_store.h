// Adds beta·C to finished values, and writes them from registers to a D of any alignment.
#pragma once

#include <cutlass/layout/matrix.h>

#include "cutlass_rs/epilogue/fusion.h"

namespace cutlass_rs {

template <class Spec>
class DirectStore {
  using Element = typename Spec::ElementD;
  using Number = typename Fusion<Spec>::Number;

 public:
  static constexpr bool kIsRowMajor =
      std::is_same_v<typename Spec::LayoutD, cutlass::layout::RowMajor>;

  DirectStore() = default;

  __host__ __device__ explicit DirectStore(const Problem& from)
      : c_(from.c),
        d_(from.d),
        // A gated D is row-major to the caller, so its lines are what is halved.
        length_((kIsRowMajor ? from.n : from.m) / Fusion<Spec>::kParts - from.padded_outputs),
        lines_(kIsRowMajor ? from.m : from.n),
        beta_(from.beta) {
    const uint64_t elements = length_ | c_.ld | c_.batch_stride | d_.ld | d_.batch_stride;
    const uint64_t bytes = elements * sizeof(Element) | c_.address | d_.address | kWidestRun;
    alignment_ = bytes & -bytes;
  }

  // Stores `Run` consecutive elements of a line. They start at a multiple of `Run`, which may lie
  // outside D.
  template <int Run>
  __device__ __forceinline__ void store(const Number* values, Position at, int matrix) const {
    static_assert(Run * sizeof(Element) <= kWidestRun);
    const int along = kIsRowMajor ? at.column : at.row, line = kIsRowMajor ? at.row : at.column;
    if (along >= length_ || line >= lines_) return;
    const Element* c = element(c_, along, line, matrix);
    Element* d = element(d_, along, line, matrix);

    struct alignas(Run * sizeof(Element)) Packed {
      Element elements[Run];
    };
    if (Run == 1 || alignment_ >= sizeof(Packed)) {
      Packed packed = {};
      if (reads_source()) packed = *reinterpret_cast<const Packed*>(c);
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Run; ++i) packed.elements[i] = finish(values[i], &packed.elements[i]);
      *reinterpret_cast<Packed*>(d) = packed;
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Run; ++i) {
        if (along + i < length_) d[i] = finish(values[i], c + i);
      }
    }
  }

 private:
  static constexpr uint32_t kWidestRun = 32;
  static constexpr bool kHasSource = !std::is_void_v<typename Spec::ElementC>;

  static __device__ Element* element(const Matrix& at, int along, int line, int matrix) {
    return global<Element>(at.address) + matrix * at.batch_stride + line * at.ld + along;
  }

  __device__ bool reads_source() const { return kHasSource && beta_ != 0; }

  // The same rounding as CUTLASS's TMA epilogue, so that kernels agree bit for bit.
  __device__ Element finish(Number value, const Element* c) const {
    if constexpr (kHasSource) {
      if (reads_source()) value = fma(beta_, Number(*c), value);
    }
    return Element(value);
  }

  Matrix c_, d_;
  int length_, lines_;
  Number beta_;
  uint32_t alignment_;
};

}  // namespace cutlass_rs
