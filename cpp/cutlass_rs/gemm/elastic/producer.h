// The elastic kernel's third warpgroup: a warp loads each operand, and a warp stages each
// consumer's bias and scales.
#pragma once

#include "cutlass_rs/gemm/elastic/block.h"

namespace cutlass_rs::elastic {

// `slices_of(tile)` gives what it loads.
template <class Spec, class SlicesOf>
__device__ __forceinline__ void produce(const Block<Spec>& block, bool is_weights,
                                        SlicesOf slices_of) {
  const auto& [params, shared, place, first_step, steps] = block;
  const Tiles& tiles = params.tiles;
  uint16_t multicast = 0;
  const int peers = is_weights ? tiles.tokens.cluster : tiles.rows.cluster;
  CUTLASS_PRAGMA_NO_UNROLL
  for (int peer = 0; peers > 1 && peer < peers; ++peer) {
    multicast |= 1 << tiles.rank(is_weights ? Place{place.row, peer, place.split}
                                            : Place{peer, place.column, place.split});
  }
  // Weights that are read once should not push the tokens, or the next weights, out of L2.
  using Hint = cute::TMA::CacheHintSm90;
  const auto hint =
      is_weights && params.weights_are_read_once ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL;
  char* first_stage = shared.stages + (is_weights ? 0 : weight_bytes<Spec>(tiles));
  const int slabs = is_weights ? 1 : kDepth<Spec> / kSlabDepth<Spec>;
  // A barrier does not count the padding.
  const bool is_padded = kIsMixed<Spec> && is_weights;

  Slot slot = {0, 1};
  CUTLASS_PRAGMA_NO_UNROLL
  for (uint32_t index = Tiles::first(); index < tiles.count; index += tiles.stride) {
    const Tile tile = tiles.at(index, place);
    const auto slices = slices_of(tile);
    if (index == Tiles::first()) {
      cute::cluster_wait();
      wait_for_previous_kernel();
      if (is_weights && cute::elect_one_sync()) Barrier::arrive(&shared.started);
    }
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = first_step; step < first_step + steps; ++step, slot.advance(params.stages)) {
      uint64_t* full = &shared.full[slot.index];
      Barrier::wait(&shared.empty[slot.index], slot.phase);
      if (cute::elect_one_sync()) {
        FullBarrier::arrive_and_expect_tx(
            full, (slabs * slices.tile_bytes >> is_padded) + Microscales<Spec>::kBytes);
        char* stage = first_stage + slot.index * params.stage_bytes;
        for (int slab = 0; slab < slabs; ++slab) {
          slices.load(stage + slab * tiles.tokens.tile * kSpanBytes,
                      step * kDepth<Spec> + slab * kSlabDepth<Spec>, full, multicast,
                      uint64_t(hint));
        }
        if constexpr (kIsMicroscaled<Spec>) {
          params.scales.load(shared.stages + (slot.index + 1) * params.stage_bytes, is_weights,
                             tile.corner, step, full);
        }
      }
      if constexpr (Spec::kBlockwise) {
        if (!is_weights) params.scales.load(shared.scales[slot.index], tile.corner, step, full);
      }
    }
  }
  start_next_kernel();
}

// Operands that load alike share their code, which a short kernel spends much of its time fetching.
template <class Spec>
__device__ __forceinline__ void produce(const Block<Spec>& block, bool is_weights) {
  if (kIsNarrow<Spec> && is_weights) {
    produce(block, true, [&](const Tile& tile) { return block.weights(tile); });
  } else {
    produce(block, is_weights, [&](const Tile& tile) { return block.slices(tile, is_weights); });
  }
}

// Pulls the first weights into L2, for as long as the previous kernel runs. L2 is coherent, so
// this is safe even if that kernel writes them. The clusters that read them each take some of the
// steps.
template <class Spec>
__device__ __forceinline__ void prefetch_weights(const Block<Spec>& block) {
  const auto& [params, shared, place, first_step, steps] = block;
  const Tile tile = params.tiles.at(Tiles::first(), place);
  const auto slices = block.weights(tile);
  const int end = first_step + min(steps, params.prefetch_steps);
  CUTLASS_PRAGMA_NO_UNROLL
  for (int step = first_step + tile.reader; step < end; step += tile.readers) {
    if (__any_sync(~0u, Barrier::test_wait(&shared.started, 0, true))) break;
    if (cute::elect_one_sync()) slices.prefetch(step * kDepth<Spec>);
    if constexpr (Spec::kScaleGroup != 0) params.scales.prefetch(tile.corner, step);
  }
}

template <class Spec>
__device__ __forceinline__ void stage_vectors(const Block<Spec>& block, int index) {
  const Params<Spec>& params = block.params;
  const Fusion<Spec>& fusion = params.store.fusion;
  cute::cluster_wait();
  if (index == 1) prefetch_weights(block);
  if (!fusion.is_needed()) return;
  const int lane = threadIdx.x % 32;
  if (index == 0) fusion.prefetch(int64_t{blockIdx.x} * 32 + lane);

  const Consumer<Spec> consumer(block, index);
  uint32_t phase = 0;
  CUTLASS_PRAGMA_NO_UNROLL
  for (uint32_t tile = consumer.first_tile; tile < params.tiles.count;
       tile += consumer.tile_stride) {
    const Position corner = consumer.chunks(tile).corner;
    Barrier::wait(&block.shared.vectors_empty[index], phase ^= 1);
    // This warp has too few registers to load everything at once.
    constexpr int kPasses = 2;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int thread = lane; thread < 32 * kPasses; thread += 32) {
      fusion.template stage<32 * kPasses>(block.shared.vectors[index], thread, corner);
    }
    Barrier::arrive(&block.shared.vectors_full[index]);
  }
}

}  // namespace cutlass_rs::elastic
