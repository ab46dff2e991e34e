// An sm100 epilogue whose threads store D themselves. It takes any alignment, and can gate.
#pragma once

#include <cute/atom/copy_traits_sm100.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/detail/layout.hpp>

#include "cutlass_rs/epilogue/direct_store.h"
#include "cutlass_rs/gemm/given_params.h"

namespace cutlass_rs {

// A block finishes Rows×Columns sums. CUTLASS's Sm100TmaWarpSpecializedAdapter completes this.
template <class Spec, int Rows, int Columns>
class Sm100DirectEpilogue : public GivenParams<Ending<Spec>> {
  static constexpr int kParts = Fusion<Spec>::kParts;
  static constexpr int kWarpColumns =
      cute::size<1>(typename Spec::EpilogueTile{}) / (Spec::kIsPaired && Rows == 64 ? 2 : 1);
  // A thread usually loads consecutive columns of one row. The other kind of load lays sums out as
  // wgmma does. A lone block's 64 rows need it, and so does a gate that is 8 rows from its up.
  static constexpr bool kLoadsRows =
      (Rows == 128 || Spec::kIsPaired) && !(Spec::kGated && Spec::kSwapped);
  static constexpr int kGatesInARow = kLoadsRows ? 8 : (Spec::kSwapped ? 2 : 4);
  static constexpr int kRun = !DirectStore<Spec>::kIsRowMajor
                                  ? 1
                                  : (kLoadsRows ? cute::max(8, DirectStore<Spec>::kGroup) : 2);

 public:
  using ElementC = typename Spec::ElementC;
  using ElementD = typename Spec::ElementD;
  using StrideD = cutlass::detail::TagToStrideC_t<typename Spec::LayoutD>;
  using StrideC = StrideD;
  using EpilogueTile = typename Spec::EpilogueTile;
  using CopyOpT2R = decltype(cute::TMEM::op_repeater<
                             cute::conditional_t<kLoadsRows, cute::SM100_TMEM_LOAD_32dp32b1x,
                                                 cute::SM100_TMEM_LOAD_16dp256b1x>,
                             kWarpColumns * 32>());
  using SharedStorage = typename Fusion<Spec>::template Staged<Rows, Columns>;
  static constexpr int ThreadCount = 128;
  static constexpr uint32_t TmaTransactionBytes = 0;

  __device__ Sm100DirectEpilogue(const Ending<Spec>& params, SharedStorage&) : params_(params) {}

  // For sums in tensor memory. With `Overlaps`, the two accumulators share one subtile at their
  // meeting ends, so that one is read first and then the next tile may start.
  template <bool Overlaps, class Pipeline, class State, class Shape, class Tile, class Coordinates,
            class Accumulators>
  __device__ __forceinline__ auto operator()(Pipeline pipeline, State state, Shape, Tile,
                                             Coordinates tile, const Accumulators& accumulators,
                                             SharedStorage& staged) {
    using namespace cute;
    stage(staged, tile);
    Tensor subtiles = flat_divide(accumulators(make_coord(_, _), _0{}, _0{}), EpilogueTile{});
    TiledCopy load = make_tmem_copy(CopyOpT2R{}, subtiles(_, _, _0{}, _0{}));
    Tensor source = load.get_slice(threadIdx.x % ThreadCount).partition_S(subtiles);
    Tensor at = positions(load);

    constexpr int kSubtiles = decltype(size<4>(source))::value;
    const bool is_reversed = Overlaps && state.phase() == 0;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int turn = 0; turn < kSubtiles; ++turn) {
      const int subtile = is_reversed ? kSubtiles - 1 - turn : turn;
      Tensor sums = make_tensor<typename Spec::Accumulator>(take<0, 3>(shape(at)));
      // The load needs the whole warp, which the last subtile's stores may have divided.
      __syncwarp();
      copy(load, source(_, _, _, _0{}, subtile), sums);
      if (turn == (Overlaps ? 0 : kSubtiles - 1)) {
        cutlass::arch::fence_view_async_tmem_load();
        pipeline.consumer_release(state);
      }
      finish(staged, sums, at(_, _, _, _0{}, subtile), tile);
    }
    ++state;
    return cute::make_tuple(state);
  }

  // For the blockwise mainloop's sums, which are in registers.
  template <class Shape, class Tile, class Coordinates, class Sums, class Load>
  __device__ __forceinline__ void operator()(Shape, Tile, Coordinates tile, Sums& sums,
                                             SharedStorage& staged, Load load) {
    using namespace cute;
    stage(staged, tile);
    Tensor at = positions(load);
    CUTLASS_PRAGMA_UNROLL
    for (int subtile = 0; subtile < size<4>(sums); ++subtile) {
      finish(staged, sums(_, _, _, _0{}, subtile), at(_, _, _, _0{}, subtile), tile);
    }
  }

 private:
  template <class Coordinates>
  static __device__ Position corner(Coordinates tile) {
    return {cute::get<0>(tile) * Rows, cute::get<1>(tile) * Columns};
  }

  template <class Load>
  static __device__ auto positions(const Load& load) {
    using namespace cute;
    Tensor tile = make_identity_tensor(cute::Shape<Int<Rows>, Int<Columns>>{});
    return load.get_slice(threadIdx.x % ThreadCount).partition_D(flat_divide(tile, EpilogueTile{}));
  }

  template <class Coordinates>
  __device__ __forceinline__ void stage(SharedStorage& staged, Coordinates tile) const {
    const auto synchronize = [] {
      cutlass::arch::NamedBarrier::sync(ThreadCount,
                                        cutlass::arch::ReservedNamedBarriers::EpilogueBarrier);
    };
    // Another warp may still be reading the last tile's vectors.
    synchronize();
    params_.fusion.template stage<ThreadCount>(staged, threadIdx.x % ThreadCount, corner(tile));
    synchronize();
  }

  template <class Sums, class Positions, class Coordinates>
  __device__ __forceinline__ void finish(const SharedStorage& staged, const Sums& sums,
                                         const Positions& at, Coordinates tile) const {
    using namespace cute;
    constexpr int kSize = decltype(size(sums))::value;
    const auto position = [&](int i) { return Position{int(get<0>(at(i))), int(get<1>(at(i)))}; };
    const auto results =
        params_.fusion.template apply<kSize, kGatesInARow>(staged, sums, corner(tile), position);
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kSize / kParts; i += kRun) {
      const Position first = position(Fusion<Spec>::template gate_of<kGatesInARow>(i));
      const Position to = params_.fusion.destination(
          {corner(tile).row + first.row, corner(tile).column + first.column});
      params_.store.template store<kRun>(results.data() + i, to, get<3>(tile));
    }
  }

  const Ending<Spec>& params_;
};

}  // namespace cutlass_rs
