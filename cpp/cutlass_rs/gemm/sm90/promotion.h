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

// Sets `totals` to the product of `steps` stages, from `slot` on. A piece of a stage is one 64-row
// atom over one 128-byte line. With two `Buffers`, the tensor cores work on one piece while the
// last is promoted.
//
// `acquire(slot)` waits for a stage, `factors_of(stage, line, atom)` reads a piece's scales, and
// `release(slot)` frees the stage.
template <int Buffers, class Mma, class A, class B, class Totals, class Slot, class Acquire,
          class FactorsOf, class Release>
__device__ __forceinline__ void multiply_and_promote(Mma mma, const A& a, const B& b,
                                                     Totals& totals, Slot slot, int steps,
                                                     Acquire acquire, FactorsOf factors_of,
                                                     Release release) {
  using namespace cute;
  constexpr int kInstructions = 4, kAtoms = decltype(size<1>(totals))::value;
  constexpr int kPieces = decltype(size<2>(a))::value / kInstructions * kAtoms;
  // ptxas lets no wgmma stay in flight from one turn of a loop to the next, so a turn is long.
  constexpr int kStagesInTurn = Buffers == 2 ? ceil_div(8, kPieces) : 1;
  static_assert(decltype(size<2>(totals))::value == 1, "one instruction must span the tile's N");

  decltype(make_fragment_like(totals(_, 0, 0))) parts[Buffers];
  decltype(factors_of(0, 0, 0)) factors[Buffers];
  const auto issue = [&](int stage, int piece, int buffer) {
    const int line = piece / kAtoms, atom = piece % kAtoms;
    // Before the arrival: one warp frees the stage for all four, once their wgmma has finished.
    factors[buffer] = factors_of(stage, line, atom);
    warpgroup_fence_operand(parts[buffer]);
    warpgroup_arrive();
    CUTLASS_PRAGMA_UNROLL
    for (int k = line * kInstructions; k < (line + 1) * kInstructions; ++k) {
      mma.accumulate_ = k % kInstructions ? GMMA::ScaleOut::One : GMMA::ScaleOut::Zero;
      gemm(mma, a(_, atom, k, stage), b(_, 0, k, stage), parts[buffer]);
    }
    warpgroup_commit_batch();
  };
  const auto promote = [&](int piece, int buffer) {
    warpgroup_fence_operand(parts[buffer]);
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < size(parts[0]); ++i) {
      float& total = totals(i, piece % kAtoms, 0);
      total = fmaf(parts[buffer](i), factors[buffer](i), total);
    }
  };
  const auto take_turn = [&](auto stages) {
    constexpr int kAll = decltype(stages)::value * kPieces;
    Slot ahead = slot;
    CUTLASS_PRAGMA_UNROLL
    for (int done = 1 - Buffers; done < kAll; ++done) {
      if (const int next = done + Buffers - 1; next < kAll) {
        if (next % kPieces == 0) acquire(ahead);
        issue(ahead.index(), next % kPieces, next % Buffers);
        if (next % kPieces == kPieces - 1) ++ahead;
      }
      if (done < 0) continue;
      done + 1 < kAll ? warpgroup_wait<Buffers - 1>() : warpgroup_wait<0>();
      if (done % kPieces == kPieces - 1) release(slot), ++slot;
      promote(done % kPieces, done % Buffers);
    }
  };

  clear(totals);
  CUTLASS_PRAGMA_NO_UNROLL
  for (; steps >= kStagesInTurn; steps -= kStagesInTurn) take_turn(Int<kStagesInTurn>{});
  CUTLASS_PRAGMA_NO_UNROLL
  for (; kStagesInTurn > 1 && steps > 0; --steps) take_turn(_1{});
}

}  // namespace cutlass_rs
