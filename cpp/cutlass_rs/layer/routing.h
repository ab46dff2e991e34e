// Sends tokens to their experts, and adds up what comes back. A route is one token's choice of one
// expert. There are no atomics, so an expert's rows are in the tokens' order.
#pragma once

#include <cutlass/numeric_conversion.h>

#include "cutlass_rs/common/dependent_launch.h"
#include "cutlass_rs/common/global_memory.h"
#include "cutlass_rs/layer/kernels.h"

namespace cutlass_rs::routing {

using Call = RoutingArguments;

template <int Threads>
struct Family {
  using Params = Call;
  static constexpr int kThreads = Threads, kMinBlocks = 1, kStages = 1, kSharedBytes = 0;

  static size_t workspace_bytes(const Call&) { return 0; }
  static Call params(const Call& arguments) { return arguments; }
};

// A warp finds one token's experts and their weights. Of equal logits the first wins.
template <class Element>
struct Choose : Family<128> {
  static dim3 grid(const Call& call) { return (call.tokens + kThreads / 32 - 1) / (kThreads / 32); }

  static __device__ __forceinline__ void run(const Call& call, char*) {
    start_next_kernel();
    wait_for_previous_kernel();
    const int token = blockIdx.x * (kThreads / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (token >= call.tokens) return;
    const Element* logits = global<const Element>(call.logits.address) + token * call.logits.ld;

    // Lane `r` keeps the expert of rank `r`.
    uint64_t ceiling = 1ull << 32;
    int own = 0;
    for (int rank = 0; rank < call.top_k; ++rank) {
      uint32_t best = 0;
#pragma unroll 4
      for (int expert = lane; expert < call.experts; expert += 32) {
        const uint32_t key = key_of(logits[expert], expert);
        if (key < ceiling) best = max(best, key);
      }
      ceiling = __reduce_max_sync(~0u, best);
      if (lane == rank) own = ~ceiling & 0xffff;
    }

    const float logit = float(logits[own]), top = __shfl_sync(~0u, logit, 0);
    const float numerator = lane < call.top_k ? __expf(logit - top) : 0;
    float denominator = call.renormalizes ? numerator : 0;
    for (int expert = lane; expert < call.experts && !call.renormalizes; expert += 32) {
      denominator += __expf(float(logits[expert]) - top);
    }
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      denominator += __shfl_xor_sync(~0u, denominator, distance);
    }
    if (lane < call.top_k) {
      global<int>(call.route_experts)[token * call.top_k + lane] = own;
      global<float>(call.route_weights)[token * call.top_k + lane] = numerator / denominator;
    }
  }

  // It orders logits, and no two experts share one. A NaN comes first, so that it shows.
  static __device__ uint32_t key_of(Element logit, int expert) {
    const float number = float(logit);
    const uint32_t bits = number == 0 ? 0 : logit.raw();
    const uint32_t ordered = isnan(number) ? 0xffff : bits & 0x8000 ? ~bits : bits | 0x8000;
    return ordered << 16 | (~expert & 0xffff);
  }
};

// A block gives one expert's routes their rows. Each warp takes a consecutive share of the routes.
template <class>
struct Sort : Family<512> {
  static constexpr int kWarps = kThreads / 32, kSharedBytes = kWarps * sizeof(int2);

  static dim3 grid(const Call& call) { return call.experts; }

  static __device__ __forceinline__ void run(const Call& call, char* memory) {
    start_next_kernel();
    wait_for_previous_kernel();
    const int own = blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int routes = call.tokens * call.top_k, share = (routes + kThreads - 1) / kThreads * 32;
    const auto for_each = [&](auto visit) {
#pragma unroll 8
      for (int i = lane; i < share; i += 32) {
        const int route = warp * share + i;
        visit(route, route < routes ? global<const int>(call.route_experts)[route] : INT_MAX);
      }
    };

    int earlier = 0, ours = 0;
    for_each([&](int, int expert) { earlier += expert < own, ours += expert == own; });
    int2* counts = reinterpret_cast<int2*>(memory);
    const int2 counted{__reduce_add_sync(~0u, earlier), __reduce_add_sync(~0u, ours)};
    if (lane == 0) counts[warp] = counted;
    __syncthreads();
    const int2 of_warp = lane < kWarps ? counts[lane] : int2{};
    int row = __reduce_add_sync(~0u, of_warp.x + (lane < warp ? of_warp.y : 0));
    if (threadIdx.x == 0) {
      global<int>(call.offsets)[own] = row;
      if (own == 0) global<int>(call.offsets)[call.experts] = routes;
    }

    if (counted.y == 0) return;
    for_each([&](int route, int expert) {
      const uint32_t lanes = __ballot_sync(~0u, expert == own);
      const int before = __popc(lanes & ((1u << lane) - 1));
      if (expert == own) global<int>(call.route_rows)[route] = row + before;
      row += __popc(lanes);
    });
  }
};

// A thread has 16 bytes of one token. The routes are the caller's memory, so no row is trusted.
template <class Element>
struct ByToken : Family<128> {
  static constexpr int kRun = 16 / sizeof(Element);
  using Run = cutlass::AlignedArray<Element, kRun>;

  static dim3 grid(const Call& call) {
    return dim3(call.tokens, (call.columns / kRun + kThreads - 1) / kThreads);
  }

  static __device__ int column() { return (blockIdx.y * kThreads + threadIdx.x) * kRun; }

  static __device__ Run& at(const Matrix& matrix, int row) {
    return *reinterpret_cast<Run*>(global<Element>(matrix.address) + row * matrix.ld + column());
  }

  // `visit` gets each of the token's routes, and its row among the experts'.
  template <class Visit>
  static __device__ __forceinline__ void for_each_route(const Call& call, Visit visit) {
#pragma unroll 8
    for (int route = blockIdx.x * call.top_k; route < (blockIdx.x + 1) * call.top_k; ++route) {
      const uint32_t row = global<const uint32_t>(call.route_rows)[route];
      visit(route, min(row, uint32_t(call.tokens * call.top_k - 1)));
    }
  }
};

template <class Element>
struct Scatter : ByToken<Element> {
  static __device__ __forceinline__ void run(const Call& call, char*) {
    start_next_kernel();
    wait_for_previous_kernel();
    if (Scatter::column() >= call.columns) return;
    const auto run = Scatter::at(call.by_token, blockIdx.x);
    Scatter::for_each_route(call, [&](int, int row) { Scatter::at(call.by_expert, row) = run; });
  }
};

template <class Element>
struct Combine : ByToken<Element> {
  static __device__ __forceinline__ void run(const Call& call, char*) {
    constexpr int kRun = Combine::kRun;
    start_next_kernel();
    wait_for_previous_kernel();
    if (Combine::column() >= call.columns) return;
    cutlass::Array<float, kRun> sums = {};
    Combine::for_each_route(call, [&](int route, int row) {
      const float weight = global<const float>(call.route_weights)[route];
      const auto run = Combine::at(call.by_expert, row);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[i] = fmaf(weight, float(run[i]), sums[i]);
    });
    alignas(16) const auto rounded = cutlass::NumericArrayConverter<Element, float, kRun>{}(sums);
    reinterpret_cast<uint4&>(Combine::at(call.by_token, blockIdx.x)) =
        reinterpret_cast<const uint4&>(rounded);
  }
};

}  // namespace cutlass_rs::routing
