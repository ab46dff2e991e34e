// A kernel that needs no TMA: for any GPU, and for operands of any alignment.
//
// With few tokens its job is to stream the weights. A tile's size is then a limit: rows are dealt
// out evenly so that every SM has some, and a block loads only the rows and tokens that it has. If
// the rows are too few, blocks along the grid's y each take a range of K. They add up through
// scratch memory, or with `kSplitsInCluster` through one another's shared memory.
#pragma once

#include <cutlass/fast_math.h>

#include <algorithm>

#include "cutlass_rs/gemm/portable/streaming/block.h"
#include "cutlass_rs/gemm/portable/streaming/exchange.h"

namespace cutlass_rs::streaming {

template <class Spec>
class Dense {
  using Tile = Block<Spec>;
  using Epilogue = typename Tile::Epilogue;
  using Shared = typename Tile::Shared;

  static constexpr int kRuns = Spec::kColumns * Epilogue::kRunsPerLine;
  using Partials = Exchange<typename Spec::Accumulator, kRuns * Epilogue::kParts>;

  static constexpr int kReceivedRuns = sizeof(Shared::stages) / sizeof(typename Epilogue::Sums);

  // Blocks that run together take a band of this many tiles of columns, and share them in L2.
  static constexpr int kBand = 8;

 public:
  struct Params {
    Matrix a, b;
    int m, n, k, block_rows, block_columns;
    // The first `longer_splits` take one more step than the others.
    int least_steps, longer_splits, prefetch_steps;
    int last_band;
    cutlass::FastDivmod by_band, by_last_width;
    // The runs that each split finishes, and the quads that it receives from each at a time.
    int share;
    cutlass::FastDivmod by_quads;
    dim3 grid;
    Scratch scratch;
    Epilogue epilogue;
    Scales<Spec> scales;
  };

  static constexpr int kThreads = Spec::kThreads, kMinBlocks = Spec::kMinBlocks;
  static constexpr int kStages = Spec::kStages, kSharedBytes = sizeof(Shared);

  static size_t workspace_bytes(const ProductArguments&) { return 0; }

  static Params params(const ProductArguments& arguments) {
    const Problem& from = arguments.problem;
    const int rows = arguments.block_rows, columns = arguments.block_columns;
    const int row_tiles = (from.m - 1) / rows + 1, column_tiles = (from.n - 1) / columns + 1;
    const int steps = Tile::steps(from.k), last_band = (column_tiles - 1) / kBand;
    constexpr int kTogether = Epilogue::kRunsTogether;
    const int runs = std::min(columns, from.n) * Epilogue::kRunsPerLine;
    const int share = ((runs / kTogether - 1) / arguments.splits + 1) * kTogether;
    const int received = kReceivedRuns / kTogether / arguments.splits * kTogether;
    const auto in_elements = [](const Matrix& of) {
      return Matrix{of.address, of.ld / kPerElement<Spec>, of.batch_stride / kPerElement<Spec>};
    };
    return {in_elements(from.a),
            in_elements(from.b),
            from.m,
            from.n,
            from.k / kPerElement<Spec>,
            rows,
            columns,
            steps / arguments.splits,
            steps % arguments.splits,
            arguments.prefetch_steps,
            last_band,
            row_tiles * std::min(kBand, column_tiles),
            column_tiles - last_band * kBand,
            share,
            std::min(share, received) * Epilogue::kParts,
            dim3(row_tiles * column_tiles, arguments.splits, from.batch),
            arguments.scratch,
            Epilogue(from),
            Scales<Spec>(from)};
  }

  static dim3 grid(const Params& params) { return params.grid; }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Work work = assign(params);
    const bool is_split = !Spec::kSplitsInCluster && gridDim.y > 1;
    Pipeline<Spec> pipeline(work, params.scales, shared.stages);
    // L2 is coherent, so this is safe even if the previous kernel writes the weights.
    if (params.prefetch_steps > 0) pipeline.prefetch_weights(params.prefetch_steps);
    wait_for_previous_kernel();
    // Such a kernel is so short that the next one needs all of it to prefetch.
    if constexpr (Spec::kSplitsInCluster) start_next_kernel();

