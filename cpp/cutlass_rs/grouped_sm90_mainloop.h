// What a grouped sm90 kernel adds to CUTLASS's array mainloop.
#pragma once

#include "cutlass_rs/dense.h"
#include "cutlass_rs/group_tables.h"
#include "cutlass_rs/sm90_mainloop.h"

namespace cutlass_rs {

// What a block needs to guess its first weights, before the tables are ready.
struct Lookahead {
  const int* offsets;
  int experts, tiles_per_expert, steps;

  // The expert that is number `rank` of those with rows, or -1. A whole warp calls it. The offsets
  // may still be being written, so the answer is only fit for a hint, and they must stay out of L1.
  __device__ int active_expert(int rank) const {
    constexpr int kMostSearched = 512;
    for (int first = 0; first < min(experts, kMostSearched); first += 32) {
      const int expert = first + threadIdx.x % 32;
      const bool has_rows =
          expert < experts && __ldcg(offsets + expert) < __ldcg(offsets + expert + 1);
      const unsigned active = __ballot_sync(~0u, has_rows);
      if (rank < __popc(active)) return first + __fns(active, 0, rank + 1);
      rank -= __popc(active);
    }
    return -1;
  }
};

// For each new problem, the array mainloop's producer rewrites both TMA descriptors, and loads
// nothing meanwhile. Experts need none of that: their tokens are rows of one matrix and their
// weights a batch, so `Whole`, a dense mainloop, loads them at other coordinates. A tile then also
// reads the next expert's rows, whose sums are never stored.
template <class Spec, class Array, class Whole>
class ExpertMainloop : public Array {
  using WholeShape = cute::Shape<int, int, int, int>;

 public:
  using typename Array::MainloopPipeline;
  using typename Array::PipelineState;

  struct Arguments : Array::Arguments {
    const GroupShape* loaded_shapes;
    const cutlass_rs::Arguments* problems;
    // Null if the problems are listed.
    const int* first_rows = nullptr;
    Lookahead lookahead = {};
    WholeShape whole_shape;
    typename Whole::Arguments whole;
  };

  struct Params : Array::Params {
    const GroupShape* loaded_shapes;
    const cutlass_rs::Arguments* problems;
    const int* first_rows;
    Lookahead lookahead;
    typename Whole::Params whole;
  };

  template <class Shapes>
  static Params to_underlying_arguments(const Shapes& shapes, const Arguments& from,
                                        void* workspace) {
    Params params = {Array::to_underlying_arguments(shapes, from, workspace),
                     from.loaded_shapes,
                     from.problems,
                     from.first_rows,
                     from.lookahead,
                     {}};
    if (from.first_rows) {
      params.whole = Whole::to_underlying_arguments(from.whole_shape, from.whole, nullptr);
    }
    return params;
  }

  // Memory would idle while the setup kernel runs. So one warp of each block pulls into L2 the
  // start of the tile that it gets if each expert has one tile of tokens.
  static __device__ void prefetch_weights(const Params& params) {
    using namespace cute;
    const Lookahead& lookahead = params.lookahead;
    if (lookahead.steps == 0) return;
    const int block = blockIdx.x + blockIdx.y * gridDim.x;
    const int expert = lookahead.active_expert(block / lookahead.tiles_per_expert);
    if (expert < 0 || threadIdx.x % 32 != 0) return;
    const auto& load = params.whole.tma_load_a;
    Tensor tiles = get<0>(Whole{}.load_init(WholeShape{}, params.whole));
    Tensor steps = load.get_slice(block_id_in_cluster().y)
                       .partition_S(tiles(_, _, block % lookahead.tiles_per_expert, _, expert));
    for (int step = 0; step < lookahead.steps; ++step) cute::prefetch(load, steps(_, _, _, step));
  }

  // The producer calls this before any of what follows.
  template <class... Rest>
  __device__ auto tensormaps_init(const Params& params, Rest&&... rest) {
    is_listed_ = !params.first_rows;
    return Array::tensormaps_init(params, rest...);
  }

  template <class Storage, class Maps, class Shape>
  __device__ __forceinline__ void tensormaps_perform_update(Storage& shared, const Params& params,
                                                            const Maps& maps, Shape, int group) {
    if (is_listed_)
      Array::tensormaps_perform_update(shared, params, maps, params.loaded_shapes[group], group);
  }

  template <class... All>
  __device__ __forceinline__ void tensormaps_cp_fence_release(All&&... all) {
    if (is_listed_) Array::tensormaps_cp_fence_release(all...);
  }

  template <class Maps>
  __device__ __forceinline__ void tensormaps_fence_acquire(const Maps& maps) {
    if (is_listed_) Array::tensormaps_fence_acquire(maps);
  }

  // A loading warp is told of each new problem here, and nowhere else.
  template <class Inputs, class Shape>
  __device__ Inputs tensors_perform_update(const Inputs& inputs, const Params&, Shape, int group) {
    group_ = group;
    return inputs;
  }

  template <class Inputs, class Maps, class Tile, class Step>
  __device__ __forceinline__ void load(const Params& params, MainloopPipeline pipeline,
                                       PipelineState slot, const Inputs& inputs, const Maps& maps,
                                       const Tile& tile, Step step, int steps, int lane,
                                       uint32_t rank, typename Array::TensorStorage& shared) {
    using namespace cute;
    if (is_listed_) {
      return Array::load(params, pipeline, slot, inputs, maps, tile, step, steps, lane, rank,
                         shared);
    }
    static_assert(sizeof(shared) == sizeof(typename Whole::TensorStorage));
    // These are coordinates, so their extents do not matter.
    const auto [a, b] = Whole{}.load_init(WholeShape{}, params.whole);
    const auto from_row = [](int row, auto tiles) {
      return domain_offset(make_coord(row, 0, 0, 0, 0), tiles);
    };
    const int first = params.first_rows[group_];
    Whole{}.load(params.whole, pipeline, slot,
                 make_tuple(from_row(Spec::kSwapped ? 0 : first, a),
                            from_row(Spec::kSwapped ? first : 0, b)),
                 replace<3>(tile, group_), step, steps, lane, rank,
                 reinterpret_cast<typename Whole::TensorStorage&>(shared));
  }

 protected:
  int group_ = 0;

 private:
  bool is_listed_ = false;
};

// Takes each tile's scales from its problem. `Stock` is an ExpertMainloop.
template <class Spec, class Stock>
struct GroupedBlockwiseMainloop : BlockwiseMainloop<Spec, Stock> {
  using Base = BlockwiseMainloop<Spec, Stock>;
  using typename Base::Params;

  template <class Shapes>
  static Params to_underlying_arguments(const Shapes& shapes, const typename Base::Arguments& from,
                                        void* workspace) {
    return {Stock::to_underlying_arguments(shapes, from, workspace), {}};
  }

  template <class Pipeline, class Slot, class Inputs, class Tile, class Step>
  __device__ __forceinline__ void load_auxiliary(const Params& params, Pipeline pipeline, Slot slot,
                                                 const Inputs&, const Tile& tile, Step step,
                                                 int steps, int, uint32_t,
                                                 typename Base::TensorStorage& shared) {
    const typename Base::Scales scales(params.problems[this->group_]);
    Base::load_scales(scales, pipeline, slot, tile, step, steps, shared);
  }
};

}  // namespace cutlass_rs
