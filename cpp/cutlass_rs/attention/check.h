// Reports a call's first bad offset, length or page number. The other kernels guard themselves, so
// this one runs only for a caller who asks. It is one block, and each warp takes whole sequences.
#pragma once

#include "cutlass_rs/attention/family.h"

namespace cutlass_rs::attention {

template <class Spec>
struct Check : Family<Spec> {
  static __device__ __forceinline__ void run(const Call& call, char* memory) {
    using Rank = unsigned long long;
    Rank& earliest = *reinterpret_cast<Rank*>(memory);
    static_assert(sizeof(Rank) <= Spec::kSharedBytes);
    if (threadIdx.x == 0) earliest = ~Rank{};
    start_next_kernel();
    wait_for_previous_kernel();
    __syncthreads();

    const Sequences& all = call.sequences;
    Report own{};
    Rank rank = ~Rank{};
    for (int index = threadIdx.x / 32; index < all.count; index += Spec::kWarps) {
      const auto refuse = [&](Report report) {
        if (own.is_bad) return;
        own = report;
        rank = Rank(index) << 32 | report.index;
      };
      const Sequence sequence = Sequence::read(all, index, refuse);
      if (!all.page_table || sequence.queries == 0) continue;
      const Range slots = sequence.seen(call.window).in_steps_of(all.key_tokens);
      for (int slot = slots.first + lane_index(); slot < slots.end; slot += 32) {
        const int page = sequence.page(all, slot);
        if (!is_page(all, page)) {
          refuse({int(Fault::Page), int(index * all.table_stride + slot), page, all.pages - 1});
        }
      }
    }
    if (own.is_bad) atomicMin(&earliest, rank);
    __syncthreads();
    // Any threads of the same rank have the same to say.
    if (rank == earliest && (own.is_bad || threadIdx.x == 0)) *global<Report>(call.report) = own;
  }
};

}  // namespace cutlass_rs::attention
