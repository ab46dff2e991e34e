// CUTLASS's sm80 mainloops, which need no TMA: for any GPU, any alignment, f32, f64, int4 and bits.
#pragma once

#include <cutlass/cutlass.h>
#include <cutlass/gemm/threadblock/default_mma.h>
#include <cutlass/gemm/threadblock/threadblock_swizzle.h>

#include "cutlass_rs/epilogue/run_epilogue.h"
#include "cutlass_rs/gemm/portable/packed_mma.h"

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
      typename Spec::Operator>::ThreadblockMma;
  using Epilogue = RunEpilogue<Spec, Tile::kM, Tile::kN>;
  using Swizzle = cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>;

  // The padding spreads a warp's accumulators over all banks.
  static constexpr int kSumsStride = Tile::kN + 8;
  // The sums of a tile that is too large for shared memory go through it some rows at a time.
  static constexpr int kPassRows = Tile::kM / Spec::kPasses;
  static constexpr int kPassRuns = kPassRows * Epilogue::kRunsPerLine;
  static constexpr int kPassWarpRows = Mainloop::WarpCount::kM / Spec::kPasses;

  struct Shared {
    union {
      typename Mainloop::SharedStorage stages;
      Accumulator sums[kPassRows * kSumsStride];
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
    const cutlass::gemm::GemmCoord size(from.m, from.n, from.k / Spec::kPacking);
    const Matrix a = as_loaded(from.a), b = as_loaded(from.b);
    return {size,
            from.batch,
            Swizzle::get_log_tile(tiles(size, from.batch)),
            a,
            b,
            typename Spec::LayoutA(a.ld),
            typename Spec::LayoutB(b.ld),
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

    const int warp = cutlass::canonical_warp_idx_sync(), lane = threadIdx.x % 32;
    const int warp_row = warp % Mainloop::WarpCount::kM;
    const auto sums = multiply(params, corner, shared, warp, lane);
    const auto& fusion = params.epilogue.fusion;

    CUTLASS_PRAGMA_UNROLL
    for (int pass = 0; pass < Spec::kPasses; ++pass) {
      // The sums overwrite stages, or other sums, that another warp may still be reading.
      __syncthreads();
      if (warp_row / kPassWarpRows == pass) {
        typename Mainloop::Operator::IteratorC to({shared.sums, kSumsStride}, lane);
        to.add_tile_offset({warp_row % kPassWarpRows, warp / Mainloop::WarpCount::kM});
        to.store(sums);
      }
      if (pass == 0 && fusion.is_needed()) {
        fusion.template stage<kThreads>(shared.staged, threadIdx.x, corner);
      }
      __syncthreads();
      if (fusion.is_needed()) {
        store_fused(params, corner, shared, pass);
      } else {
        store_plain(params, {corner.row + pass * kPassRows, corner.column}, shared);
      }
    }
  }

 private:
  // The caller counts packed integers, and the mainloop their bytes.
  static Matrix as_loaded(const Matrix& of) {
    return {of.address, of.ld / Spec::kPacking, of.batch_stride / Spec::kPacking};
  }

  static cutlass::gemm::GemmCoord tiles(cutlass::gemm::GemmCoord size, int batch) {
    return Swizzle::get_tiled_shape(size, Tile::toCoord(), batch);
  }

  template <class Element>
  static __device__ Element* this_matrix(const Matrix& of) {
    return global<Element>(of.address) + blockIdx.z * of.batch_stride;
  }

  static __device__ __forceinline__ auto multiply(const Params& params, Position corner,
                                                  Shared& shared, int warp, int lane) {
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
    return sums;
  }

  // As CUTLASS's epilogue does it: unrolled, and 16 bytes at a time.
  static __device__ __forceinline__ void store_plain(const Params& params, Position corner,
                                                     const Shared& shared) {
    if constexpr (!Fusion<Spec>::kIsAlwaysNeeded) {
      constexpr int kRun = Epilogue::kPlainRun;
      constexpr int kRunsPerRow = Tile::kN / kRun, kRowsAtOnce = kThreads / kRunsPerRow;
      using Sums = cutlass::AlignedArray<Accumulator, kRun, 16>;
      const int column = threadIdx.x % kRunsPerRow * kRun;
#pragma unroll 4
      for (int step = 0; step < kPassRows / kRowsAtOnce; ++step) {
        const int row = step * kRowsAtOnce + threadIdx.x / kRunsPerRow;
        const auto sums = *reinterpret_cast<const Sums*>(&shared.sums[row * kSumsStride + column]);
        params.epilogue.store_plain(sums.data(), {corner.row + row, corner.column + column},
                                    blockIdx.z);
      }
    }
  }

  static __device__ __forceinline__ void store_fused(const Params& params, Position corner,
                                                     const Shared& shared, int pass) {
    CUTLASS_PRAGMA_NO_UNROLL
    for (int run = threadIdx.x; run < kPassRuns; run += kThreads) {
      __builtin_assume(run >= 0);
      typename Epilogue::Sums sums;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < sums.size(); ++i) {
        const Position at = Epilogue::position(run, i);
        sums[i] = shared.sums[at.row * kSumsStride + at.column];
      }
      params.epilogue.store(shared.staged, sums, pass * kPassRuns + run, corner, blockIdx.z);
    }
  }
};

}  // namespace cutlass_rs
