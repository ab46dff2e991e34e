// The pieces in which a consumer of the elastic kernel finishes its sums.
#pragma once

#include "cutlass_rs/gemm/elastic/operand.h"

namespace cutlass_rs::elastic {

// The epilogue takes the accumulators a chunk at a time: one atom's rows by this many tokens.
constexpr int kChunkTokens = 32;
constexpr int kChunkRegisters = kAtomRows * kChunkTokens / kWarpgroup;

// The chunks of one consumer's part of a tile that this block finishes.
struct Chunks {
  Position corner;
  int matrix, atoms, tokens;
  // The current one, and how many are passed over to reach the next.
  int atom, index, stride;

  __device__ int per_atom() const { return (tokens + kChunkTokens - 1) / kChunkTokens; }
  __device__ bool is_valid() const { return atom < atoms; }
  __device__ Position within() const { return {atom * kAtomRows, index * kChunkTokens}; }

  __device__ void skip(int count) {
    CUTLASS_PRAGMA_NO_UNROLL
    for (index += count; index * kChunkTokens >= tokens; index -= per_atom()) ++atom;
  }

  __device__ void advance() { skip(stride); }
};

template <class Spec>
using Chunk = cutlass::Array<typename Spec::Accumulator, kChunkRegisters>;

// `kHalfChunks` is the room that a mainloop has for its sums and scales. A promoting loop's
// partial sum takes those of one more atom, and the tokens' blockwise scales those of half of one.
template <class Spec, int Atoms>
constexpr int kMostTokens = cute::min(
    Spec::kWidestTile,
    Spec::kHalfChunks / (2 * (Atoms + Spec::kPromotes) + Spec::kBlockwise) * kChunkTokens);

}  // namespace cutlass_rs::elastic
