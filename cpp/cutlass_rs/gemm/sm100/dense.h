// The collectives of a dense sm100 kernel.
#pragma once

#include "cutlass_rs/gemm/microscaled.h"
#include "cutlass_rs/gemm/sm100/callbacks.h"
#include "cutlass_rs/gemm/sm100/direct_epilogue.h"

namespace cutlass_rs {

// An epilogue subtile. With 64 rows a block, a 2-SM kernel's warps come in two columns that each
// own half of N, so the subtile takes a piece from each half.
template <int Rows, int Columns, int TileN, int WarpsN>
using Sm100EpilogueTile =
    cute::Tile<cute::Layout<cute::Int<Rows>>,
               decltype(coalesce(
                   cute::Layout<cute::Shape<cute::Int<Columns / WarpsN>, cute::Int<WarpsN>>,
                                cute::Stride<cute::_1, cute::Int<TileN / WarpsN>>>{}))>;

// Spec::Scaling is one of these two, or `Microscaled`.
struct WithoutBlockScales {
  template <class Spec>
  using Mainloop = StockMainloop<Spec, cutlass::arch::Sm100>;

  template <class Spec, class MainloopArguments>
  static void translate(const Problem&, MainloopArguments&) {}
};

// The epilogue's warps apply the scales, as they drain each 128 elements of K.
struct Blockwise {
  // Scales for `Rows` rows each. CUTLASS loads several of a tile's at once only if they are
  // adjacent.
  template <int Rows>
  using ScaleLayout = cute::Layout<
      cute::Shape<cute::Shape<cute::Int<Rows>, int>, cute::Shape<cute::_128, int>, int>,
      cute::Stride<cute::Stride<cute::_0, cute::conditional_t<Rows == 128, int, cute::_1>>,
                   cute::Stride<cute::_0, int>, int>>;

  template <class Spec, bool OfChannels>
  using ScalesOf = ScaleLayout<!OfChannels ? 1 : (Spec::kGated ? kGateRun : 128)>;

  template <class Spec>
  using Mainloop =
      StockMainloop<Spec, cutlass::arch::Sm100, cutlass::arch::OpClassTensorOp,  //
                    typename Spec::ElementA,
                    cute::tuple<typename Spec::LayoutA, ScalesOf<Spec, Spec::kSwapped>>,
                    typename Spec::ElementB,
                    cute::tuple<typename Spec::LayoutB, ScalesOf<Spec, !Spec::kSwapped>>>;

  template <class Spec, class MainloopArguments>
  static void translate(const Problem& from, MainloopArguments& to) {
    const int groups = cute::ceil_div(cute::max(from.k, 1), 128);
    const Blocks& a = Spec::kSwapped ? from.channel_blocks : from.token_blocks;
    const Blocks& b = Spec::kSwapped ? from.token_blocks : from.channel_blocks;
    describe(a, from.m, groups, to.ptr_SFA, to.layout_SFA);
    describe(b, from.n, groups, to.ptr_SFB, to.layout_SFB);
  }

 private:
  template <class Layout>
  static void describe(const Blocks& from, int rows, int groups, const float*& pointer,
                       Layout& layout) {
    using namespace cute;
    constexpr int kRows = size<0, 0>(Layout{});
    auto strides = Layout{}.stride();
    if constexpr (kRows == 128) get<0, 1>(strides) = from.row_stride;
    get<1, 1>(strides) = from.group_stride;
    pointer = reinterpret_cast<const float*>(from.address);
    layout = make_layout(
        make_shape(make_shape(Int<kRows>{}, ceil_div(rows, kRows)), make_shape(_128{}, groups), 1),
        strides);
  }
};

template <class Spec>
class Sm100Collectives {
  static constexpr int kRows = cute::size<0>(typename Spec::Tile{}) / (Spec::kIsPaired ? 2 : 1);
  static constexpr int kColumns = cute::size<1>(typename Spec::Tile{});
  static constexpr int kAlignment = kTmaAlignment<typename Spec::ElementD>;

  struct Direct {
    using CollectiveOp = cutlass::epilogue::collective::detail::Sm100TmaWarpSpecializedAdapter<
        Sm100DirectEpilogue<Spec, kRows, kColumns>>;
  };

  using Tma = cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm100, cutlass::arch::OpClassTensorOp, typename Spec::Tile,
      typename Spec::Cluster, typename Spec::EpilogueTile, typename Spec::Accumulator,
      typename Fusion<Spec>::Number,                                //
      typename Spec::ElementC, typename Spec::LayoutD, kAlignment,  //
      typename Spec::ElementD, typename Spec::LayoutD, kAlignment,  //
      typename Spec::EpilogueSchedule, Sm100Callbacks<Spec, kRows, kColumns>>;

 public:
  using Mainloop = typename Spec::Scaling::template Mainloop<Spec>;
  using Epilogue = typename cute::conditional_t<Spec::kDirectStore, Direct, Tma>::CollectiveOp;

  static void translate(const Problem& from, typename Mainloop::Arguments& mainloop,
                        typename Epilogue::Arguments& epilogue) {
    Spec::Scaling::template translate<Spec>(from, mainloop);
    if constexpr (Spec::kDirectStore) {
      epilogue = {Fusion<Spec>(from), DirectStore<Spec>(from)};
    } else {
      epilogue.thread = {Fusion<Spec>(from), typename Fusion<Spec>::Number(from.beta)};
      translate_outputs(from, epilogue);
    }
  }

  // The vectors are loaded while their tile is multiplied, and no weights are prefetched.
  template <class Gemm, class Params>
  static __device__ void prefetch(const Params&) {}
};

template <class Spec>
using DenseSm100 = Dense<Spec, Sm100Collectives<Spec>>;

}  // namespace cutlass_rs
