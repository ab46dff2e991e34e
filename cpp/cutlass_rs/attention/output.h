// Divides a warp's 16 rows of accumulators by their denominators, and stores them.
#pragma once

#include "cutlass_rs/attention/softmax.h"

namespace cutlass_rs::attention {

template <class Spec>
constexpr bool kHasFp8Cache = sizeof(typename Spec::Cache) == 1;

// The output's column in a thread's accumulator for `column`, as `Softmax::for_each` counts them.
// With an FP8 cache, one instruction takes the even ones of 16 columns and the next the odd ones.
template <class Spec>
__device__ __forceinline__ int output_column(int column) {
  const int quarter = lane_index() % 4;
  if (!kHasFp8Cache<Spec>) return column + 2 * quarter;
  return column / 16 * 16 + column % 2 * 2 + column / 8 % 2 + 4 * quarter;
}

template <class Spec, class Outputs>
__device__ __forceinline__ void store_rows(const Call& call, const Tile& tile, int first_row,
                                           const Softmax& softmax, const Outputs& outputs) {
  using Element = typename Spec::Element;
  const int quarter = lane_index() % 4;
  const bool is_odd = quarter % 2;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const Row row = tile.row(call, Softmax::row_index(first_row, r));
    Denominator denominator = softmax.denominator(r);
    const float kept = denominator.add(Denominator::of_sink(call, row)).x;
    const float factor = kept * denominator.reciprocal() * call.value_scale;
    if (tile.has(row) && quarter == 0) denominator.store_log(call, tile.sequence, row);

    // Each thread stores 4 of every 16 columns, so that a row's stores fill whole sectors.
    const int own = kHasFp8Cache<Spec> ? 4 * quarter : 2 * quarter + (is_odd ? 6 : 0);
    const int columns = tile.has(row) ? call.head_size - own : 0;
    Element* to = global<Element>(address_of(call.output, call.sequences, tile.sequence, row));
#pragma unroll
    for (int column = 0; column < Spec::kHeadSize; column += 16) {
      const auto at = [&](int i) { return outputs[column / 2 + 2 * r + i] * factor; };
      uint2 run;
      if constexpr (kHasFp8Cache<Spec>) {
        run = {pack<Element>(at(0), at(4)), pack<Element>(at(1), at(5))};
      } else {
        const uint32_t left = pack<Element>(at(0), at(1)), right = pack<Element>(at(4), at(5));
        const uint32_t traded = __shfl_xor_sync(kWholeWarp, is_odd ? left : right, 1);
        run = {is_odd ? traded : left, is_odd ? right : traded};
      }
      if (column < columns) *reinterpret_cast<uint2*>(to + own + column) = run;
    }
  }
}

}  // namespace cutlass_rs::attention
