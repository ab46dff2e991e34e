// Attention for many queries, on any GPU. A block has one tile.
#pragma once

#include "cutlass_rs/attention/family.h"
#include "cutlass_rs/attention/portable/mainloop.h"

namespace cutlass_rs::attention {

template <class Spec>
struct Prefill : Family<Spec> {
  using Mainloop = WarpMainloop<Spec>;
  static_assert(Mainloop::kSharedBytes == Spec::kSharedBytes);

  static __device__ __forceinline__ void run(const Call& call, char* memory) {
    start_next_kernel();
    wait_for_previous_kernel();
    Cursor cursor;
    const Tile tile = PrefillTiles::find(call, cursor, blockIdx.x);
    if (tile.sequence.queries == 0) return;
    CacheLoader<Spec> loader(call, tile);
    loader.start();
    Mainloop mainloop;
    mainloop.run(call, tile, loader, memory);
#pragma unroll
    for (int atom = 0; atom < Mainloop::kAtoms; ++atom) {
      // Without the shuffle, the rows' queries and heads would hold registers through the mainloop.
      const int first_row = __shfl_sync(kWholeWarp, Mainloop::first_row(atom), 0);
      store_rows<Spec>(call, tile, first_row, mainloop.softmax[atom], mainloop.outputs[atom]);
    }
  }
};

}  // namespace cutlass_rs::attention
