// A warp's accumulators. mma.sync and wgmma lay them out alike, in atoms of 16 rows by 8 columns.
#pragma once

#include "cutlass_rs/gemm/portable/streaming/pipeline.h"

namespace cutlass_rs::streaming {

// Warps divide a tile's rows, then its columns, and then each step along K into slices.
template <class Spec>
struct Sums {
  static constexpr int kRows = Spec::kRows / Spec::kRowWarps;
  static constexpr int kColumns = Spec::kColumns / Spec::kColumnWarps;
  static constexpr int kSlices = Spec::kThreads / (32 * Spec::kRowWarps * Spec::kColumnWarps);
  static constexpr int kSliceBytes = Spec::kDepth * sizeof(typename Spec::ElementA) / kSlices;
  static constexpr int kRowAtoms = kRows / 16, kColumnAtoms = kColumns / 8;

  using Register =
      std::conditional_t<std::is_same_v<typename Spec::Accumulator, float>, float, uint32_t>;

  // What blockwise scales multiply a step's sums by.
  struct Factors {
    float rows[2 * kRowAtoms], columns[2 * kColumnAtoms];
  };

  static __device__ int slice() {
    return kSlices == 1 ? 0 : threadIdx.x / (Spec::kThreads / kSlices);
  }

  // This warp's first row and column.
  static __device__ Position corner() {
    const uint32_t warp = threadIdx.x / 32;
    return {int(warp % Spec::kRowWarps * kRows),
            int(warp / Spec::kRowWarps % Spec::kColumnWarps * kColumns)};
  }

  // A thread has every eighth row, and two of every 8 columns.
  static __device__ int row(int index) { return corner().row + threadIdx.x % 32 / 4 + 8 * index; }
  static __device__ int column(int index) {
    return corner().column + threadIdx.x % 4 * 2 + index / 2 * 8 + index % 2;
  }

  static __device__ __forceinline__ Factors factors(const Pipeline<Spec>& pipeline) {
    Factors factors = {};
    if constexpr (Spec::kBlockwise) {
      static_assert(kSliceBytes <= 128, "a slice has one scale");
      const int group = slice() * kSliceBytes / 128;
#pragma unroll
      for (int i = 0; i < 2 * kRowAtoms; ++i)
        factors.rows[i] = Scales<Spec>::of_row(pipeline.scales(), group, row(i));
#pragma unroll
      for (int i = 0; i < 2 * kColumnAtoms; ++i)
        factors.columns[i] = Scales<Spec>::of_column(pipeline.scales(), group, column(i));
    }
    return factors;
  }

  // Tensor cores keep only about 14 bits as they add FP8 products. So each step starts from zero,
  // and is then added to the totals.
  __device__ __forceinline__ void promote(const Sums& step, const Factors& factors) {
    for_each_index([&](int atom, int i, int row, int column) {
      const float factor = Spec::kBlockwise ? factors.rows[row] * factors.columns[column] : 1;
      values[atom][i] = fmaf(step.values[atom][i], factor, values[atom][i]);
    });
  }

  // Gives each sum with its position in the tile.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    for_each_index([&](int atom, int i, int row_index, int column_index) {
      visit(Position{row(row_index), column(column_index)}, values[atom][i]);
    });
  }

  Register values[kRowAtoms][4 * kColumnAtoms] = {};

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_each_index(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * kColumnAtoms; ++i) {
#pragma unroll
      for (int atom = 0; atom < kRowAtoms; ++atom)
        visit(atom, i, 2 * atom + i / 2 % 2, i / 4 * 2 + i % 2);
    }
  }
};

}  // namespace cutlass_rs::streaming
