// The fused epilogue on sm100, as callbacks from CUTLASS's TMA epilogue.
#pragma once

#include <cutlass/epilogue/fusion/sm90_visitor_tma_warpspecialized.hpp>
#include <cutlass/numeric_conversion.h>

#include "cutlass_rs/epilogue/fusion.h"
#include "cutlass_rs/gemm/given_params.h"

namespace cutlass_rs {

template <class Spec>
struct Sm100CallbackParams {
  Fusion<Spec> fusion;
  typename Fusion<Spec>::Number beta;
};

// A block finishes Rows×Columns sums.
template <class Spec, int Rows, int Columns>
class Sm100Callbacks : public GivenParams<Sm100CallbackParams<Spec>> {
  using Number = typename Fusion<Spec>::Number;
  static constexpr bool kHasSource = !std::is_void_v<typename Spec::ElementC>;

 public:
  using Params = Sm100CallbackParams<Spec>;
  using SharedStorage = typename Fusion<Spec>::template Staged<Rows, Columns>;

  CUTLASS_HOST_DEVICE Sm100Callbacks(const Params& params, const SharedStorage& staged)
      : params_(params), staged_(const_cast<SharedStorage&>(staged)) {}

  __device__ bool is_C_load_needed() const { return kHasSource && params_.beta != 0; }
  __device__ bool is_producer_load_needed() const { return is_C_load_needed(); }

  template <class Context>
  __device__ auto get_producer_load_callbacks(const Context&) {
    return cutlass::epilogue::fusion::EmptyProducerLoadCallbacks{};
  }

  template <bool, class Context>
  __device__ auto get_consumer_store_callbacks(const Context& context) {
    return TileCallbacks<Context>{{}, *this, context};
  }

 private:
  template <class Context>
  struct TileCallbacks : cutlass::epilogue::fusion::EmptyConsumerStoreCallbacks {
    const Sm100Callbacks& owner;
    Context context;

    // This runs while the tile is still being multiplied.
    __device__ void begin() {
      if (!begin_sync_needed()) return;
      owner.params_.fusion.template stage<128>(owner.staged_, context.thread_idx, corner());
    }

    __device__ Position corner() const {
      const auto tile = context.tile_coord_mnkl;
      return {cute::get<0>(tile) * Rows, cute::get<1>(tile) * Columns};
    }

    __device__ bool begin_sync_needed() const { return owner.params_.fusion.is_needed(); }

    template <class Sum, int Size>
    __device__ __forceinline__ auto visit(const cutlass::Array<Sum, Size>& sums, int fragment,
                                          int subtile_m, int subtile_n) {
      using namespace cute;
      const Fusion<Spec>& fusion = owner.params_.fusion;
      cutlass::Array<Number, Size> results;
      if (fusion.is_needed()) {
        // CUTLASS's coordinates are relative to this thread's first.
        const auto first = context.residue_cD - context.residue_tCcD;
        Tensor offsets = context.tCcD(_, _, _, subtile_m, subtile_n);
        results = fusion.template apply<Size, 1>(owner.staged_, sums, corner(), [&](int i) {
          const auto offset = offsets(fragment * Size + i);
          return Position{get<0>(first) + get<0>(offset), get<1>(first) + get<1>(offset)};
        });
      } else {
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < Size; ++i) results[i] = fusion.alpha() * Number(sums[i]);
      }
      if constexpr (kHasSource) {
        if (owner.is_C_load_needed()) {
          CUTLASS_PRAGMA_UNROLL
          for (int i = 0; i < Size; ++i) {
            results[i] =
                fma(owner.params_.beta, Number(context.tCrC(fragment * Size + i)), results[i]);
          }
        }
      }
      return cutlass::NumericArrayConverter<typename Spec::ElementD, Number, Size>{}(results);
    }
  };

  const Params& params_;
  SharedStorage& staged_;
};

}  // namespace cutlass_rs
