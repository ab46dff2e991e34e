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

#include "cutlass_rs/epilogue/run_epilogue.h"
#include "cutlass_rs/gemm/block_scales.h"
#include "cutlass_rs/gemm/sm90/box_load.h"
#include "cutlass_rs/gemm/sm90/promotion.h"

namespace cutlass_rs {

template <class Spec>
class Decode {
  using Weight = Loaded<typename Spec::ElementA>;
  using Token = Loaded<typename Spec::ElementB>;
  using Accumulator = typename Spec::Accumulator;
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
  using Epilogue = RunEpilogue<Spec, kRows, kTokens>;
  // A block's rows start at any multiple of 8, or of 16 if they are gated.
  using Scales =
      BlockScales<Spec, kRows, kTokens, cute::ceil_div(kDepth, 128), kGateRun * Epilogue::kParts>;

  using Mma = decltype(cute::make_tiled_mma(
      cute::GMMA::ss_op_selector<Weight, Token, Accumulator, typename Spec::Tile>(),
      cute::Layout<cute::Shape<cute::Int<kConsumers>, cute::_1, cute::_1>>{}));

  template <class Element, int Lines>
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
        cute::ArrayEngine<Weight, cute::cosize_v<Stages<Weight, kRows>>> weights;
        cute::ArrayEngine<Token, cute::cosize_v<Stages<Token, kTokens>>> tokens;
      } stages;
      Accumulator sums[kTokens * kSumsStride];
    };
    typename Epilogue::Staged staged;
    uint64_t full[kStages], empty[kStages];
  };

  struct BlockwiseShared : Shared {
    typename Scales::Stage scales[kStages];
  };

 public:
  struct Params {
    BoxLoad<Weight, kRows, kDepth> weights;
    BoxLoad<Token, kTokens, kDepth> tokens;
    Epilogue epilogue;
    Scales scales;
    dim3 grid;
    int block_rows, sharer_tokens, all_tokens, all_steps, splits, prefetch_steps;
    bool weights_are_read_once;
  };

  // The consumer warpgroups, then one producer warp.
  static constexpr int kThreads = kConsumerThreads + 32;
  static constexpr int kMinBlocks = 1;
  static constexpr int kSharedBytes = Spec::kBlockwise ? sizeof(BlockwiseShared) : sizeof(Shared);
  static_assert(kSharedBytes <= 227 * 1024, "too much shared memory");

  static size_t workspace_bytes(const ProductArguments&) { return 0; }

  static Params params(const ProductArguments& arguments) {
    using cute::ceil_div;
    const Problem& from = arguments.problem;
    const int token_tiles = ceil_div(from.n, kTokens);
    const int sharer_tokens = ceil_div(int64_t{from.n}, token_tiles * kSharers);
    const int block_rows = arguments.block_rows;
    // With K = 0 each operand is a single zero, and TMA fills the rest of the one step.
    const auto extent = [&](int whole) { return from.k == 0 ? 1 : whole; };
    return {{from.a, extent(from.m), extent(from.k), extent(from.batch), block_rows},
            {from.b, extent(from.n), extent(from.k), extent(from.batch), sharer_tokens},
            Epilogue(from),
            Scales(from),
            dim3(ceil_div(from.m, block_rows * kSharers) * kSharers, token_tiles * arguments.splits,
                 from.batch),
            block_rows,
            sharer_tokens,
            from.n,
            ceil_div(extent(from.k), kDepth),
            arguments.splits,
            arguments.prefetch_steps,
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
        FullBarrier::init(&shared.full[stage], 1 + (Spec::kBlockwise ? Scales::kArrivals : 0));
        EmptyBarrier::init(&shared.empty[stage], kConsumers * kSharers);
      }
      cutlass::arch::fence_barrier_init();
    }
    synchronize(kSharers > 1);

    if (is_producer) {
      produce(params, work, shared);
      // The last stages are still in flight, which hides these loads.
      params.epilogue.fusion.template stage<32>(shared.staged, threadIdx.x % 32, work.corner);
    } else {
      consume(work, shared);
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
    int sharer, split;
    // The first row of the weights, and the first token.
    Position corner;
    int first_step, steps;

    __device__ explicit Work(const Params& params)
        : sharer(cute::block_id_in_cluster().x),
          split(cute::block_id_in_cluster().y),
          corner{int(blockIdx.x) * params.block_rows,
                 int(cute::cluster_id_in_grid().y) * kSharers * params.sharer_tokens},
          first_step(params.all_steps * split / params.splits),
          steps(params.all_steps * (split + 1) / params.splits - first_step) {}
  };

  static __device__ void synchronize(bool whole_cluster) {
    whole_cluster ? cute::cluster_sync() : __syncthreads();
  }

  template <int Lines, class Storage>
  static __device__ auto staged(Storage& storage) {
    return make_tensor(cute::make_smem_ptr(storage.begin()),
                       Stages<typename Storage::value_type, Lines>{});
  }

  static __device__ auto& scales_in(Shared& shared, int stage) {
    return static_cast<BlockwiseShared&>(shared).scales[stage];
  }

  static __device__ void produce(const Params& params, const Work& work, Shared& shared) {
    using namespace cute;
    const int end = work.first_step + work.steps;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = work.first_step; step < min(end, work.first_step + params.prefetch_steps);
         ++step) {
      if (elect_one_sync()) params.weights.prefetch(work.corner.row, step, blockIdx.z);
      if constexpr (Spec::kBlockwise) params.scales.prefetch(work.corner, step);
    }
    if (threadIdx.x % 32 * 32 < kRows) {
      params.epilogue.fusion.prefetch(work.corner.row / 32 + threadIdx.x % 32);
    }
    wait_for_previous_kernel();

    cutlass::PipelineState<kStages> slot(0, /*phase=*/1, 0);
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = work.first_step; step < end; ++step, ++slot) {
      EmptyBarrier::wait(&shared.empty[slot.index()], slot.phase());
      if (elect_one_sync()) load_stage(params, work, shared, slot.index(), step);
      if constexpr (Spec::kBlockwise) {
        params.scales.load(scales_in(shared, slot.index()), work.corner, step,
                           &shared.full[slot.index()]);
      }
    }
    start_next_kernel();
  }

  static __device__ __forceinline__ void load_stage(const Params& params, const Work& work,
                                                    Shared& shared, int stage, int step) {
    using namespace cute;
    // Weights that are read once should not push the tokens, or the next weights, out of L2.
    const auto keep = uint64_t(TMA::CacheHintSm90::EVICT_NORMAL);
    const auto hint =
        params.weights_are_read_once ? uint64_t(TMA::CacheHintSm90::EVICT_FIRST) : keep;
    const int own_token = work.sharer * params.sharer_tokens;
    const int lines = params.block_rows + kSharers * params.sharer_tokens;

    uint64_t* full = &shared.full[stage];
    Weight* weights = shared.stages.weights.begin() + stage * kRows * kDepth;
    Token* tokens =
        shared.stages.tokens.begin() + stage * kTokens * kDepth + own_token * (128 / sizeof(Token));
    FullBarrier::arrive_and_expect_tx(full, lines * kDepth * sizeof(Weight));
    params.weights.template load<SM90_TMA_LOAD_3D>(weights, work.corner.row, step, blockIdx.z, full,
                                                   hint);
    if constexpr (kSharers == 1) {
      params.tokens.template load<SM90_TMA_LOAD_3D>(tokens, work.corner.column, step, blockIdx.z,
                                                    full, keep);
    } else {
      const uint16_t sharers = ((1 << kSharers) - 1) << (work.split * kSharers);
      params.tokens.template load<SM90_TMA_LOAD_MULTICAST_3D>(
          tokens, work.corner.column + own_token, step, blockIdx.z, full, sharers, keep);
    }
  }

  // Multiplies this block's range of K, and leaves the sums in shared memory.
  static __device__ void consume(const Work& work, Shared& shared) {
    using namespace cute;
    Mma mma;
    auto group = mma.get_slice(cutlass::canonical_warp_group_idx() * 128);
    Tensor weights = group.partition_fragment_A(staged<kRows>(shared.stages.weights));
    Tensor tokens = group.partition_fragment_B(staged<kTokens>(shared.stages.tokens));
    Tensor sums = partition_fragment_C(mma, shape(Sums{}));

    // Each warp of a group tells one sharer when a stage is free.
    const int warp = threadIdx.x / 32 % 4;
    const bool releases = threadIdx.x % 32 == 0 && warp < kSharers;
    const auto release = [&](int stage) {
      EmptyBarrier::arrive(&shared.empty[stage], work.split * kSharers + warp, releases);
    };
    if constexpr (Spec::kPromotionBuffers == 0) {
      accumulate(weights, tokens, sums, work.steps, shared, release);
    } else {
      accumulate_promoting(weights, tokens, sums, work.steps, shared, release);
    }

    // The sums overwrite stages that another warp may still be reading.
    cutlass::arch::NamedBarrier::sync(kConsumerThreads, 0);
    copy(sums,
         mma.get_slice(threadIdx.x).partition_C(make_tensor(make_smem_ptr(shared.sums), Sums{})));
  }

  template <class A, class B, class Totals, class Release>
  static __device__ __forceinline__ void accumulate(const A& weights, const B& tokens, Totals& sums,
                                                    int steps, Shared& shared, Release release) {
    using namespace cute;
    Mma mma;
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
    // One stage is always in flight.
    mma.accumulate_ = GMMA::ScaleOut::Zero;
    multiply_next_stage();
    warpgroup_fence_operand(sums);
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 1; step < steps; ++step, ++finished) {
      multiply_next_stage();
      warpgroup_wait<1>();
      warpgroup_fence_operand(sums);
      release(finished.index());
    }
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
  }

  template <class A, class B, class Totals, class Release>
  static __device__ __forceinline__ void accumulate_promoting(const A& weights, const B& tokens,
                                                              Totals& sums, int steps,
                                                              Shared& shared, Release release) {
    using Slot = cutlass::PipelineState<kStages>;
    const auto factors_of = [&](int stage, int line, int atom) {
      if constexpr (Spec::kBlockwise) {
        return Scales::template read<kConsumerThreads>(scales_in(shared, stage), line, atom,
                                                       threadIdx.x);
      } else {
        return Unscaled{};
      }
    };
    multiply_and_promote<Spec::kPromotionBuffers>(
        Mma{}, weights, tokens, sums, Slot{}, steps,
        [&](Slot at) { FullBarrier::wait(&shared.full[at.index()], at.phase()); }, factors_of,
        [&](Slot at) { release(at.index()); });
  }

  // Each split finishes an equal share of the tile, adding in one order so that results repeat.
  static __device__ void reduce_and_store(const Params& params, const Work& work, Shared& shared) {
    // Remote loads are slow to answer, so a large tile keeps several in flight.
    constexpr int kInFlight = kRows * kTokens >= 4096 ? 4 / Epilogue::kParts : 1;
    const int tokens = min(kSharers * params.sharer_tokens, params.all_tokens - work.corner.column);
    const int runs = max(tokens, 0) * Epilogue::kRunsPerLine;
    const int end = runs * (work.split + 1) / params.splits;

    for (int first = runs * work.split / params.splits + threadIdx.x; first < end;
         first += kInFlight * kThreads) {
      typename Epilogue::Sums totals[kInFlight] = {};
      for (int split = 0; split < params.splits; ++split) {
        const uint32_t sums = cute::set_block_rank(cute::cast_smem_ptr_to_uint(shared.sums),
                                                   split * kSharers + work.sharer);
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          CUTLASS_PRAGMA_UNROLL
          for (int part = 0; part < totals[i].size(); part += Epilogue::kRun) {
            const Position at = Epilogue::position(min(first + i * kThreads, end - 1), part);
            add_remote(totals[i].data() + part,
                       sums + sizeof(Accumulator) * Sums{}(at.row, at.column));
          }
        }
      }
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int run = first + i * kThreads;
        if (run < end && Epilogue::position(run, 0).row < params.block_rows) {
          params.epilogue.store(shared.staged, totals[i], run, work.corner, blockIdx.z);
        }
      }
    }
  }

  static __device__ void add_remote(Accumulator* totals, uint32_t address) {
    uint32_t words[4];
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address));
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < 4; ++i) totals[i] += reinterpret_cast<const Accumulator&>(words[i]);
  }
};

}  // namespace cutlass_rs
