// D = alpha·sums + beta·C for a column-major D, from registers straight to global memory.
#pragma once

#include <cutlass/array.h>
#include <cutlass/numeric_types.h>

#include <type_traits>

#include "cutlass_rs/kernel.h"

namespace cutlass_rs {

template <class ElementC, class ElementD>
class DirectEpilogue {
 public:
  // Consecutive elements of a column.
  static constexpr int kRun = 4;
  using Run = cutlass::Array<float, kRun>;

  explicit DirectEpilogue(const Arguments& from)
      : c_(from.c),
        d_(from.d),
        rows_(from.m),
        alpha_(from.alpha),
        beta_(from.beta),
        whole_runs_(from.m % kRun == 0 && is_aligned(from.c) && is_aligned(from.d)) {}

  // `row` is a multiple of kRun, and may lie past the end of the column.
  __device__ void store(const Run& sums, int row, int column, int matrix) const {
    if (row >= rows_) return;
    const ElementD* c = element(c_, row, column, matrix);
    ElementD* d = element(d_, row, column, matrix);
    if (whole_runs_) {
      Packed packed = {};
      if (reads_source()) packed = *reinterpret_cast<const Packed*>(c);
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kRun; ++i) packed.elements[i] = finish(sums[i], &packed.elements[i]);
      *reinterpret_cast<Packed*>(d) = packed;
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (row + i < rows_) d[i] = finish(sums[i], c + i);
      }
    }
  }

 private:
  struct alignas(kRun * sizeof(ElementD)) Packed {
    ElementD elements[kRun];
  };

  static bool is_aligned(const Matrix& matrix) {
    return matrix.address % sizeof(Packed) == 0 && (matrix.ld | matrix.batch_stride) % kRun == 0;
  }

  static __device__ ElementD* element(const Matrix& at, int row, int column, int matrix) {
    return reinterpret_cast<ElementD*>(at.address) + matrix * at.batch_stride + column * at.ld +
           row;
  }

  __device__ bool reads_source() const { return !std::is_void_v<ElementC> && beta_ != 0; }

  // The same roundings as CUTLASS's LinearCombination, so that kernels agree bit for bit.
  __device__ ElementD finish(float sum, const ElementD* c) const {
    const float scaled = __fmul_rn(alpha_, sum);
    return ElementD(reads_source() ? __fmaf_rn(beta_, float(*c), scaled) : scaled);
  }

  Matrix c_, d_;
  int rows_;
  float alpha_, beta_;
  bool whole_runs_;
};

}  // namespace cutlass_rs
