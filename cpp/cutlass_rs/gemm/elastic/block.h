// What the warps of one block of the elastic kernel share.
#pragma once

#include "cutlass_rs/gemm/block_scales.h"
#include "cutlass_rs/gemm/elastic/epilogue.h"
#include "cutlass_rs/gemm/elastic/microscales.h"
#include "cutlass_rs/gemm/elastic/records.h"

namespace cutlass_rs::elastic {

using FullBarrier = cutlass::arch::ClusterTransactionBarrier;
using Barrier = cutlass::arch::ClusterBarrier;

constexpr int kConsumers = 2;

// The elements of K in a slab of the tokens, and in one step.
template <class Spec>
constexpr int kSlabDepth = kSpanElements<Token<Spec>>;
template <class Spec>
constexpr int kDepth = kIsNarrow<Spec> ? narrow::kRecordDepth : kSlabDepth<Spec>;

// The part of a stage that comes before the tokens, whose swizzle needs them aligned.
template <class Spec>
__host__ __device__ int weight_bytes(const Tiles& tiles) {
  if constexpr (kIsNarrow<Spec>) {
    return (tiles.rows.tile / narrow::kRecordRows * Spec::Packing::kBytes + 1023) & -1024;
  } else {
    return tiles.rows.tile * kSpanBytes;
  }
}

template <class Spec>
using Scales = BlockScales<Spec, kConsumers * Spec::kMostAtoms * kAtomRows, kMostTokens<Spec, 1>, 1,
                           kAtomRows>;

template <class Spec>
struct Shared {
  // If no block has a second tile, the stages may go on over the rings.
  char stages[Spec::kPipelineBytes];
  typename Epilogue<Spec>::Ring rings[kConsumers];
  typename Epilogue<Spec>::Vectors vectors[kConsumers];
  cute::array<typename Scales<Spec>::Stage, Spec::kBlockwise ? Spec::kMostStages : 0> scales;
  uint64_t full[Spec::kMostStages], empty[Spec::kMostStages], vectors_full[kConsumers],
      vectors_empty[kConsumers], started;
  typename Epilogue<Spec>::Barriers store[kConsumers];
  typename Spec::Mainloop::Shared mainloop;
};

// A block waits for each line of this that it has not yet read, so what it needs first is together.
template <class Spec>
struct Params {
  Tiles tiles;
  Slicing slicings[2];
  int stages, stage_bytes, steps, prefetch_steps;
  bool is_pingpong, weights_are_read_once, stages_cover_rings;
  typename Epilogue<Spec>::Params store;
  std::conditional_t<kIsMicroscaled<Spec>, Microscales<Spec>, Scales<Spec>> scales;
  Matrix records;
  Descriptors operands[2];
  CUtensorMap c, d;
};

// What every warp of a block knows.
template <class Spec>
struct Block {
  const Params<Spec>& params;
  Shared<Spec>& shared;
  Place place;
  int first_step, steps;

  __device__ Block(const Params<Spec>& params, Shared<Spec>& shared)
      : params(params), shared(shared), place(params.tiles.place()) {
    first_step = params.tiles.first_step(place.split, params.steps);
    steps = params.tiles.first_step(place.split + 1, params.steps) - first_step;
  }

  __device__ Slices slices(const Tile& tile, bool is_weights) const {
    const int operand = is_weights ? 0 : 1,
              first = is_weights ? tile.corner.row : tile.corner.column;
    return {params.operands[operand],
            params.slicings[operand],
            first,
            tile.matrix,
            is_weights ? place.column : place.row,
            is_weights && kTransposesWeights<Spec>};
  }

  __device__ auto weights(const Tile& tile) const {
    if constexpr (kIsNarrow<Spec>) {
      return RecordSlices<typename Spec::Packing>(params.records, params.tiles.rows,
                                                  tile.corner.row, place.column,
                                                  params.tiles.tokens.cluster);
    } else {
      return slices(tile, /*is_weights=*/true);
    }
  }
};

// One consumer's share of a block's tiles, and of each tile's atoms.
template <class Spec>
struct Consumer : Block<Spec> {
  int index, first_atom, atoms;
  uint32_t first_tile, tile_stride;

  __device__ Consumer(const Block<Spec>& block, int index) : Block<Spec>(block), index(index) {
    const Params<Spec>& params = block.params;
    const int all = params.tiles.rows.tile / kAtomRows, half = (all + 1) / 2;
    first_atom = params.is_pingpong ? 0 : index * half;
    atoms = params.is_pingpong ? all : min(half, all - first_atom);
    first_tile = Tiles::first() + (params.is_pingpong ? index * params.tiles.stride : 0);
    tile_stride = params.tiles.stride * (params.is_pingpong ? kConsumers : 1);
  }

  __device__ Chunks chunks(uint32_t index) const {
    const Tiles& tiles = this->params.tiles;
    const Tile tile = tiles.at(index, this->place);
    const Position corner = {tile.corner.row + first_atom * kAtomRows, tile.corner.column};
    const int left = (tiles.rows.extent - corner.row + kAtomRows - 1) / kAtomRows;
    const int tokens = min(tiles.tokens.tile, tiles.tokens.extent - corner.column);
    return {corner, tile.matrix, tile.is_repeat ? 0 : min(atoms, left), tokens, 0, 0, 1};
  }
};

// A position in the ring of stages.
struct Slot {
  int index = 0;
  uint32_t phase = 0;

  __device__ void advance(int stages) {
    if (++index == stages) index = 0, phase ^= 1;
  }

  __device__ void skip(uint32_t steps, uint32_t stages) {
    phase ^= (index + steps) / stages & 1;
    index = (index + steps) % stages;
  }
};

// The blocks that load for this one, itself included.
inline __device__ int peers(const Tiles& tiles) {
  return tiles.rows.cluster + tiles.tokens.cluster - 1;
}

}  // namespace cutlass_rs::elastic
