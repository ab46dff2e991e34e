// Accurate FP8 accumulation on Hopper.
//
// wgmma keeps only about 14 bits as it adds FP8 products. So each 128 elements of K are summed from
// zero, and then promoted: added to f32 totals by ordinary instructions, times any block scales.
#pragma once

#include <cute/tensor.hpp>

namespace cutlass_rs {

// The factors of a product that has no block scales.
struct Unscaled {
  __device__ float operator()(int) const { return 1; }
};

// Adds one stage's product to `totals`. A piece of it is one 64-row atom over one 128-byte line.
// With two `Buffers`, the tensor cores work on one piece while the last is promoted.
//
// `factors_of(line, atom)` reads a piece's scales, and `release()` frees the stage.
template <int Buffers, class Mma, class A, class B, class Totals, class FactorsOf, class Release>
__device__ __forceinline__ void multiply_and_promote(Mma mma, const A& a, const B& b,
                                                     Totals& totals, FactorsOf factors_of,
                                                     Release release) {
  using namespace cute;
  constexpr int kInstructions = 4, kAtoms = decltype(size<1>(totals))::value;
  constexpr int kPieces = decltype(size<2>(a))::value / kInstructions * kAtoms;
  static_assert(decltype(size<2>(totals))::value == 1, "one instruction must span the tile's N");

  decltype(make_fragment_like(totals(_, 0, 0))) parts[Buffers];
  decltype(factors_of(0, 0)) factors[Buffers];
  const auto issue = [&](int piece) {
    const int line = piece / kAtoms, atom = piece % kAtoms;
    auto& part = parts[piece % Buffers];
    // Before the arrival: one warp frees the stage for all four, once their wgmma has finished.
    factors[piece % Buffers] = factors_of(line, atom);
    warpgroup_fence_operand(part);
    warpgroup_arrive();
    CUTLASS_PRAGMA_UNROLL
    for (int k = line * kInstructions; k < (line + 1) * kInstructions; ++k) {
      mma.accumulate_ = k % kInstructions ? GMMA::ScaleOut::One : GMMA::ScaleOut::Zero;
      gemm(mma, a(_, atom, k), b(_, 0, k), part);
    }
    warpgroup_commit_batch();
  };

  if constexpr (Buffers == 2) issue(0);
  CUTLASS_PRAGMA_UNROLL
  for (int piece = 0; piece < kPieces; ++piece) {
    const int next = piece + Buffers - 1;
    if (next < kPieces) issue(next);
    if (piece + 1 < kPieces) {
      warpgroup_wait<Buffers - 1>();
    } else {
      warpgroup_wait<0>();
      release();
    }
    auto& part = parts[piece % Buffers];
    warpgroup_fence_operand(part);
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < size(part); ++i) {
      float& total = totals(i, piece % kAtoms, 0);
      total = fmaf(part(i), factors[piece % Buffers](i), total);
    }
  }
}

}  // namespace cutlass_rs
