// The fused epilogue on sm90. It finishes a tile's accumulators where they are, in registers, and
// hands them to CUTLASS's epilogue, which adds beta·C and stores.
//
// A call that fuses nothing pays one branch a tile. A gate and its up are in the same thread, and
// their products lie as the accumulators of a tile of half the width would.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>

#include "cutlass_rs/epilogue/fusion.h"

namespace cutlass_rs {

// `Stock` stores tiles of shape `StoredTile`.
template <class Spec, class Stock, class StoredTile>
class Sm90Epilogue : public Stock {
  static constexpr int kRows = cute::size<0>(typename Spec::Tile{});
  static constexpr int kColumns = cute::size<1>(typename Spec::Tile{});

  static constexpr int kThreads = Spec::kConsumers * 128;
  using Barrier = cutlass::arch::ClusterBarrier;

  // In a persistent kernel, the warp that loads C also stages the vectors, while their tile is
  // being multiplied. Otherwise they share their memory with the stages, and have to wait for the
  // end.
  static constexpr bool kStagesAhead = Spec::kIsPersistent;

 public:
  struct TensorStorage {
    typename Stock::TensorStorage stock;
    typename Fusion<Spec>::template Staged<kRows, kColumns> staged;
    uint64_t full, empty;
  };

  struct Arguments : Stock::Arguments {
    Fusion<Spec> fusion;
  };

  struct Params : Stock::Params {
    Fusion<Spec> fusion;
  };

  template <class Shape>
  static Params to_underlying_arguments(const Shape& shape, const Arguments& from, void*) {
    return {Stock::to_underlying_arguments(stored(shape, from.fusion), from, nullptr), from.fusion};
  }

  template <class Tile>
  static CUTLASS_HOST_DEVICE constexpr int get_store_pipe_increment(Tile) {
    return Stock::get_store_pipe_increment(StoredTile{});
  }

  // One thread calls this, before the kernel starts.
  static __device__ void initialize(TensorStorage& shared) {
    Barrier::init(&shared.full, 32);
    Barrier::init(&shared.empty, kThreads);
    cutlass::arch::fence_barrier_init();
  }

  __device__ Sm90Epilogue(const Params& params, TensorStorage& shared)
      : Stock(params, shared.stock), fusion_(params.fusion) {}

  __device__ bool is_producer_load_needed() const {
    return Stock::is_producer_load_needed() || (kStagesAhead && fusion_.is_needed());
  }

  template <class Pipeline, class State, class Shape, class Tile, class Coordinates, class Mma>
  __device__ __forceinline__ State load(Pipeline pipeline, State state, Shape shape, Tile,
                                        Coordinates tile, Mma mma, int lane, TensorStorage& shared,
                                        int subtile = -1) {
    if (kStagesAhead && fusion_.is_needed()) {
      // This warp has few registers.
      constexpr int kPasses = kRows + kColumns > 320 ? 4 : 2;
      Barrier::wait(&shared.empty, phase_ ^= 1);
      CUTLASS_PRAGMA_NO_UNROLL
      for (int thread = lane; thread < 32 * kPasses; thread += 32) {
        fusion_.template stage<32 * kPasses>(shared.staged, thread, corner(tile));
      }
      Barrier::arrive(&shared.full);
    }
    if constexpr (std::is_void_v<typename Spec::ElementC>) {
      return state;
    } else {
      if (!Stock::is_producer_load_needed()) return state;
      return Stock::load(pipeline, state, stored(shape, fusion_), StoredTile{}, tile,
                         stored_mma(mma), lane, shared.stock, subtile);
    }
  }

  template <class Loads, class LoadState, class Stores, class StoreState, class Shape, class Tile,
            class Coordinates, class Sums, class Mma>
  __device__ __forceinline__ auto store(Loads loads, LoadState load_state, Stores stores,
                                        StoreState store_state, Shape shape, Tile, Coordinates tile,
                                        const Sums& sums, Mma mma, int thread,
                                        TensorStorage& shared, int subtile = -1) {
    using namespace cute;
    Tensor results = make_tensor<typename Fusion<Spec>::Number>(
        partition_shape_C(stored_mma(mma), take<0, 2>(StoredTile{})));
    // The hint keeps this long block out of a plain product's way.
    if (__builtin_expect(fusion_.is_needed(), Fusion<Spec>::kIsAlwaysNeeded)) {
      await_vectors(shared, tile, thread);
      Tensor at = mma.get_slice(thread).partition_C(make_identity_tensor(take<0, 2>(Tile{})));
      const auto finished = fusion_.template apply<decltype(size(sums))::value, /*Run=*/4>(
          shared.staged, sums, corner(tile),
          [&](int i) { return Position{get<0>(at(i)), get<1>(at(i))}; });
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < size(results); ++i) results(i) = finished[i];
      if constexpr (kStagesAhead) Barrier::arrive(&shared.empty);
    } else if constexpr (!Fusion<Spec>::kIsAlwaysNeeded) {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < size(results); ++i) results(i) = sums(i);
    }
    return Stock::store(loads, load_state, stores, store_state, stored(shape, fusion_),
                        StoredTile{}, tile, results, stored_mma(mma), thread, shared.stock,
                        subtile);
  }

 private:
  template <class Coordinates>
  static __device__ Position corner(Coordinates tile) {
    return {cute::get<0>(tile) * kRows, cute::get<1>(tile) * kColumns};
  }

  template <class Coordinates>
  __device__ __forceinline__ void await_vectors(TensorStorage& shared, Coordinates tile,
                                                int thread) {
    if constexpr (!kStagesAhead) {
      const auto synchronize = [] {
        cutlass::arch::NamedBarrier::sync(kThreads,
                                          cutlass::arch::ReservedNamedBarriers::EpilogueBarrier);
      };
      // Another warp may still be reading that memory as a stage.
      synchronize();
      fusion_.template stage<kThreads>(shared.staged, thread, corner(tile));
      synchronize();
    } else if constexpr (Spec::kConsumers == 1) {
      // The two warpgroups take turns, so each always waits for the same phase.
      Barrier::wait(&shared.full, threadIdx.x / 128 - 1);
    } else {
      Barrier::wait(&shared.full, phase_);
      phase_ ^= 1;
    }
  }

  template <class Shape>
  static CUTLASS_HOST_DEVICE Shape stored(Shape shape, const Fusion<Spec>& fusion) {
    // A gated kernel of this family is never swapped.
    if constexpr (Spec::kGated) cute::get<1>(shape) = fusion.outputs();
    return shape;
  }

  // CUTLASS reads only the accumulators' layout from it, which is the same for every type.
  template <class Mma>
  static __device__ auto stored_mma(Mma mma) {
    using namespace cute;
    if constexpr (Spec::kGated) {
      return make_tiled_mma(GMMA::ss_op_selector<half_t, half_t, float, StoredTile>(),
                            Layout<Shape<Int<size(Mma{}) / 128>, _1, _1>>{});
    } else {
      return mma;
    }
  }

  const Fusion<Spec>& fusion_;
  uint32_t phase_ = 0;
};

}  // namespace cutlass_rs
