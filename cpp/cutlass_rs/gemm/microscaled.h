// CUTLASS's mainloops whose tensor cores apply NVFP4's and MX's scales.
#pragma once

#include "cutlass_rs/gemm/dense.h"

namespace cutlass_rs {

template <class Arch>
struct Microscaled {
  // A value's type and its scale's.
  template <class Spec, class Element>
  using Pair =
      cute::conditional_t<Spec::kScaleGroup == 16, cutlass::nv_float4_t<Element>,
                          cute::conditional_t<kBits<Element> == 4, cutlass::mx_float4_t<Element>,
                                              cutlass::mx_float8_t<Element>>>;

  template <class Spec, class LayoutA = typename Spec::LayoutA,
            class LayoutB = typename Spec::LayoutB>
  using Mainloop = StockMainloop<Spec, Arch, cutlass::arch::OpClassBlockScaledTensorOp,
                                 Pair<Spec, typename Spec::ElementA>, LayoutA,
                                 Pair<Spec, typename Spec::ElementB>, LayoutB>;

  // A pointer to a layout asks for it.
  template <class Spec>
  using ArrayMainloop = Mainloop<Spec, typename Spec::LayoutA*, typename Spec::LayoutB*>;

  template <class Spec, class MainloopArguments>
  static void translate(const Problem& from, MainloopArguments& to) {
    using Config = typename Mainloop<Spec>::Sm1xxBlkScaledConfig;
    using Pointer = decltype(to.ptr_SFA);
    const auto shape = cute::make_shape(from.m, from.n, cute::max(from.k, 1), 1);
    const Blocks& a = Spec::kSwapped ? from.channel_blocks : from.token_blocks;
    const Blocks& b = Spec::kSwapped ? from.token_blocks : from.channel_blocks;
    to.ptr_SFA = reinterpret_cast<Pointer>(a.address);
    to.ptr_SFB = reinterpret_cast<Pointer>(b.address);
    to.layout_SFA = Config::tile_atom_to_shape_SFA(shape);
    to.layout_SFB = Config::tile_atom_to_shape_SFB(shape);
  }
};

}  // namespace cutlass_rs
