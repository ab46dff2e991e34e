// The elastic kernel's consumer warpgroups, which multiply and store.
#pragma once

#include "cutlass_rs/gemm/elastic/pipeline.h"
#include "cutlass_rs/gemm/elastic/reduction.h"

namespace cutlass_rs::elastic {

template <int Atoms, class Spec>
__device__ __forceinline__ void consume(const Consumer<Spec>& consumer) {
  const Params<Spec>& params = consumer.params;
  Shared<Spec>& shared = consumer.shared;
  const int index = consumer.index;
  typename Spec::Mainloop::template Pipeline<Spec> pipeline(consumer);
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

    typename Spec::Mainloop::template Sums<Spec, Atoms> sums;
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
