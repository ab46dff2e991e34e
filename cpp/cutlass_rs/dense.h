// D = alpha·A·B + beta·C through CUTLASS's collective builders, for sm90 and sm100 alike.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "cutlass_rs/kernel.h"

namespace cutlass_rs {

// An sm100 epilogue subtile. With 64 rows a block, a 2-SM kernel's warps come in two columns that
// each own half of N, so the subtile takes a piece from each half.
template <int Rows, int Columns, int TileN, int WarpsN>
using Sm100EpilogueTile =
    cute::Tile<cute::Layout<cute::Int<Rows>>,
               decltype(coalesce(
                   cute::Layout<cute::Shape<cute::Int<Columns / WarpsN>, cute::Int<WarpsN>>,
                                cute::Stride<cute::_1, cute::Int<TileN / WarpsN>>>{}))>;

// Spec is generated from a KernelSpec, and holds every choice.
template <class Spec>
class Dense {
  using ElementA = typename Spec::ElementA;
  using ElementB = typename Spec::ElementB;
  using ElementC = typename Spec::ElementC;
  using ElementD = typename Spec::ElementD;

  template <class Element>
  static constexpr int kTmaAlignment = 128 / cute::sizeof_bits_v<Element>;
  static constexpr int kStoreAlignment = Spec::kDirectStore ? 1 : kTmaAlignment<ElementD>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      typename Spec::Arch, cutlass::arch::OpClassTensorOp, typename Spec::Tile,
      typename Spec::Cluster, typename Spec::EpilogueTile, float, float,  //
      ElementC, typename Spec::LayoutD, kStoreAlignment,                  //
      ElementD, typename Spec::LayoutD, kStoreAlignment,                  //
      typename Spec::EpilogueSchedule>::CollectiveOp;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      typename Spec::Arch, cutlass::arch::OpClassTensorOp,        //
      ElementA, typename Spec::LayoutA, kTmaAlignment<ElementA>,  //
      ElementB, typename Spec::LayoutB, kTmaAlignment<ElementB>,  //
      float, typename Spec::Tile, typename Spec::Cluster,
      cutlass::gemm::collective::StageCount<Spec::kStages>,
      typename Spec::MainloopSchedule>::CollectiveOp;

  using Gemm = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop,
                                                    Epilogue, typename Spec::Scheduler>;

 public:
  struct Params : Gemm::Params {
    int prefetch_steps;
  };
  static constexpr int kThreads = Gemm::MaxThreadsPerBlock;
  static constexpr int kMinBlocks = Gemm::MinBlocksPerMultiprocessor;
  static constexpr int kSharedBytes = Gemm::SharedStorageSize;
  static constexpr int kStages = Mainloop::DispatchPolicy::Stages;

  // CUTLASS checks this on sm100 only.
  static_assert(kSharedBytes <= cutlass::arch::sm100_smem_capacity_bytes, "too much shared memory");

  static __device__ __forceinline__ void run(const Params& params, char* shared) {
    if constexpr (Spec::kPrefetches) {
      // The last warp of the producer's group has no other work.
      if (threadIdx.x == 96) prefetch_weights(params);
      __syncwarp();
    }
    Gemm{}(params, shared);
  }

  static size_t workspace_bytes(const Arguments& arguments) {
    return Gemm::get_workspace_size(translate(arguments));
  }

  // Rust has done can_implement's job. That sees neither pointers nor strides, and refuses odd
  // extents that TMA handles.
  static Params params(const Arguments& arguments) {
    const auto translated = translate(arguments);
    void* workspace = reinterpret_cast<void*>(arguments.workspace);
    Gemm::initialize_workspace(translated, workspace);
    Params params = {Gemm::to_underlying_arguments(translated, workspace),
                     arguments.prefetch_steps};
    if (arguments.k == 0) {
      // The mainloop cannot run zero steps, so it runs one over operands that are a single zero.
      // TMA fills the rest of each tile with zeros.
      params.mainloop = Mainloop::to_underlying_arguments(cute::make_shape(1, 1, 1, 1),
                                                          translated.mainloop, nullptr);
    }
    return params;
  }

  static dim3 grid(const Params& params) { return Gemm::get_grid_shape(params); }

 private:
  // Pulls the start of the first tile's B into L2, while the previous kernel may still be running.
  static __device__ void prefetch_weights(const Params& params) {
    using namespace cute;
    const auto tile = typename Gemm::TileScheduler(params.scheduler).get_current_work();
    if (!tile.is_valid()) return;
    const auto& load = params.mainloop.tma_load_b;
    Tensor tiles = get<1>(Mainloop{}.load_init(params.problem_shape, params.mainloop));
    Tensor steps =
        load.get_slice(block_id_in_cluster().x).partition_S(tiles(_, _, tile.N_idx, _, tile.L_idx));
    for (int step = 0; step < min(params.prefetch_steps, int(size<3>(steps))); ++step) {
      prefetch(load, steps(_, _, _, step));
    }
  }

  template <class Stride>
  static Stride stride_of(const Matrix& matrix) {
    Stride stride;
    constexpr int kLeadingMode = cutlass::detail::is_major<0, Stride>() ? 1 : 0;
    cute::get<kLeadingMode>(stride) = matrix.ld;
    cute::get<2>(stride) = matrix.batch_stride;
    return stride;
  }

  static typename Gemm::Arguments translate(const Arguments& from) {
    typename Gemm::Arguments to;
    to.mode = cutlass::gemm::GemmUniversalMode::kGemm;
    to.problem_shape = {from.m, from.n, cute::max(from.k, 1), from.batch};
    to.hw_info.sm_count = from.sm_count;
    to.hw_info.max_active_clusters = from.max_active_clusters;

    to.mainloop.ptr_A = reinterpret_cast<const ElementA*>(from.a.address);
    to.mainloop.dA = stride_of<typename Gemm::StrideA>(from.a);
    to.mainloop.ptr_B = reinterpret_cast<const ElementB*>(from.b.address);
    to.mainloop.dB = stride_of<typename Gemm::StrideB>(from.b);

    to.epilogue.thread.alpha = from.alpha;
    to.epilogue.thread.beta = from.beta;
    to.epilogue.ptr_C = reinterpret_cast<const ElementC*>(from.c.address);
    to.epilogue.dC = stride_of<typename Gemm::StrideC>(from.c);
    to.epilogue.ptr_D = reinterpret_cast<ElementD*>(from.d.address);
    to.epilogue.dD = stride_of<typename Gemm::StrideD>(from.d);

    namespace detail = cutlass::gemm::kernel::detail;
    to.scheduler.max_swizzle_size = from.swizzle;
    to.scheduler.raster_order = from.raster_along_m ? detail::RasterOrderOptions::AlongM
                                                    : detail::RasterOrderOptions::AlongN;
    if constexpr (cute::is_same_v<typename Spec::Scheduler, cutlass::gemm::StreamKScheduler>) {
      to.scheduler.splits = from.splits;
      to.scheduler.decomposition_mode = decomposition_mode(from.decomposition);
    }
    return to;
  }

  static auto decomposition_mode(Decomposition decomposition) {
    using Mode = cutlass::gemm::kernel::detail::DecompositionMode;
    switch (decomposition) {
      case Decomposition::Heuristic:
        return Mode::Heuristic;
      case Decomposition::StreamK:
        return Mode::StreamK;
      case Decomposition::SplitK:
        return Mode::SplitK;
      default:
        return Mode::DataParallel;
    }
  }
};

}  // namespace cutlass_rs
