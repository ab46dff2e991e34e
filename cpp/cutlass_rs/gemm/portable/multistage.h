// CUTLASS's sm80 mainloops, which need no TMA: for any GPU, any alignment, and f32 and f64.
#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/gemm/threadblock/default_mma.h>
#include <cutlass/gemm/threadblock/threadblock_swizzle.h>

#include "cutlass_rs/epilogue/run_epilogue.h"

namespace cutlass_rs {

// D is row-major here. A column-major one arrives swapped.
template <class Spec>
class Multistage {
  using Accumulator = typename Spec::Accumulator;
  using Tile = typename Spec::BlockShape;
  using Mainloop = typename cutlass::gemm::threadblock::DefaultMma<
      typename Spec::ElementA, typename Spec::LayoutA, Spec::kLoadElements,  //
      typename Spec::ElementB, typename Spec::LayoutB, Spec::kLoadElements,  //
      Accumulator, cutlass::layout::RowMajor, typename Spec::OpClass, cutlass::arch::Sm80, Tile,
      typename Spec::WarpShape, typename Spec::InstructionShape, Spec::kStages,
      cutlass::arch::OpMultiplyAdd>::ThreadblockMma;
  using Epilogue = RunEpilogue<Spec, Tile::kM, Tile::kN>;
  using Swizzle = cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>;

  // The padding spreads a warp's accumulators over all banks.
  static constexpr int kSumsStride = Tile::kN + 8;

  struct Shared {
    union {
      typename Mainloop::SharedStorage stages;
      Accumulator sums[Tile::kM * kSumsStride];
    };
    typename Epilogue::Staged staged;
  };

 public:
  struct Params {
    cutlass::gemm::GemmCoord size;
    int batch, log_swizzle;
    Matrix a, b;
    typename Mainloop::IteratorA::Params a_steps;
    typename Mainloop::IteratorB::Params b_steps;
    Epilogue epilogue;
  };
  static constexpr int kThreads = 32 * Mainloop::WarpCount::kCount;
  static constexpr int kMinBlocks = 1;
  static constexpr int kSharedBytes = sizeof(Shared);
  static constexpr int kStages = Mainloop::kStages;
  // The least that any supported GPU gives a block.
  static_assert(kSharedBytes <= 99 * 1024, "too much shared memory");

  static size_t workspace_bytes(const ProductArguments&) { return 0; }

  static Params params(const ProductArguments& arguments) {
    const Problem& from = arguments.problem;
    const cutlass::gemm::GemmCoord size(from.m, from.n, from.k);
    return {size,
            from.batch,
            Swizzle::get_log_tile(tiles(size, from.batch)),
            from.a,
            from.b,
            typename Spec::LayoutA(from.a.ld),
            typename Spec::LayoutB(from.b.ld),
            Epilogue(from)};
  }

  static dim3 grid(const Params& params) {
    return Swizzle::get_grid_shape(tiles(params.size, params.batch));
  }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const auto tile = Swizzle::get_tile_offset(params.log_swizzle);
    const Position corner = {tile.m() * Tile::kM, tile.n() * Tile::kN};
    // The swizzle pads the grid. Such a block must still wait, or the grid could end too soon.
    wait_for_previous_kernel();
    if (corner.row >= params.size.m() || corner.column >= params.size.n()) return;

    multiply(params, corner, shared);
    params.epilogue.fusion.template stage<kThreads>(shared.staged, threadIdx.x, corner);
    __syncthreads();

    CUTLASS_PRAGMA_NO_UNROLL
    for (int run = threadIdx.x; run < Tile::kM * Epilogue::kRunsPerLine; run += kThreads) {
      typename Epilogue::Sums sums;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < sums.size(); ++i) {
        const Position at = Epilogue::position(run, i);
        sums[i] = shared.sums[at.row * kSumsStride + at.column];
      }
      params.epilogue.store(shared.staged, sums, run, corner, blockIdx.z);
    }
  }

 private:
  static cutlass::gemm::GemmCoord tiles(cutlass::gemm::GemmCoord size, int batch) {
    return Swizzle::get_tiled_shape(size, Tile::toCoord(), batch);
  }

  template <class Element>
  static __device__ Element* this_matrix(const Matrix& of) {
    return global<Element>(of.address) + blockIdx.z * of.batch_stride;
  }

  // Leaves the tile's sums in shared memory.
  static __device__ __forceinline__ void multiply(const Params& params, Position corner,
                                                  Shared& shared) {
    const int warp = cutlass::canonical_warp_idx_sync(), lane = threadIdx.x % 32;
    typename Mainloop::FragmentC sums;
    sums.clear();
    if (params.size.k() > 0) {
      typename Mainloop::IteratorA a(params.a_steps, this_matrix<typename Spec::ElementA>(params.a),
                                     params.size.mk(), threadIdx.x, {corner.row, 0});
      typename Mainloop::IteratorB b(params.b_steps, this_matrix<typename Spec::ElementB>(params.b),
                                     params.size.kn(), threadIdx.x, {0, corner.column});
      const int steps = (params.size.k() + Tile::kK - 1) / Tile::kK;
      Mainloop(shared.stages, threadIdx.x, warp, lane)(steps, sums, a, b, sums);
    }
    // The sums overwrite stages that another warp may still be reading.
    __syncthreads();
    typename Mainloop::Operator::IteratorC to({shared.sums, kSumsStride}, lane);
    to.add_tile_offset({warp % Mainloop::WarpCount::kM, warp / Mainloop::WarpCount::kM});
    to.store(sums);
  }
};

}  // namespace cutlass_rs
