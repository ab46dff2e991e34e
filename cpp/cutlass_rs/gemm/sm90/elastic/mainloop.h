// The elastic kernel's mainloops. wgmma's width is part of the instruction, so there is a loop for
// each width and each number of 64-row atoms, and a consumer branches to one of them once a tile.
#pragma once

#include <cute/arch/mma_sm90.hpp>

#include <utility>

#include "cutlass_rs/common/with_constant.h"
#include "cutlass_rs/gemm/sm90/elastic/operand.h"
#include "cutlass_rs/gemm/sm90/narrow_step.h"

namespace cutlass_rs::elastic {

// The epilogue takes the accumulators a chunk at a time: one atom's rows by this many tokens.
constexpr int kChunkTokens = 32;
constexpr int kChunkRegisters = kAtomRows * kChunkTokens / kWarpgroup;

// The chunks of one consumer's part of a tile that this block finishes.
struct Chunks {
  Position corner;
  int matrix, atoms, tokens;
  // The current one, and how many are passed over to reach the next.
  int atom, index, stride;

  __device__ int per_atom() const { return (tokens + kChunkTokens - 1) / kChunkTokens; }
  __device__ bool is_valid() const { return atom < atoms; }
  __device__ Position within() const { return {atom * kAtomRows, index * kChunkTokens}; }

  __device__ void skip(int count) {
    CUTLASS_PRAGMA_NO_UNROLL
    for (index += count; index * kChunkTokens >= tokens; index -= per_atom()) ++atom;
  }

  __device__ void advance() { skip(stride); }
};

template <class Spec>
using Chunk = cutlass::Array<typename Spec::Accumulator, kChunkRegisters>;

// `kHalfChunks` is the registers that a mainloop has for its sums and scales. A promoting loop's
// partial sum takes those of one more atom, and the tokens' blockwise scales those of half of one.
template <class Spec, int Atoms>
constexpr int kMostTokens = cute::min(
    Spec::kWidestTile,
    Spec::kHalfChunks / (2 * (Atoms + Spec::kPromotes) + Spec::kBlockwise) * kChunkTokens);

// Every width uses the start of the same registers. ptxas serializes wgmma if loops with different
// numbers of atoms share theirs too, so each number has its own instantiation.
template <class Spec, int Atoms>
class Accumulators {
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

  static constexpr int kChunksPerAtom = kTokens / kChunkTokens;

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

}  // namespace cutlass_rs::elastic
