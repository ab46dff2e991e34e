// A warpgroup that attends for 64 rows of each tile.
//
// Exponentials take half as long as the products, so they are hidden twice over. A step's scores
// are issued with the last step's values, and its softmax runs while those multiply. And the
// warpgroups take turns to issue, so that one's softmax runs beside another's products.
#pragma once

#include "cutlass_rs/attention/sm90/pipeline.h"
#include "cutlass_rs/attention/output.h"

namespace cutlass_rs::attention::sm90 {

template <class Spec>
class Consumer {
  using Element = typename Spec::Element;
  using Rows = cute::Int<kWarpgroupRows>;
  using Keys = cute::Int<Spec::kKeys>;
  using Columns = cute::Int<Spec::kHeadSize>;
  using Major = cute::GMMA::Major;
  using Scoring = decltype(cute::make_tiled_mma(
      cute::GMMA::ss_op_selector<Element, Element, float, cute::Shape<Rows, Keys, Columns>>()));
  using Weighing = decltype(cute::make_tiled_mma(
      cute::GMMA::rs_op_selector<Element, Element, float, cute::Shape<Rows, Columns, Keys>,
                                 Major::K, Major::MN>()));
  using Products = decltype(cute::partition_fragment_C(Scoring{}, cute::Shape<Rows, Keys>{}));
  using Outputs = decltype(cute::partition_fragment_C(Weighing{}, cute::Shape<Rows, Columns>{}));
  using Weights = decltype(cute::make_tensor<Element>(
      cute::partition_shape_A(Weighing{}, cute::Shape<Rows, Keys>{})));

  static constexpr int kConsumers = Spec::kRows / kWarpgroupRows;

 public:
  __device__ Consumer(const Call& call, Shared<Spec>& shared, int index)
      : call_(call), shared_(shared), index_(index) {}

  __device__ __forceinline__ void run() {
    if (is_last()) pass_turn();
    for (uint32_t round = 0;; ++round) {
      shared_.query_barriers.await_full(round);
      const Tile& tile = shared_.tiles[round % 2];
      if (uniform(tile.sequence.queries) == 0) return;
      const int first_row = index_ * kWarpgroupRows + threadIdx.x / 32 % 4 * 16;
      Softmax softmax;
      softmax.start(call_, tile, first_row);
      Outputs outputs;
      cute::clear(outputs);
      const Range steps = tile.keys.in_steps_of(Spec::kKeys);
      if (uniform(steps.size()) > 0) {
        attend({uniform(steps.first), uniform(steps.end)}, uniform(tile.sequence.keys), round,
               softmax, outputs);
      } else {
        shared_.query_barriers.release(round);
      }
      store_rows<Spec>(call_, tile, first_row, softmax, outputs);
    }
  }

 private:
  // The compiler then knows that the whole warp has the same number.
  static __device__ int uniform(int number) { return __shfl_sync(kWholeWarp, number, 0); }

  __device__ __forceinline__ void attend(Range steps, int keys, uint32_t round, Softmax& softmax,
                                         Outputs& outputs) {
    Products scores;
    Weights weights;
    int first_key = (steps.end - 1) * Spec::kKeys;
    shared_.key_barriers.await_full(turn_);
    score(scores, turn_);
    await<0>(scores);
    shared_.key_barriers.release(turn_);
    softmax.weigh<Spec::kKeys>(call_, scores, first_key, keys);
    round_weights(scores, weights);
    if (keys - first_key < Spec::kKeys) clear_values_from(keys - first_key);

    const auto has_more = [&] { return first_key > steps.first * Spec::kKeys; };
    if (has_more()) shared_.key_barriers.await_full(turn_ + 1);
#pragma unroll 1
    for (; has_more(); ++turn_) {
      first_key -= Spec::kKeys;
      await_turn();
      score(scores, turn_ + 1);
      accumulate(weights, outputs);
      pass_turn();
      await<1>(scores);
      shared_.key_barriers.release(turn_ + 1);
      const float2 factors = softmax.weigh<Spec::kKeys>(call_, scores, first_key, keys);
      // Waiting here also keeps ptxas from moving the next wait above the exponentials.
      cute::warpgroup_fence_operand(scores);
      if (has_more()) shared_.key_barriers.await_full(turn_ + 2);
      await<0>(outputs);
      shared_.value_barriers.release(turn_);
      round_weights(scores, weights);
      Softmax::rescale<Spec::kHeadSize>(outputs, factors);
    }
    shared_.query_barriers.release(round);
    accumulate(weights, outputs);
    await<0>(outputs);
    shared_.value_barriers.release(turn_++);
  }

