// Attention for many queries on Hopper: a persistent, warp-specialized kernel on TMA and wgmma.
#pragma once

#include "cutlass_rs/attention/sm90/consumer.h"
#include "cutlass_rs/attention/sm90/producer.h"

#include <cutlass/arch/reg_reconfig.h>

#include <numeric>

#include "cutlass_rs/attention/family.h"

namespace cutlass_rs::attention {

template <class Spec>
class Sm90Prefill : public Family<Spec> {
  using Shared = sm90::Shared<Spec>;
  static constexpr int kConsumers = Spec::kRows / sm90::kWarpgroupRows;
  static_assert(Spec::kWarps == 4 * (kConsumers + 1));
  static_assert(sizeof(Shared) == Spec::kSharedBytes);

 public:
  using Params = sm90::Params;

  static Params params(const AttentionArguments& from) {
    if (from.tile_counter) {
      cudaMemsetAsync(reinterpret_cast<void*>(from.tile_counter), 0, sizeof(uint32_t), nullptr);
    }
    const Sequences& all = from.sequences;
    const int packed = from.schedule.packed_heads.value;
    const int box_keys = all.page_table ? std::gcd(all.key_tokens, Spec::kKeys) : Spec::kKeys;
    const auto describe_cache = [&](const Heads& heads) {
      // TMA has no empty tensor, and such a cache is never read.
      if (all.pages == 0 || all.key_tokens == 0) {
        return describe(from.queries, from.head_size, {1, 1, 1}, 1, box_keys);
      }
      return describe(heads, from.head_size, {from.key_heads, all.key_tokens, all.pages}, 1,
                      box_keys);
    };
    const int batch = all.query_offsets ? 1 : all.count;
    return {describe(from.queries, from.head_size,
                     {from.key_heads * from.group, all.query_tokens, batch}, packed,
                     from.schedule.tile_rows.value / packed),
            describe_cache(from.keys), describe_cache(from.values), from, box_keys};
  }

  static dim3 grid(const Params& params) { return Family<Spec>::grid(params.call); }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int warp = cutlass::canonical_warp_idx_sync();
    const int consumers = sm90::working_consumers<Spec>(params.call);
    if (threadIdx.x == 0) {
      cute::prefetch_tma_descriptor(&params.queries);
      cute::prefetch_tma_descriptor(&params.keys);
      cute::prefetch_tma_descriptor(&params.values);
      shared.query_barriers.initialize(4 * consumers);
      shared.key_barriers.initialize(4 * consumers);
      shared.value_barriers.initialize(4 * consumers);
      cutlass::arch::fence_barrier_init();
    }
    __syncthreads();
    start_next_kernel();
    wait_for_previous_kernel();
    if (warp < 4) {
      cutlass::arch::warpgroup_reg_dealloc<kConsumers == 2 ? 56 : 32>();
      if (warp == 0) sm90::Producer<Spec>(params, shared).run();
    } else {
      cutlass::arch::warpgroup_reg_alloc<kConsumers == 2 ? 224 : 160>();
      if (warp / 4 <= consumers) sm90::Consumer<Spec>(params.call, shared, warp / 4 - 1).run();
    }
  }

 private:
  struct Extents {
    int heads, tokens, batch;
  };

  static CUtensorMap describe(const Heads& from, int size, Extents extents, uint32_t box_heads,
                              uint32_t box_tokens) {
    using U = cuuint64_t;
    return encode_tensor_map<typename Spec::Element, kSpanBytes, 4>(
        from.address, {U(size), U(extents.heads), U(extents.tokens), U(extents.batch)}, 2 * size,
        {U(from.head_stride), U(from.token_stride), U(from.batch_stride)},
        {sm90::kSlabColumns, box_heads, box_tokens, 1});
  }
};

}  // namespace cutlass_rs::attention