    // The first loads hide the other trips to memory.
    pipeline.start();
    if (is_split && threadIdx.x == 0) ScratchLock(params.scratch).enter();
    if (is_split || params.epilogue.fusion.is_needed())
      params.epilogue.fusion.template stage<kThreads>(shared.staged, threadIdx.x, work.corner());

    Sums<Spec> sums;
    Spec::Mainloop::run(pipeline, sums);
    if constexpr (!Spec::kSplitsInCluster) start_next_kernel();

    const Tile tile(work, sums, shared);
    if (is_split) {
      exchange(params, work, tile, shared);
    } else {
      tile.store(params.epilogue, blockIdx.z);
    }
  }

 private:
  static __device__ Work assign(const Params& params) {
    int band, within, row_tile, column_tile;
    params.by_band(band, within, blockIdx.x);
    if (band == params.last_band) {
      params.by_last_width(row_tile, column_tile, within);
    } else {
      row_tile = within / kBand, column_tile = within % kBand;
    }
    const int split = blockIdx.y;
    const int first_step = split * params.least_steps + min(split, params.longer_splits);
    const auto window = [&](const Matrix& of, int tile, int each, int extent) {
      const int64_t matrix = blockIdx.z * of.batch_stride * sizeof(typename Spec::ElementA);
      const int first = tile * each, first_k = first_step * Spec::kDepth;
      const int own = min(each, extent - first);
      return Window{of.address + matrix, of.ld, extent, first, own, first_k, params.k - first_k};
    };
    return {window(params.a, row_tile, params.block_rows, params.m),
            window(params.b, band * kBand + column_tile, params.block_columns, params.n),
            first_step, params.least_steps + (split < params.longer_splits)};
  }

  // Each split sends all its sums, and finishes an equal share of the tile.
  static __device__ __forceinline__ void exchange(const Params& params, const Work& work,
                                                  const Tile& tile, Shared& shared) {
    constexpr int kParts = Epilogue::kParts;
    const Partials partials(params.scratch);
    tile.for_each_run([&](int run, const typename Epilogue::Sums& totals) {
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        partials.send(run * kParts + part, totals.data() + part * Epilogue::kRun);
    });

    // The parts of some runs at a time take the stages' place.
    auto* received = reinterpret_cast<typename Partials::Quad*>(shared.stages);
    const int splits = gridDim.y, all = work.columns.extent * Epilogue::kRunsPerLine;
    const int begin = blockIdx.y * params.share, end = min(begin + params.share, all);
    const int runs = params.by_quads.divisor / kParts;
#pragma unroll 1
    for (int first = begin; first < end; first += runs) {
      const auto is_own = [&](int run) { return run < end && tile.has(run); };
      __syncthreads();
      partials.template receive<kThreads>(received, splits * runs * kParts, [&](int index) {
        int split, quad;
        params.by_quads(split, quad, index);
        return typename Partials::Part{split,
                                       is_own(first + quad / kParts) ? first * kParts + quad : -1};
      });
      __syncthreads();
#pragma unroll 1
      for (int run = threadIdx.x; run < runs; run += kThreads) {
        if (!is_own(first + run)) continue;
        // In one order, so that results repeat.
        typename Epilogue::Sums totals = {};
#pragma unroll 4
        for (int split = 0; split < splits; ++split) {
#pragma unroll
          for (int i = 0; i < totals.size(); ++i)
            totals[i] += received[(split * runs + run) * kParts + i / 4][i % 4];
        }
        params.epilogue.store(shared.staged, totals, first + run, work.corner(), blockIdx.z);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) ScratchLock(params.scratch).leave();
  }
};

}  // namespace cutlass_rs::streaming
