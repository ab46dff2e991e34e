// What a grouped sm90 kernel adds to CUTLASS's array mainloop.
#pragma once

#include "cutlass_rs/gemm/dense.h"
#include "cutlass_rs/gemm/group_tables.h"
#include "cutlass_rs/gemm/sm90/mainloop.h"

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
    const Problem* problems;
    // Null if the problems are listed.
    const int* first_rows = nullptr;
    Lookahead lookahead = {};
    bool weights_are_read_once = false;
    WholeShape whole_shape;
    typename Whole::Arguments whole;
  };

  struct Params : Array::Params {
    const GroupShape* loaded_shapes;
    const Problem* problems;
    const int* first_rows;
    Lookahead lookahead;
    bool weights_are_read_once;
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
                     from.weights_are_read_once,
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
    const auto shifted = make_tuple(from_row(Spec::kSwapped ? 0 : first, a),
                                    from_row(Spec::kSwapped ? first : 0, b));
    auto& stages = reinterpret_cast<typename Whole::TensorStorage&>(shared);
    if constexpr (Spec::kSwapped && size(typename Spec::Cluster{}) == 1) {
      stream(params, pipeline, slot, get<0>(shifted)(_, _, get<0>(tile), _, group_),
             get<1>(shifted)(_, _, get<1>(tile), _, group_), steps, stages);
    } else {
      Whole{}.load(params.whole, pipeline, slot, shifted, replace<3>(tile, group_), step, steps,
                   lane, rank, stages);
    }
  }

 protected:
  int group_ = 0;

 private:
  // `Whole`'s loads, with a hint. Weights that are read once should leave L2 before anything else,
  // such as the tokens, the tables and the results.
  template <class Weights, class Tokens>
  static __device__ __forceinline__ void stream(const Params& params, MainloopPipeline pipeline,
                                                PipelineState slot, Weights weights, Tokens tokens,
                                                int steps, typename Whole::TensorStorage& stages) {
    using namespace cute;
    if (!elect_one_sync()) return;
    const auto& load_a = params.whole.tma_load_a;
    const auto& load_b = params.whole.tma_load_b;
    Tensor a = make_tensor(make_smem_ptr(stages.smem_A.data()), typename Whole::SmemLayoutA{});
    Tensor b = make_tensor(make_smem_ptr(stages.smem_B.data()), typename Whole::SmemLayoutB{});
    const auto hint = params.weights_are_read_once ? TMA::CacheHintSm90::EVICT_FIRST
                                                   : TMA::CacheHintSm90::EVICT_NORMAL;
    const auto load = [&](const auto& tma, auto from, auto to, int step, auto hint) {
      copy(tma.with(*pipeline.producer_get_barrier(slot), 0, hint),
           tma.get_slice(0).partition_S(from)(_, _, _, step),
           tma.get_slice(0).partition_D(to)(_, _, _, slot.index()));
    };
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step < steps; ++step, ++slot) {
      pipeline.producer_acquire(slot);
      load(load_a, weights, a, step, hint);
      load(load_b, tokens, b, step, TMA::CacheHintSm90::EVICT_NORMAL);
    }
  }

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
