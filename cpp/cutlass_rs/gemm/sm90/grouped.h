// The collectives of a grouped sm90 kernel.
#pragma once

#include "cutlass_rs/gemm/grouped.h"
#include "cutlass_rs/gemm/sm90/grouped_mainloop.h"
#include "cutlass_rs/gemm/sm90/run_store.h"

namespace cutlass_rs {

template <class Spec, int Rows, int Columns>
struct Sm90GroupedStorage {
  typename Fusion<Spec>::template Staged<Rows, Columns> staged;
  typename Sm90RunStore<Spec, Columns>::Scratch warps[Spec::kConsumers * 4];
};

// Pingpong's two warpgroups take turns to store, so they share the storage and the barrier.
template <class Spec, int Rows, int Columns>
class Sm90GroupedEpilogue
    : public GroupedEpilogue<Spec,
                             cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter,
                             Sm90GroupedStorage<Spec, Rows, Columns>> {
  static constexpr int kThreads = Spec::kConsumers * 128;
  // wgmma gives a thread two columns of two rows that are 8 apart, in each group of 8 columns.
  static constexpr int kGatesInARow = Spec::kSwapped ? 2 : 4;

 public:
  using Sm90GroupedEpilogue::GroupedEpilogue::GroupedEpilogue;

  template <class Loads, class LoadState, class Stores, class StoreState, class Shape, class Tile,
            class Coordinates, class Sums, class Mma, class Storage, class Map>
  __device__ __forceinline__ auto store(Loads, LoadState load_state, Stores, StoreState store_state,
                                        Shape, Tile, Coordinates tile, const Sums& sums, Mma mma,
                                        int thread, Storage& shared, const Map&, int) {
    using namespace cute;
    constexpr int kSize = decltype(size(sums))::value, kResults = kSize / Fusion<Spec>::kParts;
    const Position corner = {get<0>(tile) * Rows, get<1>(tile) * Columns};
    Tensor at = mma.get_slice(thread).partition_C(make_identity_tensor(take<0, 2>(Tile{})));
    const auto position = [&](int i) { return Position{get<0>(at(i)), get<1>(at(i))}; };

    const Fusion<Spec> fusion = this->ending(tile).fusion;
    const DirectStore<Spec> d = this->ending(tile).store;
    cutlass::Array<float, kResults> results;
    if (fusion.is_needed()) {
      // Another warp may still be reading the last tile's vectors.
      synchronize();
      fusion.template stage<kThreads>(shared.staged, thread, corner);
      synchronize();
      results = fusion.template apply<kSize, kGatesInARow>(shared.staged, sums, corner, position);
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kResults; ++i) results[i] = fusion.alpha() * sums(i);
    }
    Sm90RunStore<Spec, Columns>::store(d, results, fusion.destination(corner), thread,
                                       shared.warps[thread / 32]);
    return make_tuple(load_state, store_state);
  }

 private:
  static __device__ void synchronize() {
    cutlass::arch::NamedBarrier::sync(kThreads,
                                      cutlass::arch::ReservedNamedBarriers::EpilogueBarrier);
  }
};

template <class Spec>
class Sm90GroupedCollectives {
  struct DenseSpec : Spec {
    using MainloopSchedule = typename Spec::DenseSchedule;
  };
  using Array = StockMainloop<Spec, cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp,
                              typename Spec::ElementA, typename Spec::LayoutA*,
                              typename Spec::ElementB, typename Spec::LayoutB*>;
  using Stock = ExpertMainloop<Spec, Array, StockMainloop<DenseSpec, cutlass::arch::Sm90>>;

 public:
  using Mainloop = cute::conditional_t<
      Spec::kBlockwise, GroupedBlockwiseMainloop<Spec, Stock>,
      cute::conditional_t<Spec::kPromotionBuffers != 0, PromotingMainloop<Spec, Stock>, Stock>>;
  using Epilogue = Sm90GroupedEpilogue<Spec, cute::size<0>(typename Spec::Tile{}),
                                       cute::size<1>(typename Spec::Tile{})>;

  static void translate(const ProductArguments& arguments, const GroupTables<Spec>& tables,
                        typename Mainloop::Arguments& to) {
    const Problem& from = arguments.problem;
    to.loaded_shapes = tables.loaded_shapes;
    to.problems = tables.problems;
    // A descriptor cannot have an empty side, so those calls go the way of a list.
    if (!arguments.groups.offsets || from.m == 0 || from.n == 0 || from.k == 0) return;
    to.first_rows = tables.first_rows;
    to.lookahead = {reinterpret_cast<const int*>(arguments.groups.offsets), from.batch,
                    cute::ceil_div(from.m, cute::size<0>(typename Spec::Tile{})),
                    arguments.prefetch_steps};
    to.weights_are_read_once = from.n / from.batch <= cute::size<1>(typename Spec::Tile{});
    to.whole_shape = {from.m, from.n, from.k, from.batch};
    translate_matrix(from.a, to.whole.ptr_A, to.whole.dA);
    translate_matrix(from.b, to.whole.ptr_B, to.whole.dB);
  }
};

template <class Spec>
struct GroupedSm90 : Grouped<Spec, Sm90GroupedCollectives<Spec>> {
  using Base = Grouped<Spec, Sm90GroupedCollectives<Spec>>;

  static __device__ __forceinline__ void run(const typename Base::Params& params, char* shared) {
    // With few tokens the weights are A.
    if constexpr (Spec::kSwapped) {
      if (threadIdx.x / 32 == 3) {
        Sm90GroupedCollectives<Spec>::Mainloop::prefetch_weights(params.mainloop);
        __syncwarp();
      }
    }
    Base::run(params, shared);
  }
};

}  // namespace cutlass_rs
