// The streaming kernel's mainloop on Hopper, which takes operands to wgmma that TMA cannot load.
#pragma once

#include <cute/arch/mma_sm90.hpp>
#include <cutlass/arch/barrier.h>

#include <utility>

#include "cutlass_rs/gemm/portable/streaming/sums.h"

namespace cutlass_rs::streaming {

template <class Spec>
class WarpgroupSteps {
  using Totals = Sums<Spec>;
  using Major = cute::SM90::GMMA::Major;
  using Rows = Staging<Spec, true>;
  using Columns = Staging<Spec, false>;
  using Instruction =
      decltype(cute::SM90::GMMA::ss_op_selector<
               typename Spec::ElementA, typename Spec::ElementB, typename Spec::Accumulator,
               cute::Shape<cute::_64, cute::Int<Totals::kColumns>, cute::_32>,
               Rows::kIsKMajor ? Major::K : Major::MN,
               Columns::kIsKMajor ? Major::K : Major::MN>());

  static constexpr int kRegisters = 4 * Totals::kColumnAtoms;
  static_assert(Totals::kRowAtoms == 1 && Totals::kSlices == 1);
  static_assert(Rows::kSpan == 128 && Columns::kSpan == 128);

 public:
  // Threads load and shift later steps while the tensor cores multiply this one.
  static __device__ __forceinline__ void run(Pipeline<Spec>& pipeline, Totals& totals) {
    const int row = __shfl_sync(~0u, Totals::corner().row / 64 * 64, 0);
    const int column = __shfl_sync(~0u, Totals::corner().column, 0);
    Totals step;
    Totals& sums = Spec::kPromotes ? step : totals;
    pipeline.template advance</*IsFirst=*/true>();

#pragma unroll 1
    for (bool is_first = true; pipeline.has_step(); is_first = false) {
      cutlass::arch::fence_view_async_shared();
      __syncthreads();
      fence(sums);
      cute::warpgroup_arrive();
#pragma unroll
      for (int byte = 0; byte < Totals::kSliceBytes; byte += kInstructionBytes) {
        issue(descriptor<Rows>(pipeline.rows(), row, byte),
              descriptor<Columns>(pipeline.columns(), column, byte), sums,
              /*adds=*/!Spec::kPromotes || byte > 0, std::make_index_sequence<kRegisters>{});
      }
      cute::warpgroup_commit_batch();
      if (!is_first) pipeline.refill();
      const auto factors = Totals::factors(pipeline);
      pipeline.advance();
      cute::warpgroup_wait<0>();
      fence(sums);
      if constexpr (Spec::kPromotes) totals.promote(step, factors);
    }
  }

 private:
  static __device__ __forceinline__ void fence(Totals& sums) {
#pragma unroll
    for (int i = 0; i < kRegisters; ++i) cute::warpgroup_fence_operand(sums.values[0][i]);
  }

  template <size_t... Indices>
  static __device__ __forceinline__ void issue(uint64_t rows, uint64_t columns, Totals& sums,
                                               bool adds, std::index_sequence<Indices...>) {
    using cute::SM90::GMMA::ScaleOut;
    Instruction::fma(rows, columns, sums.values[0][Indices]...,
                     adds ? ScaleOut::One : ScaleOut::Zero);
  }

  // Every field counts 16 bytes.
  template <class Tile>
  static __device__ __forceinline__ uint64_t descriptor(uint32_t tile, int index, int byte) {
    constexpr uint64_t kSwizzle128 = 1, kEightLines = 8 * 128 / 16, kSlab = Tile::kSlabBytes / 16;
    const uint32_t start = tile + Tile::offset_at(index, 0) + Tile::offset_at(0, byte);
    return kSwizzle128 << 62 | kEightLines << 32 | kSlab << 16 | start % (1 << 18) / 16;
  }
};

struct WarpgroupMainloop {
  template <class Spec>
  static __device__ __forceinline__ void run(Pipeline<Spec>& pipeline, Sums<Spec>& totals) {
    WarpgroupSteps<Spec>::run(pipeline, totals);
  }
};

}  // namespace cutlass_rs::streaming
