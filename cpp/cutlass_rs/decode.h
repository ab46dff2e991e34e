// A Hopper kernel for few tokens, where the job is to stream the weights.
//
// The operands arrive swapped: A is the weights, whose rows fill wgmma's fixed 64, and B the
// tokens. A block takes one tile of weight rows. Blocks along a cluster's x share the tokens by
// multicast, and blocks along its y each take a range of K and add up through distributed shared
// memory.
//
// The tile's size is a limit. Rows are dealt out evenly so that every SM streams, and a block loads
// only the rows and tokens that it has. It multiplies the whole tile, and ignores the other sums.
//
// Memory would idle between two such kernels, while one reduces and the next starts. So a block
// lets the next kernel start as it issues its last load, and that kernel spends the wait pulling
// its first weights into L2. L2 is coherent, so this is safe even if the previous kernel writes
// them.
#pragma once

#include <cute/tensor.hpp>
#include <cute/arch/cluster_sm90.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/pipeline/sm90_pipeline.hpp>

#include "cutlass_rs/box_load.h"
#include "cutlass_rs/dependent_launch.h"
#include "cutlass_rs/direct_epilogue.h"

namespace cutlass_rs {

template <class Spec>
class Decode {
  // Reading `float` as tf32 makes TMA round it.
  using Element = cute::conditional_t<cute::is_same_v<typename Spec::ElementA, float>,
                                      cutlass::tfloat32_t, typename Spec::ElementA>;
  using Epilogue = DirectEpilogue<typename Spec::ElementC, typename Spec::ElementD>;
  using FullBarrier = cutlass::arch::ClusterTransactionBarrier;
  using EmptyBarrier = cutlass::arch::ClusterBarrier;

  static constexpr int kRows = cute::size<0>(typename Spec::Tile{});
  static constexpr int kTokens = cute::size<1>(typename Spec::Tile{});
  static constexpr int kDepth = cute::size<2>(typename Spec::Tile{});
  static constexpr int kSharers = cute::size<0>(typename Spec::Cluster{});
  static constexpr int kConsumers = Spec::kConsumers;
  static constexpr int kConsumerThreads = 128 * kConsumers;

 public:
  static constexpr int kStages = Spec::kStages;

 private:
  using Mma = decltype(cute::make_tiled_mma(
      cute::GMMA::ss_op_selector<Element, Element, float, typename Spec::Tile>(),
      cute::Layout<cute::Shape<cute::Int<kConsumers>, cute::_1, cute::_1>>{}));

  template <int Lines>
  using Stages = decltype(cute::tile_to_shape(
      cute::GMMA::Layout_K_SW128_Atom<Element>{},
      cute::Shape<cute::Int<Lines>, cute::Int<kDepth>, cute::Int<kStages>>{}));

  // The padding spreads a warp's accumulators over all banks.
  static constexpr int kSumsStride = kRows + 4;
  using Sums = cute::Layout<cute::Shape<cute::Int<kRows>, cute::Int<kTokens>>,
                            cute::Stride<cute::_1, cute::Int<kSumsStride>>>;

  struct Shared {
    union {
      struct {
        cute::ArrayEngine<Element, cute::cosize_v<Stages<kRows>>> weights;
        cute::ArrayEngine<Element, cute::cosize_v<Stages<kTokens>>> tokens;
      } stages;
      float sums[kTokens * kSumsStride];
    };
    uint64_t full[kStages], empty[kStages];
  };

 public:
  struct Params {
    BoxLoad<Element, kRows, kDepth> weights;
    BoxLoad<Element, kTokens, kDepth> tokens;
    Epilogue epilogue;
    dim3 grid;
    int block_rows, sharer_tokens, all_tokens, all_steps, splits, prefetch_steps;
    bool weights_are_read_once;
  };

  // The consumer warpgroups, then one producer warp.
  static constexpr int kThreads = kConsumerThreads + 32;
  static constexpr int kMinBlocks = 1;
  static constexpr int kSharedBytes = sizeof(Shared);
  static_assert(kSharedBytes <= 227 * 1024, "too much shared memory");

  static size_t workspace_bytes(const Arguments&) { return 0; }

