// The online softmax, in base 2, on accumulators as `mma.sync` and `wgmma` both lay them out: of
// each 8 columns of a warp's 16 rows, a thread has a pair in one row and a pair in another.
#pragma once

#include <cutlass/numeric_conversion.h>

#include "cutlass_rs/attention/tile.h"

namespace cutlass_rs::attention {

constexpr float kLog2E = 1.44269504f;

__device__ __forceinline__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

template <class Element>
__device__ __forceinline__ uint32_t pack(float first, float second) {
  const auto pair = cutlass::NumericArrayConverter<Element, float, 2>{}({first, second});
  return reinterpret_cast<const uint32_t&>(pair);
}

// A row's denominator, which is `sum · 2^top`. `top` is near its largest score.
struct alignas(8) Denominator {
  float top = -INFINITY, sum = 0;

  // What is subtracted from the scores. A row that has seen no key has nothing to subtract.
  __device__ float offset() const { return top == -INFINITY ? 0 : top; }

  // Adds `other`, and returns the factors for the numerators of the two.
  __device__ float2 add(Denominator other) {
    const float own = top;
    top = fmaxf(own, other.top);
    const float2 factors{power_of_two(own - offset()), power_of_two(other.top - offset())};
    sum = sum * factors.x + other.sum * factors.y;
    return factors;
  }

  // A sink is a key with no value.
  static __device__ Denominator of_sink(const Call& call, Row row) {
    return call.sinks ? Denominator{global<float>(call.sinks)[row.head] * kLog2E, 1}
                      : Denominator{};
  }

  __device__ float reciprocal() const { return sum == 0 ? 0 : __fdividef(1, sum); }

  __device__ void store_log(const Call& call, const Sequence& sequence, Row row) const {
    if (!call.log_sum_exp) return;
    const int line = sequence.query_batch(call.sequences) * query_heads(call) + row.head;
    const int at = line * call.sequences.query_tokens + sequence.first_query + row.query;
    global<float>(call.log_sum_exp)[at] = (top + log2f(sum)) * (1 / kLog2E);
  }
};

class Softmax {
  // A row keeps its `top` until a score passes it by this much, so that most steps rescale nothing.
  static constexpr float kSlack = 4;
  // Above this, rounding `top` to an f32 moves it by more than an exponent can spare.
  static constexpr float kHugeScore = 1 << 22;

 public:
  // For the 16 rows of `tile` from `first_row` on.
  __device__ __forceinline__ void start(const Call& call, const Tile& tile, int first_row) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      positions_[r] = tile.sequence.position(tile.row(call, row_index(first_row, r)).query);
      rows_[r] = {};
    }
  }

  static __device__ int row_index(int first_row, int r) {
    return first_row + 8 * r + lane_index() / 4;
  }

  // Turns the products with `Keys` keys from `first_key` on into weights. It returns what the two
  // rows' earlier outputs must be multiplied by.
  template <int Keys, class Products>
  __device__ __forceinline__ float2 weigh(const Call& call, Products& scores, int first_key,
                                          int keys) {
    const float factor = transform<Keys>(call, scores);
    const bool is_edge = first_key < positions_[1] - call.window.before ||
                         first_key + Keys > min(positions_[0] + call.window.after + 1, keys);
    if (__any_sync(kWholeWarp, is_edge)) mask<Keys>(call, scores, first_key, keys);

    float rescales[2], factors[2] = {factor, factor};
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float top = largest<Keys>(scores, r) * factor, old = rows_[r].top;
      if (top > old + kSlack) rows_[r].top = top;
      rescales[r] = rows_[r].top == old ? 1 : power_of_two(old - rows_[r].top);
    }
    const auto is_huge = [&](int r) { return fabsf(rows_[r].offset()) > kHugeScore; };
    if (__any_sync(kWholeWarp, is_huge(0) || is_huge(1))) {
      // Rounds the scores as `top` was rounded, where the multiply-add below would not.
      for_each<Keys>(scores, [&](float& score, int r, int) {
        score = __fmul_rn(score, is_huge(r) ? factor : 1);
      });
#pragma unroll
      for (int r = 0; r < 2; ++r) factors[r] = is_huge(r) ? 1 : factor;
    }
    const float offsets[] = {rows_[0].offset(), rows_[1].offset()};
    for_each<Keys>(scores, [&](float& score, int r, int column) {
      score = power_of_two(fmaf(score, factors[r], -offsets[r]));
      rows_[r].sum = column == 0 ? fmaf(rows_[r].sum, rescales[r], score) : rows_[r].sum + score;
    });
    return {rescales[0], rescales[1]};
  }

  template <int Columns, class Outputs>
  static __device__ __forceinline__ void rescale(Outputs& outputs, float2 factors) {
    if (__all_sync(kWholeWarp, factors.x == 1 && factors.y == 1)) return;
    for_each<Columns>(outputs,
                      [&](float& output, int r, int) { output *= r ? factors.y : factors.x; });
  }

  // That of the whole row, of which each of four threads has added up its own columns.
  __device__ Denominator denominator(int r) const {
    float sum = rows_[r].sum;
    sum += __shfl_xor_sync(kWholeWarp, sum, 1);
    return {rows_[r].top, sum + __shfl_xor_sync(kWholeWarp, sum, 2)};
  }

  // `visit` gets each accumulator, which of the thread's rows has it, and its column counted from
  // the thread's first.
  template <int Columns, class Accumulators, class Visit>
  static __device__ __forceinline__ void for_each(Accumulators& all, Visit visit) {
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) visit(all[i], i / 2 % 2, i / 4 * 8 + i % 2);
  }

 private:
  // Returns a positive factor that is left to apply. Most calls leave it all to the exponent's
  // multiply-add.
  template <int Keys, class Products>
  static __device__ __forceinline__ float transform(const Call& call, Products& scores) {
    const float factor = call.scores.factor, cap = call.scores.cap;
    if (cap == 0 && factor > 0) return factor;
    if (cap == 0) {
      for_each<Keys>(scores, [&](float& score, int, int) { score *= factor; });
      return 1;
    }
    // The hardware's tanh has only 11 bits.
    const float twice = 2 * kLog2E * factor;
    for_each<Keys>(scores, [&](float& score, int, int) {
      score = 1 - __fdividef(2, 1 + power_of_two(score * twice));
    });
    return cap;
  }

  template <int Keys, class Products>
  __device__ __forceinline__ void mask(const Call& call, Products& scores, int first_key,
                                       int keys) const {
    const int own = first_key + lane_index() % 4 * 2;
    Range seen[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      seen[r] = {max(positions_[r] - call.window.before, 0) - own,
                 min(positions_[r] + call.window.after + 1, keys) - own};
    }
    for_each<Keys>(scores, [&](float& score, int r, int column) {
      if (column < seen[r].first || column >= seen[r].end) score = -INFINITY;
    });
  }

  template <int Keys, class Products>
  static __device__ __forceinline__ float largest(const Products& scores, int r) {
    // Two chains, since each step waits for the one before.
    float even = scores[2 * r], odd = scores[2 * r + 1];
#pragma unroll
    for (int i = 4 + 2 * r; i < Keys / 2; i += 4) {
      even = fmaxf(even, scores[i]);
      odd = fmaxf(odd, scores[i + 1]);
    }
    float top = fmaxf(even, odd);
    top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 1));
    return fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 2));
  }

  int positions_[2];
  Denominator rows_[2];
};

}  // namespace cutlass_rs::attention