  __device__ __forceinline__ void score(Products& scores, uint32_t turn) const {
    using namespace cute;
    using Atom = GMMA::Layout_K_SW128_Atom<Element>;
    const Tensor all = make_tensor(make_smem_ptr(shared_.queries),
                                   tile_to_shape(Atom{}, Shape<Int<Spec::kRows>, Columns>{}));
    const Tensor queries = local_tile(all, Shape<Rows, Columns>{}, make_coord(index_, _0{}));
    const Tensor keys = make_tensor(make_smem_ptr(shared_.keys[turn % Spec::kStages]),
                                    tile_to_shape(Atom{}, Shape<Keys, Columns>{}));
    Scoring mma;
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    const auto slice = mma.get_slice(0);
    multiply(mma, slice.partition_fragment_A(queries), slice.partition_fragment_B(keys), scores);
  }

  __device__ __forceinline__ void accumulate(Weights& weights, Outputs& outputs) const {
    using namespace cute;
    const Tensor values = make_tensor(make_smem_ptr(shared_.values[turn_ % Spec::kStages]),
                                      tile_to_shape(GMMA::Layout_MN_SW128_Atom<Element>{},
                                                    Shape<Columns, Keys>{}, Step<_2, _1>{}));
    shared_.value_barriers.await_full(turn_);
    warpgroup_fence_operand(weights);
    Weighing mma;
    multiply(mma, weights, mma.get_slice(0).partition_fragment_B(values), outputs);
  }

  template <class Mma, class A, class B, class Sums>
  static __device__ __forceinline__ void multiply(Mma mma, const A& a, const B& b, Sums& sums) {
    using namespace cute;
    warpgroup_fence_operand(sums);
    warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < size<2>(a); ++k) {
      gemm(mma, a(_, _, k), b(_, _, k), sums);
      mma.accumulate_ = GMMA::ScaleOut::One;
    }
    warpgroup_commit_batch();
  }

  template <int Pending, class Sums>
  static __device__ __forceinline__ void await(Sums& sums) {
    cute::warpgroup_wait<Pending>();
    cute::warpgroup_fence_operand(sums);
  }

  static __device__ __forceinline__ void round_weights(const Products& scores, Weights& weights) {
    auto words = cute::recast<uint32_t>(weights);
#pragma unroll
    for (int i = 0; i < Spec::kKeys / 4; ++i) {
      words[i] = pack<Element>(scores[2 * i], scores[2 * i + 1]);
    }
  }

  // What follows a sequence's last value may be NaN, which a weight of zero would not remove. Each
  // warpgroup writes the same zeros, and so waits for no other.
  __device__ __forceinline__ void clear_values_from(int first_row) const {
    constexpr int kAcross = kSpanBytes / sizeof(uint4);
    shared_.value_barriers.await_full(turn_);
    uint4* slabs = reinterpret_cast<uint4*>(shared_.values[turn_ % Spec::kStages]);
#pragma unroll 1
    for (int i = first_row * kAcross + threadIdx.x % kWarpgroup; i < Spec::kKeys * kAcross;
         i += kWarpgroup) {
#pragma unroll
      for (int slab = 0; slab < Spec::kHeadSize / kSlabColumns; ++slab) {
        slabs[slab * Spec::kKeys * kAcross + i] = {};
      }
    }
    cutlass::arch::fence_view_async_shared();
    cutlass::arch::NamedBarrier::sync(kWarpgroup, kConsumers + index_);
  }

  __device__ bool is_last() const { return index_ == working_consumers<Spec>(call_) - 1; }

  __device__ void await_turn() const { cutlass::arch::NamedBarrier::sync(2 * kWarpgroup, index_); }

  __device__ void pass_turn() const {
    cutlass::arch::NamedBarrier::arrive(2 * kWarpgroup, is_last() ? 0 : index_ + 1);
  }

  const Call& call_;
  Shared<Spec>& shared_;
  const int index_;
  // The steps whose values have been multiplied, over all tiles.
  uint32_t turn_ = 0;
};

}  // namespace cutlass_rs::attention::sm90