  static Params params(const Arguments& from) {
    using cute::ceil_div;
    const int token_tiles = ceil_div(from.n, kTokens);
    const int sharer_tokens = ceil_div(int64_t{from.n}, token_tiles * kSharers);
    const int block_rows = rows_per_block(from, int64_t{token_tiles} * from.batch);
    // With K = 0 each operand is a single zero, and TMA fills the rest of the one step.
    const auto extent = [&](int whole) { return from.k == 0 ? 1 : whole; };
    return {{from.a, extent(from.m), extent(from.k), extent(from.batch), block_rows},
            {from.b, extent(from.n), extent(from.k), extent(from.batch), sharer_tokens},
            Epilogue(from),
            dim3(ceil_div(from.m, block_rows * kSharers) * kSharers, token_tiles * from.splits,
                 from.batch),
            block_rows,
            sharer_tokens,
            from.n,
            ceil_div(extent(from.k), kDepth),
            from.splits,
            from.prefetch_steps,
            token_tiles == 1};
  }

  static dim3 grid(const Params& params) { return params.grid; }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Work work(params);
    const bool is_producer = cutlass::canonical_warp_idx_sync() == kConsumerThreads / 32;

    if (is_producer && cute::elect_one_sync()) {
      params.weights.prefetch_descriptor();
      params.tokens.prefetch_descriptor();
      for (int stage = 0; stage < kStages; ++stage) {
        FullBarrier::init(&shared.full[stage], 1);
        EmptyBarrier::init(&shared.empty[stage], kConsumers * kSharers);
      }
      cutlass::arch::fence_barrier_init();
    }
    synchronize(kSharers > 1);

    if (!is_producer) {
      consume(work, shared);
    } else if (cute::elect_one_sync()) {
      produce(params, work, shared);
    }
    __syncwarp();
    wait_for_previous_kernel();

    synchronize(kSharers > 1 || params.splits > 1);
    reduce_and_store(params, work, shared);
    if (params.splits > 1) {
      // A block's shared memory must outlive its peers' reads.
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }
  }

 private:
  // The fewest rows that need no more waves than whole tiles would. `passes` is how many times the
  // rows are covered.
  static int rows_per_block(const Arguments& from, int64_t passes) {
    const int64_t clusters = cute::ceil_div(from.m, kRows * kSharers) * passes;
    const int64_t slots =
        cute::round_up(clusters, int64_t{from.max_active_clusters}) / passes * kSharers;
    return cute::round_up(cute::ceil_div(int64_t{from.m}, slots), 8);
  }

  // This block's part of the problem. Every split has at least one step.
  struct Work {
    int sharer, split, first_row, first_token, first_step, steps;

    __device__ explicit Work(const Params& params)
        : sharer(cute::block_id_in_cluster().x),
          split(cute::block_id_in_cluster().y),
          first_row(blockIdx.x * params.block_rows),
          first_token(cute::cluster_id_in_grid().y * kSharers * params.sharer_tokens),
          first_step(params.all_steps * split / params.splits),
          steps(params.all_steps * (split + 1) / params.splits - first_step) {}
  };

  static __device__ void synchronize(bool whole_cluster) {
    whole_cluster ? cute::cluster_sync() : __syncthreads();
  }

  template <int Lines, class Storage>
  static __device__ auto staged(Storage& storage) {
    return make_tensor(cute::make_smem_ptr(storage.begin()), Stages<Lines>{});
  }

