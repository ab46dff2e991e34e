// A persistent kernel for Hopper and sm100, whose tile, cluster and schedule are chosen for each
// call.
//
// The operands arrive swapped: A is the weights, in atoms of 64 rows, and B the tokens, in
// steps of 8. Two consumer warpgroups either share each tile's rows, or take turns at whole tiles
// so that one stores while the other multiplies.
//
// Blocks of a cluster multicast both operands, and can split K and add up through distributed
// shared memory. Like the decode kernel, it pulls its first weights into L2 while the previous
// kernel ends.
//
// Narrow weights come as records, which the consumers expand in registers.
//
// `Spec::Mainloop` has all that depends on the tensor cores' instruction.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "cutlass_rs/common/with_constant.h"
#include "cutlass_rs/gemm/elastic/consumer.h"
#include "cutlass_rs/gemm/elastic/producer.h"

namespace cutlass_rs::elastic {

template <class Spec>
class Kernel {
  using Store = Epilogue<Spec>;

  static constexpr int kConsumerWarps = 4 * kConsumers;
  static_assert(Spec::kChunkTokens == kChunkTokens, "the planner models another size");

 public:
  using Params = elastic::Params<Spec>;
  // Those of the nominal tile. A call has as many as its own tile leaves room for.
  static constexpr int kStages = Spec::kStages;
  static constexpr int kThreads = (kConsumers + 1) * kWarpgroup;
  static constexpr int kMinBlocks = 1;
  static constexpr int kSharedBytes = Spec::kSharedBytes;
  static_assert(sizeof(Shared<Spec>) <= kSharedBytes, "too much shared memory");

  static size_t workspace_bytes(const ProductArguments&) { return 0; }

  static Params params(const ProductArguments& arguments) {
    const Problem& from = arguments.problem;
    const Tiles tiles(arguments);
    const Side rows = tiles.rows, tokens = tiles.tokens;
    const int stage_bytes = weight_bytes<Spec>(tiles) +
                            tokens.tile * kDepth<Spec> / kSlabDepth<Spec> * kSpanBytes +
                            2 * Microscales<Spec>::kBytes;
    const Slicing slicings[] = {{rows, tokens.cluster, kTransposesWeights<Spec>},
                                {tokens, rows.cluster, false}};
    const typename Store::Params store(from);
    const int stages = arguments.elastic.stages;
    return {tiles,
            {slicings[0], slicings[1]},
            stages,
            stage_bytes,
            std::max(1, (from.k + kDepth<Spec> - 1) / kDepth<Spec>),
            arguments.prefetch_steps,
            arguments.elastic.is_pingpong,
            tokens.clusters() == 1,
            stages * stage_bytes > Spec::kPipelineBytes,
            store,
            decltype(Params::scales)(from),
            from.a,
            {kIsNarrow<Spec> ? Descriptors{}
                             : Descriptors::of<Weight<Spec>>(from.a, from, rows, slicings[0],
                                                             kTransposesWeights<Spec>),
             Descriptors::of<Token<Spec>>(from.b, from, tokens, slicings[1], false)},
            store.reads_source() ? Store::describe(from.c, from) : CUtensorMap{},
            Store::describe(from.d, from)};
  }

  static dim3 grid(const Params& params) { return params.tiles.grid(); }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared<Spec>& shared = *reinterpret_cast<Shared<Spec>*>(memory);
    const int warp = cutlass::canonical_warp_idx_sync(), warpgroup = warp / 4;
    if (cute::elect_one_sync()) initialize(params, shared, warp);
    __syncwarp();
    // Each warp waits only when it first needs a barrier.
    cute::cluster_arrive_relaxed();

    const Block<Spec> block(params, shared);
    if (warpgroup == 0) {
      cutlass::arch::warpgroup_reg_dealloc<40>();
      warp < 2 ? produce(block, /*is_weights=*/warp == 0) : stage_vectors(block, warp - 2);
    } else {
      cutlass::arch::warpgroup_reg_alloc<232>();
      const Consumer<Spec> consumer(block, warpgroup - 1);
      with_constant<kIsMicroscaled<Spec> ? 2 : 1, Spec::kMostAtoms>(
          consumer.atoms, [&](auto atoms) CUTLASS_LAMBDA_FUNC_INLINE {
            consume<decltype(atoms)::value>(consumer);
          });
    }
  }

 private:
  // One thread of each warp takes a part, since nothing hides this time.
  static __device__ __forceinline__ void initialize(const Params& params, Shared<Spec>& shared,
                                                    int warp) {
    const int readers =
        (params.is_pingpong ? 1 : kConsumers) * Spec::Mainloop::template kReleases<Spec>;
    if (warp < 2) {
      if (!kIsNarrow<Spec> || warp == 1) params.operands[warp].prefetch();
      if (warp == 0) Barrier::init(&shared.started, 1);
      if (warp == 1) shared.mainloop.initialize();
    } else if (warp < 4) {
      Barrier::init(&shared.vectors_full[warp - 2], 32);
      Barrier::init(&shared.vectors_empty[warp - 2], kWarpgroup);
      shared.store[warp - 2].initialize();
    } else {
      static_assert(Spec::kMostStages % kConsumerWarps == 0);
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Spec::kMostStages / kConsumerWarps; ++i) {
        const int stage = i * kConsumerWarps + warp - 4;
        FullBarrier::init(&shared.full[stage],
                          2 + (Spec::kBlockwise ? Scales<Spec>::kArrivals : 0));
        Barrier::init(&shared.empty[stage], readers * peers(params.tiles));
      }
    }
    cutlass::arch::fence_barrier_init();
  }
};

}  // namespace cutlass_rs::elastic
