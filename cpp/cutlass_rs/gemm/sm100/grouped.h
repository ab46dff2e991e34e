// The collectives of a grouped sm100 kernel.
#pragma once

#include "cutlass_rs/gemm/array_mainloop.h"
#include "cutlass_rs/gemm/sm100/dense.h"

namespace cutlass_rs {

// Runs the dense kernels' direct epilogue with each tile's own problem.
template <class Spec, int Rows, int Columns>
class Sm100GroupedEpilogue
    : public GroupedEpilogue<Spec,
                             cutlass::epilogue::collective::detail::Sm100TmaWarpSpecializedAdapter,
                             typename Fusion<Spec>::template Staged<Rows, Columns>> {
  using Direct = Sm100DirectEpilogue<Spec, Rows, Columns>;
  using Staged = typename Direct::SharedStorage;

 public:
  using Sm100GroupedEpilogue::GroupedEpilogue::GroupedEpilogue;
  using EpilogueTile = typename Direct::EpilogueTile;
  using CopyOpT2R = typename Direct::CopyOpT2R;
  static constexpr int ThreadCount = Direct::ThreadCount;
  static constexpr uint32_t TmaTransactionBytes = 0;

  // For sums in tensor memory.
  template <bool Overlaps, class Loads, class LoadState, class Stores, class StoreState,
            class Pipeline, class State, class Shape, class Tile, class Coordinates, class MmaTile,
            class Mma, class Accumulators, class Map>
  __device__ __forceinline__ auto store(Loads, LoadState load_state, Stores, StoreState store_state,
                                        Pipeline pipeline, State state, Shape shape, Tile,
                                        Coordinates tile, MmaTile, Mma,
                                        const Accumulators& accumulators, Staged& staged, Map) {
    const Ending<Spec> params = this->ending(tile);
    pipeline.consumer_wait(state);
    const auto [next] =
        Direct(params, staged)
            .template operator()<Overlaps>(pipeline, state, shape, Tile{},
                                           cute::replace<3>(tile, 0), accumulators, staged);
    return cute::make_tuple(load_state, store_state, next);
  }

  // For the blockwise mainloop's sums, which are in registers.
  template <class Loads, class LoadState, class Stores, class StoreState, class Shape, class Tile,
            class Coordinates, class MmaTile, class Mma, class Sums, class Map, class Load>
  __device__ __forceinline__ auto store(Loads, LoadState load_state, Stores, StoreState store_state,
                                        Shape shape, Tile, Coordinates tile, MmaTile, Mma,
                                        Sums& sums, Staged& staged, Map, Load load) {
    const Ending<Spec> params = this->ending(tile);
    Direct(params, staged)(shape, Tile{}, cute::replace<3>(tile, 0), sums, staged, load);
    return cute::make_tuple(load_state, store_state);
  }
};

// CUTLASS's array mainloop for each kind of Spec::Scaling. A pointer to a layout asks for it.
template <class Spec, class Scaling = typename Spec::Scaling>
struct Sm100ArrayMainloop {
  using Type = StockMainloop<Spec, cutlass::arch::Sm100, cutlass::arch::OpClassTensorOp,
                             typename Spec::ElementA, typename Spec::LayoutA*,
                             typename Spec::ElementB, typename Spec::LayoutB*>;
};

template <class Spec, class Arch>
struct Sm100ArrayMainloop<Spec, Microscaled<Arch>> {
  using Type = typename Microscaled<Arch>::template ArrayMainloop<Spec>;
};

template <class Spec>
struct Sm100ArrayMainloop<Spec, Blockwise> {
  using Type = StockMainloop<
      Spec, cutlass::arch::Sm100, cutlass::arch::OpClassTensorOp,  //
      typename Spec::ElementA,
      cute::tuple<typename Spec::LayoutA*, decltype(GroupTables<Spec>::a.scale_layouts)>,
      typename Spec::ElementB,
      cute::tuple<typename Spec::LayoutB*, decltype(GroupTables<Spec>::b.scale_layouts)>>;
};

template <class Spec>
struct Sm100GroupedCollectives {
  using Mainloop = TableMainloop<Spec, typename Sm100ArrayMainloop<Spec>::Type>;
  using Epilogue =
      Sm100GroupedEpilogue<Spec, cute::size<0>(typename Spec::Tile{}) / (Spec::kIsPaired ? 2 : 1),
                           cute::size<1>(typename Spec::Tile{})>;

  static void translate(const ProductArguments&, const GroupTables<Spec>& tables,
                        typename Mainloop::Arguments& to) {
    Mainloop::translate(tables, to);
  }
};

template <class Spec>
using GroupedSm100 = Grouped<Spec, Sm100GroupedCollectives<Spec>>;

}  // namespace cutlass_rs
