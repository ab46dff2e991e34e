// The elastic kernel's mainloops for wgmma. Its width is part of the instruction, so there is a
// loop for each width and each number of 64-row atoms, and a consumer branches to one of them once
// a tile.
#pragma once

#include <cute/arch/mma_sm90.hpp>

#include <utility>

#include "cutlass_rs/common/with_constant.h"
#include "cutlass_rs/gemm/elastic/pipeline.h"
#include "cutlass_rs/gemm/sm90/narrow_step.h"

namespace cutlass_rs::elastic {

// Whether each warp reads a part of a stage by itself, at its own pace. Otherwise one thread says
// for its warpgroup when the stage is free.
template <class Spec>
constexpr bool kWarpsRelease = Spec::kBlockwise || kIsNarrow<Spec>;

template <class Spec>
class WgmmaPipeline : public Pipeline<Spec> {
  using Pipeline<Spec>::consumer_;
  using Pipeline<Spec>::previous_;
  using Pipeline<Spec>::slot_;

 public:
  __device__ explicit WgmmaPipeline(const Consumer<Spec>& consumer) : Pipeline<Spec>(consumer) {
    const Tiles& tiles = consumer.params.tiles;
    const Place place = consumer.place;
    // A thread tells each peer. They are in different warps, unless every warp has to.
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    const int peer = kWarpsRelease<Spec> ? lane : 4 * lane + warp,
              beside = peer - tiles.rows.cluster;
    const Place to = beside < 0 ? Place{peer, place.column, place.split}
                                : Place{place.row, beside + (beside >= place.column), place.split};
    const uint32_t empty = cute::cast_smem_ptr_to_uint(consumer.shared.empty);
    releases_ = peer < peers(tiles);
    peer_empty_ = cute::set_block_rank(empty, releases_ ? tiles.rank(to) : tiles.rank(place));
  }

  // The factor of each accumulator of each atom, in the current stage. The scales are read once and
  // early, since wgmma leaves shared memory little time for anything else.
  template <int Atoms, int Tokens>
  __device__ __forceinline__ auto scales() const {
    if constexpr (Spec::kBlockwise) {
      constexpr int kParts = Fusion<Spec>::kParts;
      const auto& stage = consumer_.shared.scales[slot_.index];
      cute::array<float, Atoms * kParts> channels;
      cute::array<float2, Tokens / 8> tokens;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Atoms * kParts; ++i)
        channels[i] = stage.channels[0][consumer_.first_atom * kParts + i];
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Tokens / 8; ++i)
        tokens[i] = reinterpret_cast<const float2*>(stage.tokens[0])[4 * i + threadIdx.x % 4];
      return [=](int atom, int i) {
        return channels[atom * kParts + i / 2 % kParts] *
               (i % 2 ? tokens[i / 4].y : tokens[i / 4].x);
      };
    } else {
      return [](int, int) { return 1.0f; };
    }
  }

  __device__ __forceinline__ void release_previous() const {
    // A warp's wgmma has needed all its lanes' records, but not their scales.
    if constexpr (Spec::kBlockwise) __syncwarp();
    if (releases_) {
      asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer_empty_ + 8 * previous_)
                   : "memory");
    }
  }

 private:
  uint32_t peer_empty_;
  bool releases_;
};

// Every width uses the start of the same registers. ptxas serializes wgmma if loops with different
// numbers of atoms share theirs too, so each number has its own instantiation.
template <class Spec, int Atoms>
class RegisterSums {
  using Weight = Loaded<typename Spec::ElementA>;
  using Token = Loaded<typename Spec::ElementB>;
  using Accumulator = typename Spec::Accumulator;
  using Register = std::conditional_t<std::is_same_v<Accumulator, float>, float, uint32_t>;
  // Instructions in a step, each of which takes 32 bytes of every row.
  static constexpr int kInstructions = 4;
  static constexpr int kTokens = kMostTokens<Spec, Atoms>;

