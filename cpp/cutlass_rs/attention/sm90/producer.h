// The warp that finds a block's tiles and loads them by TMA, from the last keys to the first.
#pragma once

#include "cutlass_rs/attention/sm90/pipeline.h"

namespace cutlass_rs::attention::sm90 {

template <class Spec>
class Producer {
  using Element = typename Spec::Element;
  static constexpr int kSlabs = Spec::kHeadSize / kSlabColumns;
  static_assert(kSlabs * Spec::kKeys / 16 <= 32, "a lane loads one slab of one page");

 public:
  __device__ Producer(const Params& params, Shared<Spec>& shared)
      : params_(params), call_(params.call), shared_(shared) {}

  __device__ __forceinline__ void run() {
    Cursor cursor;
    for (uint32_t round = 0;; ++round) {
      const Tile tile = PrefillTiles::find(call_, cursor, item(round));
      if (round > 0) prefetch_queries(tile);
      const Range steps = tile.keys.in_steps_of(Spec::kKeys);
      int step = steps.end - 1, current = page(tile, step), next = page(tile, step - 1);
      // The consumers free a stage of keys before they free the queries.
      if (steps.size() > 0) load<false>(tile, step, current, turn_);
      load_queries(tile, round);
      if (tile.sequence.queries == 0) return;
      for (; step >= steps.first; --step, ++turn_) {
        const int later = page(tile, step - 2);
        if (step > steps.first) load<false>(tile, step - 1, next, turn_ + 1);
        load<true>(tile, step, current, turn_);
        current = next, next = later;
      }
    }
  }

 private:
  // With no counter, the blocks take tiles forwards and backwards in turn. That evens out tiles
  // that get shorter and shorter.
  __device__ uint32_t item(uint32_t round) const {
    if (round == 0 || !call_.tile_counter) {
      return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    }
    const uint32_t taken =
        lane_index() == 0 ? atomicAdd(global<uint32_t>(call_.tile_counter), 1) : 0;
    return gridDim.x + __shfl_sync(kWholeWarp, taken, 0);
  }

  __device__ int own_row() const { return lane_index() / kSlabs * params_.box_keys; }

  __device__ int page(const Tile& tile, int step) const {
    if (own_row() >= Spec::kKeys) return -1;
    return tile.page(call_, step * Spec::kKeys + own_row(), params_.box_keys);
  }

  // Pulls them into L2. Shared memory has no room until the previous tile's final scores.
  __device__ __forceinline__ void prefetch_queries(const Tile& tile) const {
    const Sequence& sequence = tile.sequence;
    if (sequence.queries > 0 && lane_index() < kSlabs) {
      cute::SM90_TMA_LOAD_4D::PREFETCH::copy(
          &params_.queries, lane_index() * kSlabColumns, tile.first_head,
          sequence.first_query + tile.row(call_, 0).query, sequence.query_batch(call_.sequences));
    }
    __syncwarp();
  }

  __device__ __forceinline__ void load_queries(const Tile& tile, uint32_t round) {
    Barriers<1>& barriers = shared_.query_barriers;
    barriers.await_empty(round);
    if (cute::elect_one_sync()) {
      const Sequence& sequence = tile.sequence;
      shared_.tiles[round % 2] = tile;
      const int rows = sequence.queries ? call_.schedule.tile_rows.value : 0;
      barriers.expect(round, rows * Spec::kHeadSize * sizeof(Element));
      const int token = sequence.first_query + tile.row(call_, 0).query;
#pragma unroll
      for (int column = 0; column < Spec::kHeadSize && sequence.queries; column += kSlabColumns) {
        cute::SM90_TMA_LOAD_4D::copy(&params_.queries, barriers.full(round),
                                     uint64_t(cute::TMA::CacheHintSm90::EVICT_FIRST),
                                     shared_.queries + column * Spec::kRows, column,
                                     tile.first_head, token, sequence.query_batch(call_.sequences));
      }
    }
    __syncwarp();
  }

  // TMA reads nothing for a page that is outside the cache, and writes zeros.
  template <bool IsValues>
  __device__ __forceinline__ void load(const Tile& tile, int step, int page, uint32_t turn) {
    auto& barriers = IsValues ? shared_.value_barriers : shared_.key_barriers;
    auto& stage = (IsValues ? shared_.values : shared_.keys)[turn % Spec::kStages];
    const int key = step * Spec::kKeys + own_row(), column = lane_index() % kSlabs * kSlabColumns;
    const int token = tile.sequence.token(call_.sequences, key);
    if (!is_page(call_.sequences, page)) page = -1;
    barriers.await_empty(turn);
    if (lane_index() == 0) barriers.expect(turn, sizeof(stage));
    __syncwarp();
    if (own_row() < Spec::kKeys) {
      cute::SM90_TMA_LOAD_4D::copy(IsValues ? &params_.values : &params_.keys, barriers.full(turn),
                                   uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                   stage + column * Spec::kKeys + own_row() * kSlabColumns, column,
                                   tile.key_head, token, page);
    }
    __syncwarp();
  }

  const Params& params_;
  const Call& call_;
  Shared<Spec>& shared_;
  // The steps that have been loaded, over all tiles.
  uint32_t turn_ = 0;
};

}  // namespace cutlass_rs::attention::sm90
