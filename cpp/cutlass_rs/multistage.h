// CUTLASS's sm80 kernels, which need no TMA: for any GPU, any alignment, and f32 and f64.
#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/gemm/kernel/default_gemm_universal.h>

#include "cutlass_rs/dependent_launch.h"
#include "cutlass_rs/kernel.h"

namespace cutlass_rs {

// D is row-major here. A column-major one arrives swapped.
template <class Spec>
class Multistage {
  using Accumulator = typename Spec::Accumulator;
  using Output =
      cutlass::epilogue::thread::LinearCombination<typename Spec::ElementD, Spec::kStoreElements,
                                                   Accumulator, Accumulator>;
  using Gemm = typename cutlass::gemm::kernel::DefaultGemmUniversal<
      typename Spec::ElementA, typename Spec::LayoutA, cutlass::ComplexTransform::kNone,
      Spec::kLoadElements,  //
      typename Spec::ElementB, typename Spec::LayoutB, cutlass::ComplexTransform::kNone,
      Spec::kLoadElements,  //
      typename Spec::ElementD, typename Spec::LayoutD, Accumulator, typename Spec::OpClass,
      cutlass::arch::Sm80, typename Spec::BlockShape, typename Spec::WarpShape,
      typename Spec::InstructionShape, Output,
      cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>, Spec::kStages,
      cutlass::arch::OpMultiplyAdd>::GemmKernel;

 public:
  using Params = typename Gemm::Params;
  static constexpr int kThreads = Gemm::kThreadCount;
  static constexpr int kMinBlocks = 1;
  static constexpr int kSharedBytes = sizeof(typename Gemm::SharedStorage);
  static constexpr int kStages = Gemm::Mma::kStages;
  // The least that any supported GPU gives a block.
  static_assert(kSharedBytes <= 99 * 1024, "too much shared memory");

  static __device__ __forceinline__ void run(const Params& params, char* shared) {
    wait_for_previous_kernel();
    Gemm::invoke(params, *reinterpret_cast<typename Gemm::SharedStorage*>(shared));
  }

  static size_t workspace_bytes(const Arguments&) { return 0; }

  static Params params(const Arguments& from) {
    const auto pointer = [](const Matrix& matrix) {
      return reinterpret_cast<void*>(matrix.address);
    };
    const typename Gemm::Arguments arguments(
        cutlass::gemm::GemmUniversalMode::kBatched, {from.m, from.n, from.k}, from.batch,
        {Accumulator(from.alpha), Accumulator(from.beta)},                                   //
        pointer(from.a), pointer(from.b), pointer(from.c), pointer(from.d),                  //
        from.a.batch_stride, from.b.batch_stride, from.c.batch_stride, from.d.batch_stride,  //
        from.a.ld, from.b.ld, from.c.ld, from.d.ld);
    return Params(arguments, from.sm_count, /*sm_occupancy=*/1);
  }

  static dim3 grid(const Params& params) {
    dim3 grid = params.get_grid_dims();
    // CUTLASS wraps a batch that is too large round to a small one. Rust refuses it instead.
    grid.z = params.batch_count;
    return grid;
  }
};

}  // namespace cutlass_rs
