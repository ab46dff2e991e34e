// The streaming kernel for many problems in a launch. A fixed number of blocks loop over their
// tiles, which they find in the tables that the setup kernel has filled.
#pragma once

#include "cutlass_rs/gemm/group_tables.h"
#include "cutlass_rs/gemm/portable/streaming/block.h"

namespace cutlass_rs::streaming {

template <class Spec>
class Grouped {
  using Tile = Block<Spec>;
  using Shared = typename Tile::Shared;

 public:
  struct Params {
    GroupTables<Spec> tables;
    int problems, blocks;
  };

  static constexpr int kThreads = Spec::kThreads, kMinBlocks = Spec::kMinBlocks;
  static constexpr int kStages = Spec::kStages, kSharedBytes = sizeof(Shared);

  static size_t workspace_bytes(const ProductArguments& arguments) {
    ProductArguments least_aligned = arguments;
    least_aligned.workspace = 1;
    return GroupTables<Spec>(least_aligned).end;
  }

  static Params params(const ProductArguments& arguments) {
    return {GroupTables<Spec>(arguments), arguments.problem.batch, arguments.max_active_clusters};
  }

  static dim3 grid(const Params& params) { return params.blocks; }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const GroupTables<Spec>& tables = params.tables;
    wait_for_previous_kernel();

#pragma unroll 1
    for (Cursor at = {0, blockIdx.x}; at.seek(params); at.tile += gridDim.x) {
      const Work work = assign(tables, at);
      const Ending<Spec>& ending = tables.endings[at.problem];
      const auto scales =
          Spec::kScaleGroup ? Scales<Spec>(tables.problems[at.problem]) : Scales<Spec>{};
      Pipeline<Spec> pipeline(work, scales, shared.stages);
      pipeline.start();
      if (ending.fusion.is_needed())
        ending.fusion.template stage<kThreads>(shared.staged, threadIdx.x, work.corner());

      Sums<Spec> sums;
      Spec::Mainloop::run(pipeline, sums);
      Tile(work, sums, shared).store({ending.fusion, ending.store}, 0);
      // The next tile's stages overwrite the sums.
      __syncthreads();
    }
    start_next_kernel();
  }

 private:
  static __device__ uint32_t column_tiles(const GroupShape& shape) {
    return (cute::get<1>(shape) + Spec::kColumns - 1) / Spec::kColumns;
  }

  // A tile, counted from a problem's first.
  struct Cursor {
    int problem;
    uint64_t tile;

    // Moves on to the problem that has the tile, if any does. Each lane looks at one problem.
    __device__ bool seek(const Params& params) {
      const int lane = threadIdx.x % 32;
      for (; problem < params.problems; problem += 32) {
        uint64_t own = 0;
        if (problem + lane < params.problems) {
          const GroupShape shape = params.tables.shapes[problem + lane];
          own =
              uint64_t((cute::get<0>(shape) + Spec::kRows - 1) / Spec::kRows) * column_tiles(shape);
        }
        uint64_t end = own;
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
          const uint64_t before = __shfl_up_sync(~0u, end, distance);
          if (lane >= distance) end += before;
        }
        const int passed = __popc(__ballot_sync(~0u, end <= tile));
        if (passed < 32) {
          problem += passed;
          tile -= __shfl_sync(~0u, end - own, passed);
          return true;
        }
        tile -= __shfl_sync(~0u, end, 31);
      }
      return false;
    }
  };

  // Neighbouring blocks take the same rows, which are usually the weights.
  static __device__ Work assign(const GroupTables<Spec>& tables, Cursor at) {
    const GroupShape shape = tables.shapes[at.problem];
    const int m = cute::get<0>(shape), n = cute::get<1>(shape), k = cute::get<2>(shape);
    const uint32_t tile = at.tile, across = column_tiles(shape);
    const int row = tile / across * Spec::kRows, column = tile % across * Spec::kColumns;
    const auto window = [&](const auto& operand, int extent, int first, int each) {
      const int own = min(each, extent - first);
      return Window{operand.addresses[at.problem],
                    operand.lds[at.problem] / kPerElement<Spec>,
                    extent,
                    first,
                    own,
                    0,
                    k / kPerElement<Spec>};
    };
    // Otherwise K is zero, and A and B are a few zeros.
    const bool has_operands = tables.loaded_shapes[at.problem] == shape;
    return {window(tables.a, m, row, Spec::kRows), window(tables.b, n, column, Spec::kColumns), 0,
            has_operands ? Tile::steps(k) : 0};
  }
};

}  // namespace cutlass_rs::streaming