  static __device__ void produce(const Params& params, const Work& work, Shared& shared) {
    using namespace cute;
    for (int step = 0; step < min(work.steps, params.prefetch_steps); ++step) {
      params.weights.prefetch(work.first_row, work.first_step + step, blockIdx.z);
    }
    wait_for_previous_kernel();

    // Weights that are read once should not push the tokens, or the next weights, out of L2.
    const auto keep = uint64_t(TMA::CacheHintSm90::EVICT_NORMAL);
    const auto hint =
        params.weights_are_read_once ? uint64_t(TMA::CacheHintSm90::EVICT_FIRST) : keep;
    const uint16_t sharers = ((1 << kSharers) - 1) << (work.split * kSharers);
    const int own_token = work.sharer * params.sharer_tokens;
    const int stage_bytes =
        (params.block_rows + kSharers * params.sharer_tokens) * kDepth * sizeof(Element);

    cutlass::PipelineState<kStages> slot(0, /*phase=*/1, 0);
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, ++slot) {
      uint64_t* full = &shared.full[slot.index()];
      Element* weights = shared.stages.weights.begin() + slot.index() * kRows * kDepth;
      Element* tokens = shared.stages.tokens.begin() + slot.index() * kTokens * kDepth +
                        own_token * (128 / sizeof(Element));
      EmptyBarrier::wait(&shared.empty[slot.index()], slot.phase());
      FullBarrier::arrive_and_expect_tx(full, stage_bytes);
      params.weights.template load<SM90_TMA_LOAD_3D>(weights, work.first_row, step, blockIdx.z,
                                                     full, hint);
      if constexpr (kSharers == 1) {
        params.tokens.template load<SM90_TMA_LOAD_3D>(tokens, work.first_token, step, blockIdx.z,
                                                      full, keep);
      } else {
        params.tokens.template load<SM90_TMA_LOAD_MULTICAST_3D>(
            tokens, work.first_token + own_token, step, blockIdx.z, full, sharers, keep);
      }
    }
    start_next_kernel();
  }

  // Multiplies this block's range of K, and leaves the sums in shared memory.
  static __device__ void consume(const Work& work, Shared& shared) {
    using namespace cute;
    Mma mma;
    auto group = mma.get_slice(cutlass::canonical_warp_group_idx() * 128);
    Tensor weights = group.partition_fragment_A(staged<kRows>(shared.stages.weights));
    Tensor tokens = group.partition_fragment_B(staged<kTokens>(shared.stages.tokens));
    Tensor sums = partition_fragment_C(mma, shape(Sums{}));

    cutlass::PipelineState<kStages> slot, finished;
    const auto multiply_next_stage = [&] {
      FullBarrier::wait(&shared.full[slot.index()], slot.phase());
      warpgroup_fence_operand(sums);
      warpgroup_arrive();
      CUTLASS_PRAGMA_UNROLL
      for (int k = 0; k < size<2>(weights); ++k) {
        gemm(mma, weights(_, _, k, slot.index()), tokens(_, _, k, slot.index()), sums);
        mma.accumulate_ = GMMA::ScaleOut::One;
      }
      warpgroup_commit_batch();
      ++slot;
    };
    // One stage is always in flight. Each warp of a group tells one sharer when a stage is free.
    const int warp = threadIdx.x / 32 % 4;
    const bool releases = threadIdx.x % 32 == 0 && warp < kSharers;
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    multiply_next_stage();
    warpgroup_fence_operand(sums);
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 1; step < work.steps; ++step, ++finished) {
      multiply_next_stage();
      warpgroup_wait<1>();
      warpgroup_fence_operand(sums);
      EmptyBarrier::arrive(&shared.empty[finished.index()], work.split * kSharers + warp, releases);
    }
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);

    // The sums overwrite stages that another warp may still be reading.
    cutlass::arch::NamedBarrier::sync(kConsumerThreads, 0);
    copy(sums,
         mma.get_slice(threadIdx.x).partition_C(make_tensor(make_smem_ptr(shared.sums), Sums{})));
  }

  // Each split finishes an equal share of the tile, adding in one order so that results repeat.
  static __device__ void reduce_and_store(const Params& params, const Work& work, Shared& shared) {
    constexpr int kRunsPerToken = kRows / Epilogue::kRun;
    // Remote loads are slow to answer, so a large tile keeps several in flight.
    constexpr int kInFlight = kRows * kTokens >= 4096 ? 4 : 1;
    const int tokens = min(kSharers * params.sharer_tokens, params.all_tokens - work.first_token);
    const int runs = max(tokens, 0) * kRunsPerToken;
    const int end = runs * (work.split + 1) / params.splits;

    for (int first = runs * work.split / params.splits + threadIdx.x; first < end;
         first += kInFlight * kThreads) {
      typename Epilogue::Run totals[kInFlight] = {};
      for (int split = 0; split < params.splits; ++split) {
        const uint32_t sums = cute::set_block_rank(cute::cast_smem_ptr_to_uint(shared.sums),
                                                   split * kSharers + work.sharer);
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          const int run = min(first + i * kThreads, end - 1);
          add_remote(totals[i], sums + sizeof(float) * Sums{}(run % kRunsPerToken * Epilogue::kRun,
                                                              run / kRunsPerToken));
        }
      }
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int run = first + i * kThreads, row = run % kRunsPerToken * Epilogue::kRun;
        if (run < end && row < params.block_rows) {
          params.epilogue.store(totals[i], work.first_row + row,
                                work.first_token + run / kRunsPerToken, blockIdx.z);
        }
      }
    }
  }

  static __device__ void add_remote(typename Epilogue::Run& total, uint32_t address) {
    float4 part;
    asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(part.x), "=f"(part.y), "=f"(part.z), "=f"(part.w)
                 : "r"(address));
    total[0] += part.x;
    total[1] += part.y;
    total[2] += part.z;
    total[3] += part.w;
  }
};

}  // namespace cutlass_rs
