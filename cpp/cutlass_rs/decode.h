// A Hopper kernel for few tokens, where the job is to stream the weights.
//
// The operands arrive swapped: A is the weights, whose rows fill wgmma's fixed 64, and B the
// tokens. A block takes one tile of weight rows. Blocks along a cluster's x share the tokens by
// multicast, and blocks along its y each take a range of K and add up through distributed shared
// memory.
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
  using StageShape = cute::Shape<cute::Int<Lines>, cute::Int<kDepth>>;
  template <int Lines>
  using Stages = decltype(cute::tile_to_shape(cute::GMMA::Layout_K_SW128_Atom<Element>{},
                                              append(StageShape<Lines>{}, cute::Int<kStages>{})));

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

  template <int Lines, int Sharers>
  static auto make_load(const Matrix& matrix, cute::Shape<int, int, int> shape) {
    using namespace cute;
    using Op = conditional_t<Sharers == 1, SM90_TMA_LOAD, SM90_TMA_LOAD_MULTICAST>;
    Tensor whole = make_tensor(reinterpret_cast<const Element*>(matrix.address), shape,
                               make_stride(matrix.ld, _1{}, matrix.batch_stride));
    return make_tma_atom(Op{}, whole, take<0, 2>(Stages<Lines>{}), StageShape<Lines>{},
                         Int<Sharers>{});
  }

 public:
  struct Params {
    decltype(make_load<kRows, 1>({}, {})) weights;
    decltype(make_load<kTokens, kSharers>({}, {})) tokens;
    Epilogue epilogue;
    int rows, token_count, k, batch;
    int splits, prefetch_steps;
  };

  // The consumer warpgroups, then one producer warp.
  static constexpr int kThreads = kConsumerThreads + 32;
  static constexpr int kMinBlocks = 1;
  static constexpr int kSharedBytes = sizeof(Shared);
  static_assert(kSharedBytes <= 227 * 1024, "too much shared memory");

  static size_t workspace_bytes(const Arguments&) { return 0; }

  static Params params(const Arguments& from) {
    // With K = 0 each operand is a single zero, and TMA fills the rest of the one step.
    const auto shape = [&](int lines) {
      return from.k == 0 ? cute::make_shape(1, 1, 1) : cute::make_shape(lines, from.k, from.batch);
    };
    return {make_load<kRows, 1>(from.a, shape(from.m)),
            make_load<kTokens, kSharers>(from.b, shape(from.n)),
            Epilogue(from),
            from.m,
            from.n,
            cute::max(from.k, 1),
            from.batch,
            from.splits,
            from.prefetch_steps};
  }

  static dim3 grid(const Params& params) {
    return dim3(cute::ceil_div(params.rows, kRows * kSharers) * kSharers,
                cute::ceil_div(params.token_count, kTokens) * params.splits, params.batch);
  }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Work work(params);
    const bool is_producer = cutlass::canonical_warp_idx_sync() == kConsumerThreads / 32;

    if (is_producer && cute::elect_one_sync()) {
      cute::prefetch_tma_descriptor(params.weights.get_tma_descriptor());
      cute::prefetch_tma_descriptor(params.tokens.get_tma_descriptor());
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
  // This block's part of the problem. Every split has at least one step.
  struct Work {
    int sharer, split, token_tile, first_step, steps;

    __device__ explicit Work(const Params& params)
        : sharer(cute::block_id_in_cluster().x),
          split(cute::block_id_in_cluster().y),
          token_tile(cute::cluster_id_in_grid().y) {
      const int all_steps = cute::ceil_div(params.k, kDepth);
      first_step = all_steps * split / params.splits;
      steps = all_steps * (split + 1) / params.splits - first_step;
    }
  };

  static __device__ void synchronize(bool whole_cluster) {
    whole_cluster ? cute::cluster_sync() : __syncthreads();
  }

  template <int Lines, class Storage>
  static __device__ auto staged(Storage& storage) {
    return make_tensor(cute::make_smem_ptr(storage.begin()), Stages<Lines>{});
  }

  // The source of each step and the destination of each stage, for this block's slice of a tile.
  template <int Lines, int Sharers, class Load, class Storage>
  static __device__ auto partition(const Load& load, cute::Shape<int, int, int> shape, int tile,
                                   int sharer, Storage& storage) {
    using namespace cute;
    Tensor matrix = load.get_tma_tensor(shape)(_, _, blockIdx.z);
    Tensor steps = local_tile(matrix, StageShape<Lines>{}, make_coord(tile, _));
    return tma_partition(load, sharer, Layout<Int<Sharers>>{},
                         group_modes<0, 2>(staged<Lines>(storage)), group_modes<0, 2>(steps));
  }

  static __device__ void produce(const Params& params, const Work& work, Shared& shared) {
    using namespace cute;
    auto [weights, weight_stages] =
        partition<kRows, 1>(params.weights, {params.rows, params.k, params.batch}, blockIdx.x, 0,
                            shared.stages.weights);
    auto [tokens, token_stages] =
        partition<kTokens, kSharers>(params.tokens, {params.token_count, params.k, params.batch},
                                     work.token_tile, work.sharer, shared.stages.tokens);

    for (int step = 0; step < min(work.steps, params.prefetch_steps); ++step) {
      prefetch(params.weights, weights(_, work.first_step + step));
    }
    wait_for_previous_kernel();

    // Weights that are read once should not push the tokens, or the next weights, out of L2.
    const auto hint = params.token_count <= kTokens ? TMA::CacheHintSm90::EVICT_FIRST
                                                    : TMA::CacheHintSm90::EVICT_NORMAL;
    const uint16_t sharers = ((1 << kSharers) - 1) << (work.split * kSharers);
    cutlass::PipelineState<kStages> slot(0, /*phase=*/1, 0);
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, ++slot) {
      uint64_t& full = shared.full[slot.index()];
      EmptyBarrier::wait(&shared.empty[slot.index()], slot.phase());
      FullBarrier::arrive_and_expect_tx(&full, (kRows + kTokens) * kDepth * sizeof(Element));
      copy(params.weights.with(full, 0, hint), weights(_, step), weight_stages(_, slot.index()));
      copy(params.tokens.with(full, sharers), tokens(_, step), token_stages(_, slot.index()));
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
    const int first_token = work.token_tile * kTokens;
    const int runs = min(kTokens, params.token_count - first_token) * kRunsPerToken;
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
        if (const int run = first + i * kThreads; run < end) {
          params.epilogue.store(totals[i],
                                blockIdx.x * kRows + run % kRunsPerToken * Epilogue::kRun,
                                first_token + run / kRunsPerToken, blockIdx.z);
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
