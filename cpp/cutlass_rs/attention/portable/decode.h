// Attention for a few queries of each sequence, on any GPU. Its job is to stream the cache.
//
// The lengths are on the device, so the kernel itself splits the keys into items of about equal
// size. A block has one item.
#pragma once

#include "cutlass_rs/attention/family.h"
#include "cutlass_rs/attention/partial.h"
#include "cutlass_rs/attention/portable/mainloop.h"
#include "cutlass_rs/attention/portable/snapshot.h"

namespace cutlass_rs::attention {

template <class Spec>
class Decode : public Family<Spec> {
  using Mainloop = WarpMainloop<Spec>;
  using Workspace = Splits<Spec>;
  using WarpRows = PartialRow<Spec::kHeadSize>[Spec::kRows];
  static_assert(Mainloop::kSharedBytes == Spec::kSharedBytes);
  static_assert(Spec::kWarps * sizeof(WarpRows) <= Spec::kSharedBytes);

 public:
  static __device__ __forceinline__ void run(const Call& call, char* memory) {
    start_next_kernel();
    // While the previous kernel ends, the first wave finds its items by the lengths of the moment,
    // and pulls their first keys into L2. It finds them again only if that kernel changes a length.
    Snapshot<Decode::kThreads> snapshot(call.sequences, memory);
    Item item = {};
    CacheLoader<Spec> loader(call, item.tile);
    const bool starts_early = blockIdx.x < call.schedule.early_blocks;
#pragma unroll 1
    for (bool is_early = starts_early;; is_early = false) {
      if (!is_early) wait_for_previous_kernel();
      // The page table is read along with the lengths.
      loader.start();
      if (snapshot.update() || is_early == starts_early) {
        item = find(call, snapshot.sequences());
        loader.start();
        __syncthreads();
      }
      if (!is_early) break;
      prefetch_cache<Spec>(call, item.tile, call.schedule.prefetched_keys);
    }
    const Tile& tile = item.tile;
    if (tile.sequence.queries == 0) return;
    if (item.is_first && threadIdx.x == 0 && call.schedule.most_splits > 1) {
      Workspace::header(call, tile.sequence.index) = {blockIdx.x, item.splits};
    }
    Mainloop mainloop;
    mainloop.run(call, tile, loader, memory);
    __syncthreads();
    WarpRows* parts = reinterpret_cast<WarpRows*>(memory);
    share(call, tile, mainloop, parts[threadIdx.x / 32]);
    __syncthreads();
    add_up(call, tile, parts, item.splits > 1);
  }

 private:
  struct Item {
    // It has no queries if the block has no item.
    Tile tile;
    uint32_t splits;
    bool is_first;
  };

  static __device__ __forceinline__ Item find(const Call& call, const Sequences& all) {
    const uint32_t split_steps = steps_of_a_split(call, all);
    const auto count = [&](const Sequence& one) { return items(call, one, split_steps); };
    const auto [sequence, index] = Cursor().seek(all, blockIdx.x, count);
    if (sequence.queries == 0) return {};
    const uint32_t splits = splits_of(call, sequence, split_steps);
    return {tile_of(call, sequence, index, splits), splits, index == 0};
  }

  static __device__ Range steps(const Call& call, const Sequence& sequence) {
    return sequence.seen(call.window).in_steps_of(Spec::kKeys);
  }

  // Those of every key head.
  static __device__ uint32_t tiles(const Call& call, const Sequence& sequence) {
    return Workspace::takes(call, sequence) ? Workspace::tiles(call, sequence) * call.key_heads : 0;
  }

  static __device__ uint32_t splits_of(const Call& call, const Sequence& sequence,
                                       uint32_t split_steps) {
    const uint32_t even = divide_up(steps(call, sequence).size(), split_steps);
    return min(max(even, 1u), call.schedule.most_splits);
  }

  static __device__ uint32_t items(const Call& call, const Sequence& sequence,
                                   uint32_t split_steps) {
    return tiles(call, sequence) * splits_of(call, sequence, split_steps);
  }

