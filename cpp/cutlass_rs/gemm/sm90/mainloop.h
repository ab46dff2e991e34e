// FP8 mainloops for CUTLASS's sm90 kernels. They keep its loads, and replace its multiplication.
//
// CUTLASS's own hold a second copy of all the accumulators, and with block scales take only tiles
// that are whole blocks. These take any width, so a tile can be chosen to fill the waves.
#pragma once

#include <cutlass/gemm/dispatch_policy.hpp>

#include "cutlass_rs/gemm/block_scales.h"
#include "cutlass_rs/gemm/sm90/promotion.h"

namespace cutlass_rs {

// `Stock` is the mainloop with fast accumulation.
template <class Spec, class Stock>
struct PromotingMainloop : Stock {
  using typename Stock::MainloopPipeline;
  using typename Stock::PipelineState;

  template <class Totals>
  __device__ __forceinline__ void mma(MainloopPipeline pipeline, PipelineState slot, Totals& totals,
                                      int steps, int thread, typename Stock::TensorStorage& shared,
                                      const typename Stock::Params&) {
    multiply(pipeline, slot, totals, steps, thread, shared,
             [](int, int, int) { return Unscaled{}; });
  }

  __device__ void mma_tail(MainloopPipeline, PipelineState, int) {}

 protected:
  template <class Totals, class FactorsOf>
  static __device__ __forceinline__ void multiply(MainloopPipeline& pipeline, PipelineState slot,
                                                  Totals& totals, int steps, int thread,
                                                  typename Stock::TensorStorage& shared,
                                                  FactorsOf factors_of) {
    using namespace cute;
    typename Stock::TiledMma mma;
    auto group = mma.get_slice(__shfl_sync(~0u, thread / 128, 0) * 128);
    Tensor a = group.partition_fragment_A(
        make_tensor(make_smem_ptr(shared.smem_A.data()), typename Stock::SmemLayoutA{}));
    Tensor b = group.partition_fragment_B(
        make_tensor(make_smem_ptr(shared.smem_B.data()), typename Stock::SmemLayoutB{}));

    multiply_and_promote<Spec::kPromotionBuffers>(
        mma, a, b, totals, slot, steps, [&](PipelineState at) { pipeline.consumer_wait(at); },
        factors_of, [&](PipelineState at) { pipeline.consumer_release(at); });
  }
};

// Has the kernel run `load_auxiliary` on a spare warp.
template <class Policy>
struct WithScaleWarp : Policy {};

template <class Spec, class Stock>
struct BlockwiseMainloop : PromotingMainloop<Spec, Stock> {
  using typename Stock::MainloopPipeline;
  using typename Stock::PipelineState;
  using DispatchPolicy = WithScaleWarp<typename Stock::DispatchPolicy>;

  static constexpr int kRows = cute::size<0>(typename Spec::Tile{});
  static constexpr int kColumns = cute::size<1>(typename Spec::Tile{});
  using Scales = BlockScales<Spec, kRows, kColumns, cute::size<2>(typename Spec::Tile{}) / 128,
                             cute::gcd(Spec::kSwapped ? kRows : kColumns, 128)>;
  static constexpr int NumProducerThreadEvents = 1 + Scales::kArrivals;

  struct TensorStorage : Stock::TensorStorage {
    typename Scales::Stage scales[Spec::kStages];
  };

  struct Arguments : Stock::Arguments {
    Scales scales;
  };

  struct Params : Stock::Params {
    Scales scales;
  };

  template <class Shape>
  static Params to_underlying_arguments(const Shape& shape, const Arguments& from, void*) {
    return {Stock::to_underlying_arguments(shape, from, nullptr), from.scales};
  }

  template <class Inputs, class Tile, class Step>
  __device__ __forceinline__ void load_auxiliary(const Params& params, MainloopPipeline pipeline,
                                                 PipelineState slot, const Inputs&,
                                                 const Tile& tile, Step step, int steps, int,
                                                 uint32_t, TensorStorage& shared) {
    if (slot.count() == 0) {
      CUTLASS_PRAGMA_NO_UNROLL
      for (int ahead = 0; ahead < Spec::kStages; ++ahead) {
        params.scales.prefetch(corner(tile), *step + ahead);
      }
      // The cooperative kernel does not wait on this warp's behalf.
      wait_for_previous_kernel();
    }
    load_scales(params.scales, pipeline, slot, tile, step, steps, shared);
  }

  template <class Totals>
  __device__ __forceinline__ void mma(MainloopPipeline pipeline, PipelineState slot, Totals& totals,
                                      int steps, int thread, TensorStorage& shared, const Params&) {
    constexpr int kThreads = cute::size(typename Stock::TiledMma{});
    this->multiply(
        pipeline, slot, totals, steps, thread, shared, [&](int stage, int line, int atom) {
          return Scales::template read<kThreads>(shared.scales[stage], line, atom, thread);
        });
  }

 protected:
  template <class Tile>
  static __device__ Position corner(const Tile& tile) {
    return {cute::get<0>(tile) * kRows, cute::get<1>(tile) * kColumns};
  }

  template <class Tile, class Step>
  static __device__ __forceinline__ void load_scales(const Scales& scales,
                                                     MainloopPipeline pipeline, PipelineState slot,
                                                     const Tile& tile, Step step, int steps,
                                                     TensorStorage& shared) {
    CUTLASS_PRAGMA_NO_UNROLL
    for (; steps > 0; --steps, ++step, ++slot) {
      pipeline.producer_acquire(slot);
      scales.load(shared.scales[slot.index()], corner(tile), *step,
                  pipeline.producer_get_barrier(slot));
    }
  }
};

}  // namespace cutlass_rs

template <class Policy>
struct cutlass::gemm::kernel::detail::HasAuxiliaryLoad<cutlass_rs::WithScaleWarp<Policy>>
    : cute::true_type {};
