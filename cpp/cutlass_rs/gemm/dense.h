// A kernel of CUTLASS's GemmUniversal, for any architecture.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/gemm/inputs.h"

namespace cutlass_rs {

template <class Element>
constexpr int kTmaAlignment = 128 / kBits<Element>;

// CUTLASS's mainloop for Spec, which is generated from a KernelSpec and holds every choice.
template <class Spec, class Arch, class OpClass = cutlass::arch::OpClassTensorOp,
          class A = typename Spec::ElementA, class LayoutA = typename Spec::LayoutA,
          class B = typename Spec::ElementB, class LayoutB = typename Spec::LayoutB>
using StockMainloop = typename cutlass::gemm::collective::CollectiveBuilder<
    Arch, OpClass, A, LayoutA, kLeastDepth<Spec>, B, LayoutB, kLeastDepth<Spec>,
    typename Spec::Accumulator, typename Spec::Tile, typename Spec::Cluster,
    cutlass::gemm::collective::StageCount<Spec::kStages>,
    typename Spec::MainloopSchedule>::CollectiveOp;

template <class Pointer, class Stride>
void translate_matrix(const Matrix& from, Pointer& pointer, Stride& stride) {
  constexpr int kLeadingMode = cutlass::detail::is_major<0, Stride>() ? 1 : 0;
  pointer = reinterpret_cast<Pointer>(from.address);
  cute::get<kLeadingMode>(stride) = from.ld;
  cute::get<2>(stride) = from.batch_stride;
}

template <class EpilogueArguments>
void translate_outputs(const Problem& from, EpilogueArguments& to) {
  translate_matrix(from.c, to.ptr_C, to.dC);
  translate_matrix(from.d, to.ptr_D, to.dD);
}

// Collectives has an architecture's mainloop and epilogue.
template <class Spec, class Collectives>
class Dense {
  using Mainloop = typename Collectives::Mainloop;
  using Gemm = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop,
                                                    typename Collectives::Epilogue,
                                                    typename Spec::Scheduler>;

  static constexpr int kZeros = kLeastDepth<Spec>;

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
    Collectives::template prefetch<Gemm>(params);
    Gemm{}(params, shared);
  }

  static size_t workspace_bytes(const ProductArguments& arguments) {
    return Gemm::get_workspace_size(translate(arguments));
  }

  // Rust has done can_implement's job. That sees neither pointers nor strides, and refuses odd
  // extents that TMA handles.
  static Params params(const ProductArguments& arguments) {
    const auto translated = translate(arguments);
    void* workspace = reinterpret_cast<void*>(arguments.workspace);
    Gemm::initialize_workspace(translated, workspace);
    Params params = {Gemm::to_underlying_arguments(translated, workspace),
                     arguments.prefetch_steps};
    if (arguments.problem.k == 0) {
      // The mainloop cannot run zero steps, so it runs one over operands that are a few zeros.
      // TMA fills the rest of each tile with zeros.
      const auto zeros = cute::make_shape(1, 1, int{kZeros}, 1);
      params.mainloop = Mainloop::to_underlying_arguments(zeros, translated.mainloop, nullptr);
    }
    return params;
  }

  static dim3 grid(const Params& params) { return Gemm::get_grid_shape(params); }

 private:
  static typename Gemm::Arguments translate(const ProductArguments& arguments) {
    const Problem& from = arguments.problem;
    typename Gemm::Arguments to;
    to.mode = cutlass::gemm::GemmUniversalMode::kGemm;
    to.problem_shape = {from.m, from.n, from.k > 0 ? from.k : kZeros, from.batch};
    to.hw_info.sm_count = arguments.sm_count;
    to.hw_info.max_active_clusters = arguments.max_active_clusters;
    translate_matrix(from.a, to.mainloop.ptr_A, to.mainloop.dA);
    translate_matrix(from.b, to.mainloop.ptr_B, to.mainloop.dB);
    Collectives::translate(from, to.mainloop, to.epilogue);

    namespace detail = cutlass::gemm::kernel::detail;
    to.scheduler.max_swizzle_size = arguments.swizzle;
    to.scheduler.raster_order = arguments.raster_along_m ? detail::RasterOrderOptions::AlongM
                                                         : detail::RasterOrderOptions::AlongN;
    if constexpr (cute::is_same_v<typename Spec::Scheduler, cutlass::gemm::StreamKScheduler>) {
      to.scheduler.splits = arguments.splits;
      to.scheduler.decomposition_mode = decomposition_mode(arguments.decomposition);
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
