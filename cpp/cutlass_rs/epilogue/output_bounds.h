// Which of a kernel's results have a place in D.
#pragma once

#include <cutlass/layout/matrix.h>

#include "cutlass_rs/common/microscales.h"
#include "cutlass_rs/epilogue/fusion.h"

namespace cutlass_rs {

// A line is a row of a row-major D, or else a column.
template <class Spec>
struct OutputBounds {
  static constexpr bool kIsRowMajor =
      std::is_same_v<typename Spec::LayoutD, cutlass::layout::RowMajor>;

  struct Place {
    // It is negative for a channel that belongs to the previous expert.
    int along;
    int line;
  };

  OutputBounds() = default;

  // A D that is gated or has a lead is row-major to the caller, so its channels lie along a line.
  __host__ __device__ explicit OutputBounds(const Problem& from)
      : lead(from.lead / Fusion<Spec>::kParts),
        length((kIsRowMajor ? from.n : from.m) / Fusion<Spec>::kParts - from.padded_outputs - lead),
        lines(kIsRowMajor ? from.m : from.n) {}

  __device__ Place place(Position at) const {
    return {(kIsRowMajor ? at.column : at.row) - (kIsMicroscaled<Spec> ? lead : 0),
            kIsRowMajor ? at.row : at.column};
  }

  // Whether any of the `count` elements from `first` on is in D.
  __device__ bool meets(Place first, int count) const {
    const bool precedes = kIsMicroscaled<Spec> && first.along + count <= 0;
    return !precedes && first.along < length && first.line < lines;
  }

  int lead, length, lines;
};

}  // namespace cutlass_rs
