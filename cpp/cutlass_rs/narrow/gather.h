// Brings the activations' columns into a weight's act-order, in which its groups are whole.
#pragma once

#include <algorithm>

#include "cutlass-rs/src/runtime/abi/weights.rs.h"
#include "cutlass_rs/common/dependent_launch.h"
#include "cutlass_rs/common/global_memory.h"

namespace cutlass_rs::narrow {

// A thread takes 8 columns, along the grid's x. The rows are along its y.
class Gather {
  static constexpr int kRun = 8, kMostRows = 65535;

 public:
  using Params = GatherArguments;
  static constexpr int kThreads = 128, kMinBlocks = 1, kSharedBytes = 0, kStages = 1;

  static size_t workspace_bytes(const GatherArguments&) { return 0; }
  static Params params(const GatherArguments& arguments) { return arguments; }

  static dim3 grid(const Params& params) {
    return dim3((params.columns - 1) / (kRun * kThreads) + 1,
                std::min<int64_t>(int64_t{params.batch} * params.rows, kMostRows));
  }

  static __device__ __forceinline__ void run(const Params& params, char*) {
    start_next_kernel();
    wait_for_previous_kernel();
    const int first = (blockIdx.x * kThreads + threadIdx.x) * kRun;
    const int64_t runs = (params.columns - 1) / kRun + 1;
    if (first >= params.columns) return;
    for (int64_t line = blockIdx.y; line < int64_t{params.batch} * params.rows; line += gridDim.y) {
      const int matrix = params.batch > 1 ? line / params.rows : 0;
      const int row = line - int64_t{matrix} * params.rows;
      const uint16_t* from =
          global<uint16_t>(params.from) + matrix * params.batch_stride + row * params.ld;
      const uint32_t* order = global<uint32_t>(params.order) + expert(params, row) * params.columns;
      alignas(uint4) uint16_t run[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] = from[order[min(first + i, params.columns - 1)]];
      global<uint4>(params.to)[line * runs + first / kRun] = reinterpret_cast<const uint4&>(run);
    }
  }

 private:
  // Whatever the offsets are, it is one of the experts.
  static __device__ int64_t expert(const Params& params, int row) {
    int expert = 0;
    for (int step = 1 << (31 - __clz(params.experts)); step > 0; step /= 2) {
      if (expert + step < params.experts && global<int>(params.offsets)[expert + step] <= row)
        expert += step;
    }
    return expert;
  }
};

}  // namespace cutlass_rs::narrow
