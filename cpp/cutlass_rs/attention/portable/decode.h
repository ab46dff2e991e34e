// Attention for a few queries of each sequence, on any GPU. Its job is to stream the cache.
//
// The lengths are on the device, so the kernel itself splits the keys into items of about equal
// size. Its persistent blocks take those in turn.
#pragma once

#include "cutlass_rs/attention/family.h"
#include "cutlass_rs/attention/partial.h"
#include "cutlass_rs/attention/portable/mainloop.h"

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
    wait_for_previous_kernel();
    const uint32_t split_steps = steps_of_a_split(call);
    const auto splits_of = [&](const Sequence& sequence) {
      const uint32_t even = divide_up(steps(call, sequence).size(), split_steps);
      return min(max(even, 1u), call.schedule.most_splits);
    };
    const auto count = [&](const Sequence& one) { return tiles(call, one) * splits_of(one); };

    Cursor cursor;
    for (uint32_t item = blockIdx.x; item < call.schedule.most_items; item += gridDim.x) {
      const auto [sequence, index] = cursor.seek(call.sequences, item, count);
      if (sequence.queries == 0) return;
      const uint32_t splits = splits_of(sequence);
      if (index == 0 && threadIdx.x == 0 && call.schedule.most_splits > 1) {
        Workspace::header(call, sequence.index) = {item, splits};
      }
      const Tile tile = tile_of(call, sequence, index, splits);
      Mainloop mainloop;
      mainloop.run(call, tile, memory);
      __syncthreads();
      WarpRows* parts = reinterpret_cast<WarpRows*>(memory);
      share(call, tile, mainloop, parts[threadIdx.x / 32]);
      __syncthreads();
      add_up(call, tile, parts, item, splits > 1);
      __syncthreads();
    }
  }

 private:
  static __device__ Range steps(const Call& call, const Sequence& sequence) {
    return sequence.seen(call.window).in_steps_of(Spec::kKeys);
  }

  // Those of every key head.
  static __device__ uint32_t tiles(const Call& call, const Sequence& sequence) {
    return Workspace::takes(call, sequence) ? Workspace::tiles(call, sequence) * call.key_heads : 0;
  }

  // Few tiles are split to fill one wave and no more. Many are split into some waves, so that the
  // last one matters little. With no waves to fill, a sequence's splits depend on it alone.
  static __device__ __forceinline__ uint32_t steps_of_a_split(const Call& call) {
    const Schedule& schedule = call.schedule;
    if (schedule.waves == 0) return schedule.least_steps;
    uint32_t all_tiles = 0;
    uint64_t all_steps = 0;
    for (int index = lane_index(); index < call.sequences.count; index += 32) {
      const Sequence sequence = Sequence::read(call.sequences, index);
      all_tiles += tiles(call, sequence);
      all_steps += uint64_t{tiles(call, sequence)} * steps(call, sequence).size();
    }
    all_tiles = __reduce_add_sync(kWholeWarp, all_tiles);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      all_steps += __shfl_xor_sync(kWholeWarp, all_steps, distance);
    }
    // Each tile's last split may be short, and still takes a block.
    const uint32_t shares = all_tiles <= schedule.wave_blocks / 2
                                ? schedule.wave_blocks - all_tiles
                                : schedule.wave_blocks * schedule.waves;
    const uint64_t even = (all_steps + shares - 1) / shares;
    return max(uint32_t(min(even, uint64_t{1} << 30)), schedule.least_steps);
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
                                                const WarpRows* parts, uint32_t item,
                                                bool is_split) {
    constexpr int kAcross = Spec::kHeadSize / Partial::kColumns;
    const int column = threadIdx.x % kAcross * Partial::kColumns;
    if (column >= call.head_size) return;
    for (int row = threadIdx.x / kAcross; row < rows_of(call, tile);
         row += Decode::kThreads / kAcross) {
      Partial total = Partial::load(parts[0][row], column);
#pragma unroll
      for (int warp = 1; warp < Spec::kWarps; ++warp) {
        total.add(Partial::load(parts[warp][row], column));
      }
      if (is_split) {
        total.save(Workspace::row(call, item, row), column);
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
