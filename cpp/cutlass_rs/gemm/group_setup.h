// The kernel that runs before a grouped product, and fills its tables: from problems that its
// parameters list, or from the experts' offsets. It alone relies on those, and it trusts none.
#pragma once

#include <algorithm>

#include "cutlass_rs/gemm/group_tables.h"

namespace cutlass_rs {

template <class Spec>
class GroupSetup {
  using Tables = GroupTables<Spec>;
  static constexpr int kThreadsPerRow = 8;

 public:
  static constexpr int kThreads = 256, kMinBlocks = 1, kSharedBytes = sizeof(int), kStages = 1;

  struct Params {
    Tables tables;
    Groups groups;
    // The experts' call is one problem that has all their tokens.
    Problem problems[int(Constant::ListedProblems)];
  };

  static size_t workspace_bytes(const ProductArguments&) { return 0; }

  static Params params(const ProductArguments& from) {
    Params params = {Tables(from), from.groups, {from.problem}};
    std::copy_n(reinterpret_cast<const Problem*>(from.groups.listed), from.groups.count,
                params.problems);
    return params;
  }

  static dim3 grid(const Params& params) {
    const int rows =
        kIsMicroscaled<Spec> && params.groups.count == 0 ? tokens(params.problems[0]) : 0;
    return 1 + cute::ceil_div(rows, kThreads / kThreadsPerRow);
  }

  static __device__ __forceinline__ void run(const Params& params, char* shared) {
    start_next_kernel();
    // That kernel may be writing the offsets, or be a product that still reads these tables.
    wait_for_previous_kernel();
    if (params.groups.count > 0) {
      const int index = threadIdx.x;
      if (index < params.groups.count)
        params.tables.write(params.groups.first + index, params.problems[index]);
    } else if (blockIdx.x == 0) {
      divide(params, *reinterpret_cast<int*>(shared));
    } else if constexpr (kIsMicroscaled<Spec>) {
      pad_scales(params);
    }
  }

 private:
  // An expert's rows. Whoever uses them checks these very values, in case the offsets change.
  struct Rows {
    int begin, end;

    __device__ Rows(const Groups& groups, int expert)
        : begin(offset(groups, expert)), end(offset(groups, expert + 1)) {}

    __device__ bool lie_within(const Problem& all) const {
      return 0 <= begin && begin <= end && end <= tokens(all);
    }
  };

  static __host__ __device__ int tokens(const Problem& problem) {
    return Spec::kSwapped ? problem.n : problem.m;
  }

  static __device__ int offset(const Groups& groups, int index) {
    return global<const int>(groups.offsets)[index];
  }

  // If any offset is bad, no expert gets a row.
  static __device__ void divide(const Params& params, int& first_bad) {
    const Tables& tables = params.tables;
    const Groups& groups = params.groups;
    const Problem& all = params.problems[0];
    if (threadIdx.x == 0) first_bad = INT_MAX;
    __syncthreads();
    for (int expert = threadIdx.x; expert < all.batch; expert += kThreads) {
      const Rows rows(groups, expert);
      const bool begins_well = 0 <= rows.begin && rows.begin <= tokens(all);
      if (!rows.lie_within(all)) atomicMin(&first_bad, expert + begins_well);
    }
    __syncthreads();
    const bool is_good = first_bad == INT_MAX;
    for (int expert = threadIdx.x; expert < all.batch; expert += kThreads) {
      Rows rows(groups, expert);
      if (!is_good || !rows.lie_within(all)) rows.begin = rows.end = 0;
      tables.first_rows[expert] = rows.begin;
      tables.write(expert, share(tables, all, expert, rows));
    }
    if (threadIdx.x == 0 && groups.report) {
      *global<Report>(groups.report) =
          is_good ? Report{} : Report{1, first_bad, offset(groups, first_bad), tokens(all)};
    }
  }

