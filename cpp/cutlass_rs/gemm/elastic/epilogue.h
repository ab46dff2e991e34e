// The elastic kernel's epilogue. One loop serves every tile size: a consumer finishes a chunk in
// registers, transposes it into a ring of buffers in shared memory, and has TMA store that.
//
// One lane of each warp moves 8 of the chunk's tokens, so no store passes the end of a tile.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/numeric_conversion.h>

#include "cutlass_rs/gemm/elastic/chunks.h"

namespace cutlass_rs::elastic {

template <class Spec>
class Epilogue {
  using Element = typename Spec::ElementD;
  using Number = typename Fusion<Spec>::Number;
  using Sums = Chunk<Spec>;
  using FullBarrier = cutlass::arch::ClusterTransactionBarrier;

  static constexpr int kParts = Fusion<Spec>::kParts;
  static constexpr bool kHasSource = !std::is_void_v<typename Spec::ElementC>;
  static constexpr int kChannels = kAtomRows / kParts, kRowBytes = kChannels * sizeof(Element);
  static constexpr int kResults = kChunkRegisters / kParts;
  static constexpr int kBoxTokens = 8, kBoxBytes = kBoxTokens * kRowBytes;
  static constexpr int kBuffers = Spec::kRingBuffers;

 public:
  using Vectors =
      typename Fusion<Spec>::template Staged<Spec::kMostAtoms * kAtomRows, kMostTokens<Spec, 1>>;

  struct alignas(1024) Ring {
    char buffers[kBuffers][kChunkTokens * kRowBytes];
  };

  struct Barriers {
    uint64_t source_full[kBuffers];

    __device__ void initialize() {
      if constexpr (kHasSource) {
        for (uint64_t& barrier : source_full)
          FullBarrier::init(&barrier, kChunkTokens / kBoxTokens);
      }
    }
  };

  struct Params {
    explicit Params(const Problem& from) : fusion(from), beta(from.beta) {}

    __host__ __device__ bool reads_source() const { return kHasSource && beta != 0; }

    Fusion<Spec> fusion;
    Number beta;
  };

  // Of C or D.
  static CUtensorMap describe(const Matrix& matrix, const Problem& from) {
    const int outputs = from.m / kParts - from.padded_outputs;
    return tensor_map<Element, kChannels>(matrix, outputs, from.n, from.batch, kBoxTokens);
  }

  // `barrier` is a named barrier of this consumer's own.
  __device__ Epilogue(const Params& params, const CUtensorMap& c, const CUtensorMap& d, Ring& ring,
                      Barriers& barriers, int barrier)
      : params_(params), c_(c), d_(d), ring_(ring), barriers_(barriers), barrier_(barrier) {}

  __device__ void prefetch_descriptor() const {
    if (warp() == 0 && moves_box()) cute::prefetch_tma_descriptor(&d_);
  }

  // Pulls a tile's C into L2, before its mainloop.
  __device__ __forceinline__ void prefetch_source(Chunks chunks) const {
    CUTLASS_PRAGMA_NO_UNROLL
    for (; chunks.is_valid(); chunks.advance()) {
      const Position at = box_corner(chunks);
      if (has_box(chunks) && moves_box()) {
        cute::SM90_TMA_LOAD_3D::PREFETCH::copy(&c_, at.row, at.column, chunks.matrix);
      }
    }
  }

  // Starts the loads of a tile's C into the ring.
  __device__ __forceinline__ void request_source(const Chunks& chunks) {
    if (!params_.reads_source()) return;
    cute::tma_store_wait<0>();
    ahead_atom_ = chunks.atom, ahead_index_ = chunks.index;
    CUTLASS_PRAGMA_NO_UNROLL
    for (int ahead = 0; ahead < kBuffers - 1; ++ahead)
      load_source(chunks, (buffer_ + ahead) % kBuffers);
  }