 public:
  // Multiplies at least one step. The `pipeline` has a stage's operands and its scales.
  template <class Pipeline>
  __device__ __forceinline__ void multiply(int tokens, int steps, Pipeline& pipeline) {
    constexpr int kStep = Spec::kTokenStep;
    // Otherwise each loop would get its own copy of the zeros.
    CUTLASS_PRAGMA_UNROLL
    for (int atom = 0; atom < Atoms; ++atom) fence<kTokens>(registers_[atom]);
    with_constant<1, kTokens / kStep>(
        (tokens + kStep - 1) / kStep, [&](auto width) CUTLASS_LAMBDA_FUNC_INLINE {
          if constexpr (kIsNarrow<Spec>) {
            accumulate_narrow<decltype(width)::value * kStep>(steps, pipeline);
          } else if constexpr (Spec::kPromotes) {
            accumulate_promoting<decltype(width)::value * kStep>(steps, pipeline);
          } else {
            accumulate<decltype(width)::value * kStep>(steps, pipeline);
          }
        });
  }

  static constexpr int kAtoms = Atoms, kChunksPerAtom = kTokens / kChunkTokens;

  // For an `atom` and an `index` that are known at compile time.
  __device__ __forceinline__ Chunk<Spec> chunk(int atom, int index) const {
    Chunk<Spec> chunk;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kChunkRegisters; ++i)
      chunk[i] = registers_[atom][index * kChunkRegisters + i];
    return chunk;
  }

  // For any.
  __device__ __forceinline__ Chunk<Spec> select(int atom, int index) const {
    Chunk<Spec> selected;
    with_constant<0, Atoms * kChunksPerAtom - 1>(
        atom * kChunksPerAtom + index, [&](auto which) CUTLASS_LAMBDA_FUNC_INLINE {
          selected = chunk(which.value / kChunksPerAtom, which.value % kChunksPerAtom);
          // Keeps the branches from being merged into an index, which would put the array in
          // memory.
          fence<2 * kChunkRegisters>(reinterpret_cast<Register*>(selected.data()));
        });
    return selected;
  }

 private:
  template <int Tokens, class Pipeline>
  __device__ __forceinline__ void accumulate(int steps, Pipeline& pipeline) {
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const auto [weights, tokens] = pipeline.acquire();
      cute::warpgroup_arrive();
      CUTLASS_PRAGMA_UNROLL
      for (int k = 0; k < kInstructions; ++k) {
        CUTLASS_PRAGMA_UNROLL
        for (int atom = 0; atom < Atoms; ++atom) {
          issue<Tokens>(weights, tokens, atom, k, registers_[atom], /*adds=*/true);
        }
      }
      cute::warpgroup_commit_batch();
      // One stage is always in flight.
      cute::warpgroup_wait<1>();
      if (step > 0) pipeline.release_previous();
      pipeline.advance();
    }
    pipeline.pass_turn();
    cute::warpgroup_wait<0>();
    CUTLASS_PRAGMA_UNROLL
    for (int atom = 0; atom < Atoms; ++atom) fence<Tokens>(registers_[atom]);
    pipeline.release_previous();
  }

  template <int Tokens, class Pipeline>
  __device__ __forceinline__ void accumulate_narrow(int steps, Pipeline& pipeline) {
    using Step = narrow::WarpgroupStep<typename Spec::Packing, Token, Atoms, Tokens>;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const uint32_t tokens = pipeline.acquire().tokens;
      Step::run(pipeline.record(), tokens, pipeline.slab_bytes(), registers_, [&] {
        if (step > 0) pipeline.release_previous();
      });
      pipeline.advance();
      if constexpr (!Step::kOverlapsNext) pipeline.release_previous();
    }
    pipeline.pass_turn();
    cute::warpgroup_wait<0>();
    CUTLASS_PRAGMA_UNROLL
    for (int atom = 0; atom < Atoms; ++atom) fence<Tokens>(registers_[atom]);
    if constexpr (Step::kOverlapsNext) pipeline.release_previous();
  }

  // wgmma keeps only about 14 bits as it adds FP8 products, so each step starts from zero and is
  // then added to the totals. The tensor cores work for the other consumer meanwhile.
  template <int Tokens, class Pipeline>
  __device__ __forceinline__ void accumulate_promoting(int steps, Pipeline& pipeline) {
    Register partial[Tokens / 2];
    CUTLASS_PRAGMA_NO_UNROLL
    for (int step = 0; step == 0 || step < steps; ++step) {
      const auto [weights, tokens] = pipeline.acquire();
      const auto scales = pipeline.template scales<Atoms, Tokens>();
      pipeline.advance();
      CUTLASS_PRAGMA_UNROLL
      for (int atom = 0; atom < Atoms; ++atom) {
        fence<Tokens>(partial);
        cute::warpgroup_arrive();
        CUTLASS_PRAGMA_UNROLL
        for (int k = 0; k < kInstructions; ++k) {
          issue<Tokens>(weights, tokens, atom, k, partial, /*adds=*/k > 0);
        }
        cute::warpgroup_commit_batch();
        cute::warpgroup_wait<0>();
        fence<Tokens>(partial);
        if (atom == Atoms - 1) pipeline.release_previous();
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < Tokens / 2; ++i) {
          float& total = registers_[atom][i];
          total = fmaf(partial[i], scales(atom, i), total);
        }
      }
    }
    pipeline.pass_turn();
  }

  template <int Tokens>
  static __device__ __forceinline__ void fence(Register* sums) {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Tokens / 2; ++i) cute::warpgroup_fence_operand(sums[i]);
  }

  // `weights` and `tokens` are the shared addresses of a stage's tiles.
  template <int Tokens>
  static __device__ __forceinline__ void issue(uint32_t weights, uint32_t tokens, int atom, int k,
                                               Register* sums, bool adds) {
    using Shape = cute::Shape<cute::Int<kAtomRows>, cute::Int<Tokens>,
                              cute::Int<kSpanBytes / sizeof(Weight)>>;
    using Major = cute::SM90::GMMA::Major;
    constexpr Major kMajor = kTransposesWeights<Spec> ? Major::MN : Major::K;
    using Op =
        decltype(cute::SM90::GMMA::ss_op_selector<Weight, Token, Accumulator, Shape, kMajor>());
    constexpr int kBytes = kSpanBytes / kInstructions;
    constexpr int kWeightBytes = kMajor == Major::K ? kBytes : kBytes / sizeof(Weight) * kSpanBytes;
    call<Op>(descriptor(weights, atom * kAtomRows * kSpanBytes + k * kWeightBytes),
             descriptor(tokens, k * kBytes), sums, adds, std::make_index_sequence<Tokens / 2>{});
  }

  template <class Op, size_t... Indices>
  static __device__ __forceinline__ void call(uint64_t a, uint64_t b, Register* sums, bool adds,
                                              std::index_sequence<Indices...>) {
    Op::fma(a, b, sums[Indices]...,
            adds ? cute::SM90::GMMA::ScaleOut::One : cute::SM90::GMMA::ScaleOut::Zero);
  }

  // Of lines of 128 swizzled bytes. Every field counts 16 bytes.
  static __device__ __forceinline__ uint64_t descriptor(uint32_t tile, int offset) {
    constexpr uint64_t kEightRows = 8 * kSpanBytes / 16, kSwizzle128 = 1;
    return kSwizzle128 << 62 | kEightRows << 32 | (tile / 16 + offset / 16);
  }

  Register registers_[Atoms][kTokens / 2] = {};
};

struct Wgmma {
  struct Shared {
    __device__ void initialize() {}
  };
  template <class Spec>
  using Pipeline = WgmmaPipeline<Spec>;
  template <class Spec, int Atoms>
  using Sums = RegisterSums<Spec, Atoms>;
  // The arrivals with which a consumer says that a stage is free.
  template <class Spec>
  static constexpr int kReleases = kWarpsRelease<Spec> ? 4 : 1;
};

}  // namespace cutlass_rs::elastic
