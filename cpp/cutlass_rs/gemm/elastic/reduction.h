// Adding up the partial sums of a cluster that splits K, through distributed shared memory.
#pragma once

#include "cutlass_rs/gemm/elastic/chunks.h"

namespace cutlass_rs::elastic {

// The splits take turns to own a tile's chunks. Each block sends every chunk to its owner, where it
// lands in place of the pipeline's stages. Stores to a peer need no answer, as loads would.
template <class Spec>
class Reduction {
  using Accumulator = typename Spec::Accumulator;
  using Quad = cutlass::AlignedArray<Accumulator, 4>;
  static constexpr int kQuads = kChunkRegisters / 4;

 public:
  // `first_atom` is the first of this consumer's in the tile.
  __device__ Reduction(const Tiles& tiles, Place place, int first_atom, char* stages)
      : tiles_(tiles),
        place_(place),
        first_atom_(first_atom),
        quads_(reinterpret_cast<Quad*>(stages) + threadIdx.x % kWarpgroup) {}

  // Those of a consumer's chunks that this block owns.
  __device__ Chunks share_of(Chunks chunks) const {
    const int owner = locate(chunks).owner;
    chunks.stride = tiles_.splits;
    chunks.skip(place_.split - owner + (place_.split < owner ? tiles_.splits : 0));
    return chunks;
  }

  // Every consumer of the cluster calls this. No block touches another's memory afterwards.
  template <class Accumulators>
  __device__ __forceinline__ void exchange(Chunks chunks, const Accumulators& sums) const {
    // The peers must have finished with their stages.
    cute::cluster_sync();
    CUTLASS_PRAGMA_UNROLL
    for (int atom = 0; atom < sums.kAtoms; ++atom) {
      CUTLASS_PRAGMA_UNROLL
      for (int index = 0; index < sums.kChunksPerAtom; ++index) {
        chunks.atom = atom, chunks.index = index;
        if (!chunks.is_valid() || index * kChunkTokens >= chunks.tokens) break;
        send(sums.chunk(atom, index), locate(chunks));
      }
    }
    cute::cluster_sync();
  }

  // Of a chunk that this block owns. It adds in one order, so that results repeat.
  __device__ __forceinline__ Chunk<Spec> total(const Chunks& chunks) const {
    const int first_slot = locate(chunks).first_slot;
    Chunk<Spec> totals = {};
#pragma unroll 2
    for (int split = 0; split < tiles_.splits; ++split) {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        const Quad part = *quad(first_slot + split, i);
        CUTLASS_PRAGMA_UNROLL
        for (int j = 0; j < 4; ++j) totals[4 * i + j] += part[j];
      }
    }
    return totals;
  }

 private:
  // A chunk's owner has a slot for each split's part of it.
  struct Home {
    int owner, first_slot;
  };

  __device__ Home locate(const Chunks& chunks) const {
    const int number = (first_atom_ + chunks.atom) * chunks.per_atom() + chunks.index;
    const int owner = tiles_.modulo_splits(number);
    return {owner, number - owner};
  }

  // A warp's are adjacent.
  __device__ Quad* quad(int slot, int i) const { return quads_ + (slot * kQuads + i) * kWarpgroup; }

  __device__ __forceinline__ void send(const Chunk<Spec>& chunk, Home home) const {
    const uint32_t local = cute::cast_smem_ptr_to_uint(quad(home.first_slot + place_.split, 0));
    const uint32_t remote =
        cute::set_block_rank(local, tiles_.rank({place_.row, place_.column, home.owner}));
    const auto word = [&](int i) { return reinterpret_cast<const uint32_t&>(chunk[i]); };
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kQuads; ++i) {
      asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(
                       remote + i * kWarpgroup * int{sizeof(Quad)}),
                   "r"(word(4 * i)), "r"(word(4 * i + 1)), "r"(word(4 * i + 2)),
                   "r"(word(4 * i + 3))
                   : "memory");
    }
  }

  const Tiles& tiles_;
  Place place_;
  int first_atom_;
  Quad* quads_;
};

}  // namespace cutlass_rs::elastic