  // Stores a whole tile from its accumulators.
  template <class Accumulators>
  __device__ __forceinline__ void store(Chunks chunks, const Vectors& vectors,
                                        const Accumulators& sums) {
    if constexpr (Fusion<Spec>::kCanBeAffine) {
      // One warp cannot hide a loop's latencies, so the short code is unrolled.
      if (params_.fusion.is_affine()) {
        CUTLASS_PRAGMA_UNROLL
        for (int atom = 0; atom < sums.kAtoms; ++atom) {
          CUTLASS_PRAGMA_UNROLL
          for (int index = 0; index < sums.kChunksPerAtom; ++index) {
            chunks.atom = atom, chunks.index = index;
            if (!chunks.is_valid() || index * kChunkTokens >= chunks.tokens) break;
            store_chunk(finish</*IsAffine=*/true>(sums.chunk(atom, index), chunks, vectors),
                        chunks);
          }
        }
        return;
      }
    }
    store_each(chunks, vectors, [&](const Chunks& at) CUTLASS_LAMBDA_FUNC_INLINE {
      return sums.select(at.atom, at.index);
    });
  }

  // `sums_of(chunks)` gives the accumulators of the current chunk.
  template <class SumsOf>
  __device__ __forceinline__ void store_each(Chunks chunks, const Vectors& vectors,
                                             SumsOf sums_of) {
    CUTLASS_PRAGMA_NO_UNROLL
    for (; chunks.is_valid(); chunks.advance()) {
      store_chunk(finish</*IsAffine=*/false>(sums_of(chunks), chunks, vectors), chunks);
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ void drain() const { cute::tma_store_wait<0>(); }

 private:
  static __device__ int lane() { return threadIdx.x % 32; }
  __device__ int warp() const { return warp_; }
  static __device__ bool moves_box() { return cute::elect_one_sync(); }

  __device__ bool has_box(const Chunks& chunks) const {
    return chunks.within().column + warp() * kBoxTokens < chunks.tokens;
  }

  __device__ Position box_corner(const Chunks& chunks) const {
    return {(chunks.corner.row + chunks.within().row) / kParts,
            chunks.corner.column + chunks.within().column + warp() * kBoxTokens};
  }

  __device__ char* box_in(int buffer) const { return ring_.buffers[buffer] + warp() * kBoxBytes; }

  __device__ __forceinline__ void store_chunk(cutlass::Array<Number, kResults> results,
                                              const Chunks& chunks) {
    char* buffer = ring_.buffers[buffer_];
    if (params_.reads_source()) add_source(results, buffer);
    write(cutlass::NumericArrayConverter<Element, Number, kResults>{}(results), buffer);
    cute::tma_store_fence();
    // Frees the buffer that the next chunk goes to.
    cute::tma_store_wait<kBuffers - 2>();
    cutlass::arch::NamedBarrier::sync(kWarpgroup, barrier_);
    const Position at = box_corner(chunks);
    if (has_box(chunks) && moves_box()) {
      cute::SM90_TMA_STORE_3D::copy(&d_, box_in(buffer_), at.row, at.column, chunks.matrix);
    }
    cute::tma_store_arrive();
    // A later chunk's C goes where the last chunk was.
    if (params_.reads_source() && ahead_atom_ < chunks.atoms) {
      cute::tma_store_wait<1>();
      load_source(chunks, (buffer_ + kBuffers - 1) % kBuffers);
    }
    if (++buffer_ == kBuffers) buffer_ = 0, phase_ ^= 1;
  }

  __device__ __forceinline__ void load_source(Chunks ahead, int buffer) {
    ahead.atom = ahead_atom_, ahead.index = ahead_index_;
    if (!ahead.is_valid()) return;
    uint64_t* full = &barriers_.source_full[buffer];
    const Position at = box_corner(ahead);
    if (moves_box()) {
      FullBarrier::arrive_and_expect_tx(full, has_box(ahead) ? kBoxBytes : 0);
      if (has_box(ahead)) {
        cute::SM90_TMA_LOAD_3D::copy(&c_, full, uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                     box_in(buffer), at.row, at.column, ahead.matrix);
      }
    }
    ahead.advance();
    ahead_atom_ = ahead.atom, ahead_index_ = ahead.index;
  }

  template <bool IsAffine>
  __device__ __forceinline__ auto finish(const Sums& sums, const Chunks& chunks,
                                         const Vectors& vectors) const {
    const Fusion<Spec>& fusion = params_.fusion;
    if constexpr (!Fusion<Spec>::kIsAlwaysNeeded) {
      if (!fusion.is_needed()) {
        cutlass::Array<Number, kResults> results;
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < kResults; ++i) results[i] = sums[i] * fusion.alpha();
        return results;
      }
    }
    // wgmma gives a thread two tokens of a row and of the row 8 below, in each group of 8 tokens.
    const int row = chunks.within().row + 16 * warp() + lane() / 4;
    const int token = chunks.within().column + lane() % 4 * 2;
    return fusion.template apply<kChunkRegisters, /*Run=*/2, IsAffine>(
        vectors, sums, chunks.corner,
        [&](int i) { return Position{row + i / 2 % 2 * 8, token + i / 4 * 8 + i % 2}; });
  }

  // Each pair of a thread's results lies in a square of 8 channels by 8 tokens. This is where a
  // token and a channel of that square are in a buffer.
  __device__ __forceinline__ int offset(int pair, int token, int channel) const {
    constexpr int kDown = 2 / kParts,
                  kSwizzleMask = kRowBytes <= kSpanBytes ? kRowBytes / 16 - 1 : 0;
    const int bytes = (pair / kDown * 8 + token) * kRowBytes +
                      ((warp() * kDown + pair % kDown) * 8 + channel) * sizeof(Element);
    return bytes ^ (bytes / kSpanBytes & kSwizzleMask) * 16;
  }

  // Calls `squares(four words, row)` for 16-bit elements, which the hardware transposes four
  // squares at a time, and otherwise `element(value, place)`.
  template <class Values, class Squares, class Single>
  __device__ __forceinline__ void for_each_place(Values& values, char* buffer, Squares squares,
                                                 Single element) const {
    if constexpr (sizeof(Element) == 2) {
      auto* words = reinterpret_cast<uint32_t*>(&values);
      CUTLASS_PRAGMA_UNROLL
      for (int pair = 0; pair < kResults / 2; pair += 4) {
        char* row = buffer + offset(lane() / 8, lane() % 8, 0) + pair / 2 * kParts * kBoxBytes;
        squares(words + pair, *reinterpret_cast<cute::uint128_t*>(row));
      }
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kResults; ++i) {
        char* place = buffer + offset(i / 2, lane() % 4 * 2 + i % 2, lane() / 4);
        element(values[i], *reinterpret_cast<Element*>(place));
      }
    }
  }