  // One expert's part of the call.
  static __device__ Problem share(const Tables& tables, Problem problem, int expert, Rows rows) {
    constexpr int kABits = kBits<typename Spec::ElementA>, kBBits = kBits<typename Spec::ElementB>;
    constexpr int kOutputBits = kBits<typename Spec::ElementD>;
    Matrix& inputs = Spec::kSwapped ? problem.b : problem.a;
    Matrix& weights = Spec::kSwapped ? problem.a : problem.b;
    int& channels = Spec::kSwapped ? problem.m : problem.n;
    Vectors& vectors = problem.vectors;
    // Microscales come a whole tile at a time, so the problem starts where the expert's first does.
    const int lead = kIsMicroscaled<Spec> ? int64_t{expert} * channels % kScaleTileRows : 0;
    const int64_t token = rows.begin, channel = int64_t{expert} * channels - lead;

    (Spec::kSwapped ? problem.n : problem.m) = rows.end - rows.begin;
    channels += lead;
    problem.lead = lead;
    inputs.address += token * inputs.ld * (Spec::kSwapped ? kBBits : kABits) / 8;
    weights.address += (expert * weights.batch_stride - lead * weights.ld) *
                       (Spec::kSwapped ? kABits : kBBits) / 8;
    problem.c.address += token * problem.c.ld * kOutputBits / 8;
    problem.d.address += token * problem.d.ld * kOutputBits / 8;
    problem.output_scales.first_row = token;
    vectors.token_scales.address += token * vectors.token_scales.stride_bytes;
    vectors.channel_scales.address += channel * vectors.channel_scales.stride_bytes;
    vectors.bias.address += channel * vectors.bias.stride_bytes;

    Blocks &of_tokens = problem.token_blocks, &of_channels = problem.channel_blocks;
    if constexpr (kIsMicroscaled<Spec>) {
      of_tokens = padded_scales(tables, of_tokens, expert, rows);
      of_channels.address += channel / kScaleTileRows * of_channels.row_stride;
    } else if constexpr (Spec::kScaleGroup == 128) {
      constexpr int kChannelsPerScale = Spec::kGated ? kGateRun : 128;
      of_tokens.address += token * of_tokens.row_stride * sizeof(float);
      const int64_t row = int64_t{expert} * problem.expert_scale_rows;
      of_channels.address += row / kChannelsPerScale * of_channels.row_stride * sizeof(float);
    }
    return problem;
  }

  // Each expert before this one has added at most one row of tiles.
  static __device__ Blocks padded_scales(const Tables& tables, Blocks scales, int expert,
                                         Rows rows) {
    const int64_t tile_row = rows.begin / kScaleTileRows + expert;
    scales.address = tables.padded_scales + tile_row * scales.row_stride;
    return scales;
  }

  // TMA loads microscales a whole tile at a time, so each expert's have to start one.
  static __device__ void pad_scales(const Params& params) {
    const Tables& tables = params.tables;
    const Groups& groups = params.groups;
    const Problem& all = params.problems[0];
    const int token = (blockIdx.x - 1) * (kThreads / kThreadsPerRow) + threadIdx.x / kThreadsPerRow;
    int expert = 0;
    for (int step = 1 << (31 - __clz(all.batch)); step > 0; step /= 2) {
      if (expert + step < all.batch && offset(groups, expert + step) <= token) expert += step;
    }
    const Rows rows(groups, expert);
    if (!rows.lie_within(all) || token < rows.begin || token >= rows.end) return;

    const Blocks& scales = all.token_blocks;
    const uint64_t from = microscale_address(scales, token, 0);
    const uint64_t to =
        microscale_address(padded_scales(tables, scales, expert, rows), token - rows.begin, 0);
    for (int tile = threadIdx.x % kThreadsPerRow * kScaleTileBytes; tile < scales.row_stride;
         tile += kThreadsPerRow * kScaleTileBytes) {
      *global<uint32_t>(to + tile) = *global<const uint32_t>(from + tile);
    }
  }
};

}  // namespace cutlass_rs
