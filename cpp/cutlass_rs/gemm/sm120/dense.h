// The collectives of a dense sm120 kernel.
#pragma once

// With this, the kernel asks its scheduler what only Hopper's can answer. The macro for sm100 keeps
// the wait for the previous kernel.
#undef CUTLASS_ENABLE_GDC_FOR_SM90

#include "cutlass_rs/gemm/given_params.h"
#include "cutlass_rs/gemm/microscaled.h"
#include "cutlass_rs/gemm/sm120/epilogue.h"

namespace cutlass_rs {

// CUTLASS's Sm90TmaWarpSpecializedAdapter completes this.
template <class Spec>
class Sm120DenseEpilogue : public GivenParams<Ending<Spec>> {
 public:
  using ElementC = typename Spec::ElementC;
  using ElementD = typename Spec::ElementD;
  using StrideD = cutlass::detail::TagToStrideC_t<typename Spec::LayoutD>;
  using StrideC = StrideD;
  using SharedStorage = typename Sm120Epilogue<Spec>::Shared;

  __device__ explicit Sm120DenseEpilogue(const Ending<Spec>& ending) : ending_(ending) {}

  template <class Shape, class Tile, class Coordinates, class Sums, class Mma, class Residue>
  __device__ __forceinline__ void operator()(Shape, Tile, Coordinates tile, const Sums& sums,
                                             Mma mma, Residue, int thread, char* shared) const {
    Sm120Epilogue<Spec>::finish(ending_, tile, cute::get<3>(tile), sums, mma, thread,
                                *reinterpret_cast<SharedStorage*>(shared));
  }

 private:
  const Ending<Spec>& ending_;
};

template <class Spec>
struct Sm120Collectives {
  using Scaling = Microscaled<cutlass::arch::Sm120>;
  using Mainloop = Scaling::Mainloop<Spec>;
  using Epilogue = cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter<
      Sm120DenseEpilogue<Spec>>;

  static void translate(const Problem& from, typename Mainloop::Arguments& mainloop,
                        Ending<Spec>& epilogue) {
    Scaling::translate<Spec>(from, mainloop);
    epilogue = {Fusion<Spec>(from), DirectStore<Spec>(from)};
  }

  // Few tokens go to the streaming kernel, which is the one that gains from prefetching.
  template <class Gemm, class Params>
  static __device__ void prefetch(const Params&) {}
};

template <class Spec>
using DenseSm120 = Dense<Spec, Sm120Collectives<Spec>>;

}  // namespace cutlass_rs
