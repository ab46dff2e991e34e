// The elastic kernel's consumer warpgroups, which multiply and store.
#pragma once

#include "cutlass_rs/gemm/sm90/elastic/block.h"
#include "cutlass_rs/gemm/sm90/elastic/reduction.h"

namespace cutlass_rs::elastic {

using NamedBarrier = cutlass::arch::NamedBarrier;

// Named barriers. The first two kinds have one for each consumer.
constexpr int kTurn = 0, kChunkWritten = kConsumers, kStagesFree = 2 * kConsumers;

// A consumer's end of the ring of stages.
template <class Spec>
class Pipeline {
 public:
  struct Addresses {
    uint32_t weights, tokens;
  };

  __device__ explicit Pipeline(const Consumer<Spec>& consumer) : consumer_(consumer) {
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

  // Waits until the other consumer has issued the tile before `tile`.
  __device__ void await_turn(uint32_t tile) {
    const Params<Spec>& params = consumer_.params;
    passes_turn_ = params.is_pingpong && tile + params.tiles.stride < params.tiles.count;
    if (!params.is_pingpong || tile == Tiles::first()) return;
    slot_.skip(consumer_.steps, params.stages);
    NamedBarrier::sync(kConsumers * kWarpgroup, kTurn + consumer_.index);
  }

  __device__ void pass_turn() const {
    if (passes_turn_) NamedBarrier::arrive(kConsumers * kWarpgroup, kTurn + 1 - consumer_.index);
  }

  __device__ __forceinline__ Addresses acquire() const {
    const Params<Spec>& params = consumer_.params;
    const uint32_t stage = cute::cast_smem_ptr_to_uint(consumer_.shared.stages) % kWindow +
                           slot_.index * params.stage_bytes;
    FullBarrier::wait(&consumer_.shared.full[slot_.index], slot_.phase);
    return {stage + consumer_.first_atom * kAtomRows * kSpanBytes,
            stage + weight_bytes<Spec>(params.tiles)};
  }

  // This warp's first record of narrow weights, in the current stage.
  __device__ __forceinline__ const char* record() const {
    const int record = 4 * consumer_.first_atom + threadIdx.x / 32 % 4;
    return consumer_.shared.stages + slot_.index * consumer_.params.stage_bytes +
           record * Spec::Packing::kBytes;
  }

  __device__ uint32_t slab_bytes() const { return consumer_.params.tiles.tokens.tile * kSpanBytes; }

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

  __device__ __forceinline__ void advance() {
    previous_ = slot_.index;
    slot_.advance(consumer_.params.stages);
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
  // A descriptor holds only the offset within the block's own shared memory.
  static constexpr uint32_t kWindow = 1 << 18;

  const Consumer<Spec>& consumer_;
  Slot slot_;
  int previous_ = 0;
  uint32_t peer_empty_;
  bool releases_, passes_turn_;
};

template <int Atoms, class Spec>
__device__ __forceinline__ void consume(const Consumer<Spec>& consumer) {
  const Params<Spec>& params = consumer.params;
  Shared<Spec>& shared = consumer.shared;
  const int index = consumer.index;
  Pipeline<Spec> pipeline(consumer);
  Epilogue<Spec> store(params.store, params.c, params.d, shared.rings[index], shared.store[index],
                       kChunkWritten + index);
  const bool has_vectors = params.store.fusion.is_needed();
  uint32_t phase = 0;
  store.prefetch_descriptor();
  cute::cluster_wait();

  CUTLASS_PRAGMA_NO_UNROLL
  for (uint32_t tile = consumer.first_tile; tile < params.tiles.count;
       tile += consumer.tile_stride) {
    const Chunks all = consumer.chunks(tile);
    const Reduction<Spec> reduction(params.tiles, consumer.place, consumer.first_atom,
                                    shared.stages);
    // It is cheaper to work out twice than to hold in registers.
    const auto own = [&] { return params.tiles.splits > 1 ? reduction.share_of(all) : all; };
    wait_for_previous_kernel();
    if (params.store.reads_source()) {
      store.prefetch_source(own());
      if (!params.stages_cover_rings) store.request_source(own());
    }
    __syncwarp();

    Accumulators<Spec, Atoms> sums;
    pipeline.await_turn(tile);
    sums.multiply(all.tokens, consumer.steps, pipeline);

    if (has_vectors) Barrier::wait(&shared.vectors_full[index], phase);
    if (params.tiles.splits > 1) {
      reduction.exchange(all, sums);
      if (params.stages_cover_rings) store.request_source(own());
      store.store_each(own(), shared.vectors[index],
                       [&](const Chunks& at)
                           CUTLASS_LAMBDA_FUNC_INLINE { return reduction.total(at); });
      return store.drain();
    }
    if (params.stages_cover_rings) {
      // The other consumer may still be reading the stages.
      NamedBarrier::sync((params.is_pingpong ? 1 : kConsumers) * kWarpgroup, kStagesFree);
      store.request_source(all);
    }
    store.store(all, shared.vectors[index], sums);
    if (has_vectors) Barrier::arrive(&shared.vectors_empty[index]);
    phase ^= 1;
  }
  // A block's shared memory must outlive its peers' use of it.
  if (params.tiles.is_clustered() && consumer.first_tile < params.tiles.count) {
    cute::cluster_arrive_relaxed();
    store.drain();
    cute::cluster_wait();
  } else {
    store.drain();
  }
}

}  // namespace cutlass_rs::elastic
