// The collectives of a dense sm90 kernel.
#pragma once

#include <cutlass/functional.h>

// CUTLASS writes beta·C + alpha·sum, and the compiler may fuse either product into the addition.
// Every other epilogue fuses beta's, and kernels must agree bit for bit.
template <>
struct cutlass::multiply_add<float, float, float> {
  CUTLASS_HOST_DEVICE float operator()(float a, float b, float c) const { return fmaf(a, b, c); }
};

#include "cutlass_rs/gemm/dense.h"
#include "cutlass_rs/gemm/sm90/epilogue.h"
#include "cutlass_rs/gemm/sm90/mainloop.h"

namespace cutlass_rs {

template <class Spec>
class Sm90Collectives {
  using Tile = typename Spec::Tile;
  using StoredTile =
      decltype(cute::replace<1>(Tile{}, cute::Int<cute::size<1>(Tile{}) / Fusion<Spec>::kParts>{}));
  using Number = typename Fusion<Spec>::Number;
  static constexpr int kStoreAlignment =
      Spec::kDirectStore ? 1 : kTmaAlignment<typename Spec::ElementD>;

  using StockEpilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, StoredTile, typename Spec::Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, Number, Number,   //
      typename Spec::ElementC, typename Spec::LayoutD, kStoreAlignment,  //
      typename Spec::ElementD, typename Spec::LayoutD, kStoreAlignment,  //
      typename Spec::EpilogueSchedule>::CollectiveOp;

  using Stock = StockMainloop<Spec, cutlass::arch::Sm90>;

 public:
  using Epilogue = Sm90Epilogue<Spec, StockEpilogue, StoredTile>;
  using Mainloop = cute::conditional_t<
      Spec::kBlockwise, BlockwiseMainloop<Spec, Stock>,
      cute::conditional_t<Spec::kPromotionBuffers != 0, PromotingMainloop<Spec, Stock>, Stock>>;

  static void translate(const Problem& from, typename Mainloop::Arguments& mainloop,
                        typename Epilogue::Arguments& epilogue) {
    if constexpr (Spec::kBlockwise) mainloop.scales = typename Mainloop::Scales(from);
    epilogue.fusion = Fusion<Spec>(from);
    epilogue.thread.alpha = epilogue.fusion.is_needed() ? 1 : epilogue.fusion.alpha();
    epilogue.thread.beta = from.beta;
    translate_outputs(from, epilogue);
  }

  // Pulls what the kernel will want into L2, while the previous kernel may still be running, and
  // readies the epilogue.
  template <class Gemm, class Params>
  static __device__ __forceinline__ void prefetch(const Params& params) {
    // The last warp of the producer's group has little or nothing else to do.
    if (threadIdx.x / 32 != 3) return;
    if constexpr (Spec::kPrefetches) {
      if (threadIdx.x % 32 == 0) prefetch_weights<Gemm>(params);
    }
    if (__builtin_expect(params.epilogue.fusion.is_needed(), Fusion<Spec>::kIsAlwaysNeeded)) {
      if constexpr (Spec::kIsPersistent) {
        extern __shared__ __align__(1024) char shared[];
        auto& storage = *reinterpret_cast<typename Gemm::SharedStorage*>(shared);
        if (threadIdx.x % 32 == 0) Epilogue::initialize(storage.tensors.epilogue);
      }
      const int64_t block = blockIdx.x + int64_t{blockIdx.y} * gridDim.x;
      params.epilogue.fusion.prefetch(block * 32 + threadIdx.x % 32);
    }
    __syncwarp();
  }

 private:
  // The start of the first tile's B.
  template <class Gemm, class Params>
  static __device__ void prefetch_weights(const Params& params) {
    using namespace cute;
    const auto tile = typename Gemm::TileScheduler(params.scheduler).get_current_work();
    if (!tile.is_valid()) return;
    const auto& load = params.mainloop.tma_load_b;
    Tensor tiles = get<1>(Mainloop{}.load_init(params.problem_shape, params.mainloop));
    Tensor steps =
        load.get_slice(block_id_in_cluster().x).partition_S(tiles(_, _, tile.N_idx, _, tile.L_idx));
    for (int step = 0; step < min(params.prefetch_steps, int(size<3>(steps))); ++step) {
      cute::prefetch(load, steps(_, _, _, step));
    }
  }
};

template <class Spec>
using DenseSm90 = Dense<Spec, Sm90Collectives<Spec>>;

}  // namespace cutlass_rs
