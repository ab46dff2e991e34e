// The collectives of a grouped sm120 kernel.
#pragma once

#include "cutlass_rs/gemm/array_mainloop.h"
#include "cutlass_rs/gemm/microscaled.h"
#include "cutlass_rs/gemm/sm120/epilogue.h"

namespace cutlass_rs {

template <class Spec>
struct Sm120GroupedEpilogue
    : GroupedEpilogue<Spec, cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter,
                      typename Sm120Epilogue<Spec>::Shared> {
  using Sm120GroupedEpilogue::GroupedEpilogue::GroupedEpilogue;

  template <class Loads, class LoadState, class Stores, class StoreState, class Shape, class Tile,
            class Coordinates, class Sums, class Mma, class Storage, class Map>
  __device__ __forceinline__ auto store(Loads, LoadState load_state, Stores, StoreState store_state,
                                        Shape, Tile, Coordinates tile, const Sums& sums, Mma mma,
                                        int thread, Storage& shared, const Map&, int) {
    Sm120Epilogue<Spec>::finish(this->ending(tile), tile, /*matrix=*/0, sums, mma, thread, shared);
    return cute::make_tuple(load_state, store_state);
  }
};

template <class Spec>
struct Sm120GroupedCollectives {
  using Mainloop = TableMainloop<Spec, Microscaled<cutlass::arch::Sm120>::ArrayMainloop<Spec>>;
  using Epilogue = Sm120GroupedEpilogue<Spec>;

  static void translate(const ProductArguments&, const GroupTables<Spec>& tables,
                        typename Mainloop::Arguments& to) {
    Mainloop::translate(tables, to);
  }
};

template <class Spec>
using GroupedSm120 = Grouped<Spec, Sm120GroupedCollectives<Spec>>;

}  // namespace cutlass_rs
