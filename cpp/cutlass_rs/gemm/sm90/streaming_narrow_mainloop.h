// The streaming kernel's mainloop for narrow weights on Hopper, for experts and for operands that
// TMA cannot move.
#pragma once

#include <cutlass/arch/barrier.h>

#include "cutlass_rs/common/with_constant.h"
#include "cutlass_rs/gemm/portable/streaming/sums.h"
#include "cutlass_rs/gemm/sm90/narrow_step.h"

namespace cutlass_rs::streaming {

class NarrowWarpgroupMainloop {
  // An expert's tokens seldom fill a tile, so there is a loop for each multiple of this.
  static constexpr int kColumnStep = 16;

 public:
  template <class Spec>
  static __device__ __forceinline__ void run(Pipeline<Spec>& pipeline, Sums<Spec>& totals) {
    static_assert(Sums<Spec>::kRowAtoms == 1 && Sums<Spec>::kColumns == Spec::kColumns &&
                  Spec::kDepth == narrow::kRecordDepth);
    const int columns = __shfl_sync(~0u, pipeline.work().columns.extent, 0);
    pipeline.template advance</*IsFirst=*/true>();
    fence(totals);
    with_constant<1, Spec::kColumns / kColumnStep>(
        (columns + kColumnStep - 1) / kColumnStep, [&](auto width) CUTLASS_LAMBDA_FUNC_INLINE {
          accumulate<decltype(width)::value * kColumnStep>(pipeline, totals);
        });
  }

 private:
  template <int Columns, class Spec>
  static __device__ __forceinline__ void accumulate(Pipeline<Spec>& pipeline, Sums<Spec>& totals) {
    using Packing = typename Spec::Packing;
    using Step = narrow::WarpgroupStep<Packing, typename Spec::ElementA, 1, Columns>;
#pragma unroll 1
    for (bool is_first = true; pipeline.has_step(); is_first = false) {
      cutlass::arch::fence_view_async_shared();
      __syncthreads();
      Step::run(pipeline.row_memory() + threadIdx.x / 32 * Packing::kBytes, pipeline.columns(),
                Staging<Spec, false>::kSlabBytes, totals.values, [] {});
      if (!is_first) pipeline.refill();
      pipeline.advance();
      cute::warpgroup_wait<0>();
      fence(totals);
    }
  }

  template <class Totals>
  static __device__ __forceinline__ void fence(Totals& totals) {
#pragma unroll
    for (int i = 0; i < 4 * Totals::kColumnAtoms; ++i)
      cute::warpgroup_fence_operand(totals.values[0][i]);
  }
};

}  // namespace cutlass_rs::streaming