  // Items fill whole waves, and are short enough that the last ones leave memory idle only briefly.
  // With no waves to fill, a sequence's splits depend on it alone.
  static __device__ __forceinline__ uint32_t steps_of_a_split(const Call& call,
                                                              const Sequences& all) {
    const Schedule& schedule = call.schedule;
    if (schedule.waves == 0) return schedule.least_steps;
    uint32_t all_tiles = 0;
    uint64_t own_steps = 0;
#pragma unroll 2
    for (int index = lane_index(); index < all.count; index += 32) {
      const Sequence sequence = Sequence::read(all, index);
      all_tiles += tiles(call, sequence);
      own_steps += uint64_t{tiles(call, sequence)} * steps(call, sequence).size();
    }
    all_tiles = __reduce_add_sync(kWholeWarp, all_tiles);
    // It is rounded up, so that the items stay within the host's bound.
    const float all_steps = (__reduce_add_sync(kWholeWarp, uint32_t(own_steps >> 27)) * 0x1p27f +
                             __reduce_add_sync(kWholeWarp, uint32_t(own_steps % (1 << 27)))) *
                            (1 + 0x1p-16f);
    const float wave = schedule.wave_blocks;
    const float waves = ceilf(__fdividef(all_steps, wave * schedule.usual_steps));
    const float blocks = wave * fminf(fmaxf(waves, 1), schedule.waves);
    // Rounding up leaves each tile half a split more.
    const float shares = blocks - fminf(all_tiles, blocks) / 2;
    const uint32_t even =
        max(__float2uint_ru(fminf(__fdividef(all_steps, shares), 0x1p30f)), schedule.least_steps);
    // But tiles of one length all round alike, and a few items left over would take a wave's time.
#pragma unroll 1
    for (uint32_t eighths = 0; eighths <= 2 && all_tiles <= blocks; ++eighths) {
      const uint32_t longer = even + divide_up(even * eighths, 8);
      uint32_t own_items = 0;
#pragma unroll 1
      for (int index = lane_index(); index < all.count; index += 32) {
        own_items += items(call, Sequence::read(all, index), longer);
      }
      if (__reduce_add_sync(kWholeWarp, own_items) <= blocks) return longer;
    }
    return even;
  }

  static __device__ __forceinline__ Tile tile_of(const Call& call, const Sequence& sequence,
                                                 uint32_t index, uint32_t splits) {
    const uint32_t down = Workspace::tiles(call, sequence), split = index / down / call.key_heads;
    const int key_head = index / down % call.key_heads;
    const Range all = steps(call, sequence), keys = sequence.seen(call.window);
    const auto start = [&](uint32_t part) {
      return int(all.first + all.size() * part / splits) * Spec::kKeys;
    };
    return {sequence, int(index % down) * Spec::kRows, key_head * call.group, key_head,
            Range{max(start(split), keys.first), min(start(split + 1), keys.end)}};
  }

  static __device__ __forceinline__ void share(const Call& call, const Tile& tile,
                                               Mainloop& mainloop, WarpRows& rows) {
    const int count = rows_of(call, tile);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      rows[Softmax::row_index(0, r)].denominator = mainloop.softmax[0].denominator(r);
    }
    Softmax::for_each<Spec::kHeadSize>(mainloop.outputs[0], [&](float sum, int r, int column) {
      const int row = Softmax::row_index(0, r);
      if (row < count) rows[row].numerators[output_column<Spec>(column)] = sum;
    });
  }

  static __device__ __forceinline__ void add_up(const Call& call, const Tile& tile,
                                                const WarpRows* parts, bool is_split) {
    constexpr int kAcross = Spec::kHeadSize / Partial::kColumns;
    const int column = threadIdx.x % kAcross * Partial::kColumns;
    if (column >= call.head_size) return;
    for (int row = threadIdx.x / kAcross; row < rows_of(call, tile);
         row += Decode::kThreads / kAcross) {
      Partial total, of_warps[Spec::kWarps];
#pragma unroll
      for (int warp = 0; warp < Spec::kWarps; ++warp) {
        of_warps[warp] = Partial::load(parts[warp][row], column);
      }
      total.add(of_warps);
      if (is_split) {
        total.save(Workspace::row(call, blockIdx.x, row), column);
      } else {
        total.finish<typename Spec::Element>(call, tile.sequence, tile.row(call, row), column);
      }
    }
  }

  static __device__ int rows_of(const Call& call, const Tile& tile) {
    return min(tile.sequence.queries * call.group - tile.first_row, Spec::kRows);
  }
};

}  // namespace cutlass_rs::attention
