// Stores wgmma's results without TMA. A thread holds only pairs of them, so each warp first trades
// them through shared memory for runs of 8 along D's lines.
#pragma once

#include "cutlass_rs/epilogue/direct_store.h"

namespace cutlass_rs {

// For sm90, nvcc 13.0 crashes on `global`'s hint if it is about FP8 at an address from a table.
template <>
__device__ __forceinline__ cutlass::float_e4m3_t* global(uint64_t address) {
  return reinterpret_cast<cutlass::float_e4m3_t*>(address);
}

template <>
__device__ __forceinline__ cutlass::float_e5m2_t* global(uint64_t address) {
  return reinterpret_cast<cutlass::float_e5m2_t*>(address);
}

// Each of a thread's pairs belongs to a square of 8×8 results, and a warp trades four at a time.
template <class Spec, int Columns>
class Sm90RunStore {
  static constexpr bool kIsRowMajor = DirectStore<Spec>::kIsRowMajor;
  // The squares that a warp has of one 64-row atom. Gating halves them along the channels.
  static constexpr int kDown = Spec::kGated && Spec::kSwapped ? 1 : 2;
  static constexpr int kAcross = Columns / 4 / Fusion<Spec>::kParts / kDown;

 public:
  // A warp's: each half of each lane's run. The padding keeps the halves in different banks.
  struct Scratch {
    float4 halves[2][33];
  };

  // `corner` is the tile's, in D. `thread` is one of those that share the tile.
  template <int Count>
  static __device__ __forceinline__ void store(const DirectStore<Spec>& d,
                                               const cutlass::Array<float, Count>& results,
                                               Position corner, int thread, Scratch& scratch) {
    constexpr int kSquares = Count / 2;
    const int lane = thread % 32, line = lane / 2 % 8;
    // The inverse of `reader`.
    const int own = kIsRowMajor ? lane % 2 * 2 + lane / 16 : lane / 16 * 2 + lane % 2;
    CUTLASS_PRAGMA_UNROLL
    for (int first = 0; first < kSquares; first += 4) {
      __syncwarp();
      CUTLASS_PRAGMA_UNROLL
      for (int square = first; square < min(first + 4, kSquares); ++square) {
        write(scratch, square % 4, lane, {results[2 * square], results[2 * square + 1]});
      }
      __syncwarp();
      const float4 run[] = {scratch.halves[0][lane], scratch.halves[1][lane]};

      const unsigned square = first + own;
      if (kSquares % 4 != 0 && square >= kSquares) continue;
      const int warp = square / (kDown * kAcross) * Spec::kConsumers * 4 + thread / 32;
      const int row = corner.row + 8 * (warp * kDown + square % kDown);
      const int column = corner.column + 8 * (square / kDown % kAcross);
      const Position at = kIsRowMajor ? Position{row + line, column} : Position{row, column + line};
      d.template store<8>(&run[0].x, at, /*matrix=*/0);
    }
  }

 private:
  static __device__ __forceinline__ void write(Scratch& scratch, int square, int lane,
                                               float2 pair) {
    const int row = lane / 4, column = lane % 4 * 2;
    const auto at = [&](int line, int along) {
      return &scratch.halves[along / 4][reader(square, line)].x + along % 4;
    };
    if constexpr (kIsRowMajor) {
      *reinterpret_cast<float2*>(at(row, column)) = pair;
    } else {
      *at(column, row) = pair.x;
      *at(column + 1, row) = pair.y;
    }
  }

  // The lane that gets a line of one of the four squares. Neighbours get runs that are adjacent in
  // D, and so write whole sectors.
  static __device__ int reader(int square, int line) {
    return 2 * line + (kIsRowMajor ? square % 2 * 16 + square / 2 : square / 2 * 16 + square % 2);
  }
};

}  // namespace cutlass_rs