  __device__ __forceinline__ void write(cutlass::Array<Element, kResults> values,
                                        char* buffer) const {
    for_each_place(
        values, buffer,
        [](uint32_t* from, cute::uint128_t& to) {
          cute::SM90_U16x8_STSM_T::copy(from[0], from[1], from[2], from[3], to);
        },
        [](Element from, Element& to) { to = from; });
  }

  __device__ __forceinline__ void add_source(cutlass::Array<Number, kResults>& results,
                                             char* buffer) const {
    if constexpr (kHasSource) {
      FullBarrier::wait(&barriers_.source_full[buffer_], phase_);
      cutlass::Array<Element, kResults> source;
      for_each_place(
          source, buffer,
          [](uint32_t* to, cute::uint128_t& from) {
            cute::SM75_U16x8_LDSM_T::copy(from, to[0], to[1], to[2], to[3]);
          },
          [](Element& to, Element from) { to = from; });
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kResults; ++i)
        results[i] = fma(params_.beta, Number(source[i]), results[i]);
    }
  }

  const Params& params_;
  const CUtensorMap &c_, &d_;
  Ring& ring_;
  Barriers& barriers_;
  int barrier_, buffer_ = 0, warp_ = cutlass::canonical_warp_idx_sync() % 4;
  uint32_t phase_ = 0;
  // The first chunk whose C has not been asked for.
  int ahead_atom_ = 0, ahead_index_ = 0;
};

}  // namespace cutlass_rs::elastic
