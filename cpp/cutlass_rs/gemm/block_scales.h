// Blockwise FP8 before sm100: the scales of each stage, which a warp gathers into shared memory.
#pragma once

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/memory_sm80.h>

#include "cutlass_rs/epilogue/fusion.h"

namespace cutlass_rs {

// A stage is `Lines` groups of 128 along K. Within a tile, `Span` channels share a scale, or a pair
// of them if the weights are gated.
template <class Spec, int Rows, int Columns, int Lines, int Span>
class BlockScales {
  static constexpr int kParts = Fusion<Spec>::kParts;
  static constexpr int kTokens = Spec::kSwapped ? Columns : Rows;
  static constexpr int kSlots = (Spec::kSwapped ? Rows : Columns) / Span * kParts;
  static constexpr int kChannelsPerScale = Spec::kGated ? kGateRun : 128;

 public:
  // Each lane arrives at a stage's full barrier once its copies have landed.
  static constexpr int kArrivals = 32;

  struct alignas(16) Stage {
    float tokens[Lines][kTokens], channels[Lines][kSlots];
  };

  // What one thread's accumulators of one atom are multiplied by.
  struct Factors {
    float rows[2], columns[Spec::kSwapped ? Columns / 4 : kSlots];

    // wgmma gives a thread two columns of two rows, in each group of 8 columns.
    __device__ float operator()(int i) const {
      return rows[i / 2 % 2] * columns[Spec::kSwapped ? i / 4 * 2 + i % 2 : slot(i / 4 * 8)];
    }
  };

  BlockScales() = default;

  __host__ __device__ explicit BlockScales(const Problem& from)
      : tokens_(from.token_blocks),
        channels_(from.channel_blocks),
        last_token_((Spec::kSwapped ? from.n : from.m) - 1),
        last_channel_((Spec::kSwapped ? from.m : from.n) - 1),
        last_group_(from.k > 0 ? (from.k - 1) / 128 : 0) {}

  // A whole warp calls this, `copy` and `load`.
  __device__ void prefetch(Position corner, int step) const {
    for_each_channel_scale(corner, step, [](int, int, uint64_t at) { prefetch_into_l2(at); });
  }

  __device__ void copy(Stage& stage, Position corner, int step) const {
    const auto copy = [](float& to, uint64_t from) {
      cutlass::arch::cp_async<sizeof(float)>(&to, global<const float>(from));
    };
    for_each_channel_scale(corner, step, [&](int line, int index, uint64_t at) {
      copy(stage.channels[line][index], at);
    });
    const int first = Spec::kSwapped ? corner.column : corner.row;
    for_each_lanes_share<kTokens>([&](int line, int index) {
      copy(stage.tokens[line][index],
           address(tokens_, min(first + index, last_token_), step * Lines + line));
    });
  }

  __device__ void load(Stage& stage, Position corner, int step, uint64_t* full) const {
    copy(stage, corner, step);
    cutlass::arch::cpasync_barrier_arrive_noinc(full);
  }

  static __device__ float of_row(const Stage& stage, int line, int row) {
    return Spec::kSwapped ? stage.channels[line][slot(row)] : stage.tokens[line][row];
  }

  static __device__ float of_column(const Stage& stage, int line, int column) {
    return Spec::kSwapped ? stage.tokens[line][column] : stage.channels[line][slot(column)];
  }

  // `thread` is one of the `Threads` that share the tile.
  template <int Threads>
  static __device__ Factors read(const Stage& stage, int line, int atom, int thread) {
    const int row = atom * Threads / 2 + thread / 32 * 16 + thread % 32 / 4;
    Factors factors;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < 2; ++i) factors.rows[i] = of_row(stage, line, row + 8 * i);
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < sizeof(factors.columns) / sizeof(float); ++i) {
      factors.columns[i] = Spec::kSwapped ? stage.tokens[line][i / 2 * 8 + (thread & 3) * 2 + i % 2]
                                          : stage.channels[line][i];
    }
    return factors;
  }

 private:
  static __device__ constexpr int slot(int channel) {
    return channel / Span * kParts + channel / kGateRun % kParts;
  }

  // Beyond K the values are zeros, so any scale will do.
  __device__ uint64_t address(const Blocks& scales, int row, int group) const {
    // An operand has under 2³¹ scales.
    const int index = row * scales.row_stride + min(group, last_group_) * scales.group_stride;
    return scales.address + sizeof(float) * index;
  }

  template <int Count, class Visit>
  static __device__ void for_each_lanes_share(Visit visit) {
    CUTLASS_PRAGMA_UNROLL
    for (int first = 0; first < Lines * Count; first += 32) {
      const uint32_t index = first + threadIdx.x % 32;
      if (index < Lines * Count) visit(index / Count, index % Count);
    }
  }

  template <class Visit>
  __device__ void for_each_channel_scale(Position corner, int step, Visit visit) const {
    const int first = Spec::kSwapped ? corner.row : corner.column;
    for_each_lanes_share<kSlots>([&](int line, int index) {
      const int channel = first + index / kParts * Span + index % kParts * kGateRun;
      const int row = min(channel, last_channel_) / kChannelsPerScale;
      visit(line, index, address(channels_, row, step * Lines + line));
    });
  }

  Blocks tokens_, channels_;
  int last_token_, last_channel_, last_group_;
};

}  // namespace cutlass_rs
