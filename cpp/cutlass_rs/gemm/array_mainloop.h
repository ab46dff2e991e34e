// Blackwell's array mainloops, which edit their descriptors for each problem.
#pragma once

#include "cutlass_rs/gemm/grouped.h"

namespace cutlass_rs {

// Takes the descriptors' extents from a table of their own.
template <class Spec, class Array>
struct TableMainloop : Array {
  using Array::Array;
  using Shapes = cutlass::gemm::GroupProblemShape<GroupShape>;

  struct Arguments : Array::Arguments {
    GroupShape* loaded_shapes;
  };

  struct Params : Array::Params {
    GroupShape* loaded_shapes;
  };

  static void translate(const GroupTables<Spec>& tables, Arguments& to) {
    to.loaded_shapes = tables.loaded_shapes;
    if constexpr (Spec::kScaleGroup != 0) {
      to.ptr_SFA = reinterpret_cast<decltype(to.ptr_SFA)>(tables.a.scales);
      to.ptr_SFB = reinterpret_cast<decltype(to.ptr_SFB)>(tables.b.scales);
      to.layout_SFA = tables.a.scale_layouts;
      to.layout_SFB = tables.b.scale_layouts;
    }
  }

  template <class... Others>
  static Params to_underlying_arguments(const Shapes& shapes, const Arguments& from,
                                        const Others&... others) {
    return {Array::to_underlying_arguments(shapes, from, others...), from.loaded_shapes};
  }

  // sm100's kernels pass all the shapes.
  template <bool... Waits, class Storage, class Maps>
  __device__ __forceinline__ void tensormaps_perform_update(Storage& shared, const Params& params,
                                                            const Maps& maps, Shapes shapes,
                                                            int group) {
    shapes.problem_shapes = params.loaded_shapes;
    Array::template tensormaps_perform_update<Waits...>(shared, params, maps, shapes, group);
  }

  // sm120's pass the group's own.
  template <class Storage, class Maps, class... Extents>
  __device__ __forceinline__ void tensormaps_perform_update(Storage& shared, const Params& params,
                                                            const Maps& maps,
                                                            cute::tuple<Extents...>, int group) {
    Array::tensormaps_perform_update(shared, params, maps, params.loaded_shapes[group], group);
  }
};

}  // namespace cutlass_rs
