// The results of a part of a row's keys, and how parts add up. Warps exchange them in shared
// memory, and blocks in the workspace.
#pragma once

#include "cutlass_rs/attention/softmax.h"

namespace cutlass_rs::attention {

template <int HeadSize>
struct alignas(16) PartialRow {
  float numerators[HeadSize];
  Denominator denominator;
};

// Four columns of a row, which one thread adds up.
struct Partial {
  static constexpr int kColumns = 4;

  float4 numerators = {};
  Denominator denominator;

  template <int HeadSize>
  static __device__ Partial load(const PartialRow<HeadSize>& from, int column) {
    return {reinterpret_cast<const float4&>(from.numerators[column]), from.denominator};
  }

  template <int HeadSize>
  __device__ void save(PartialRow<HeadSize>& to, int column) const {
    reinterpret_cast<float4&>(to.numerators[column]) = numerators;
    if (column == 0) to.denominator = denominator;
  }

  // Finding the top first lets the parts' exponentials overlap.
  template <int Count>
  __device__ __forceinline__ void add(const Partial (&others)[Count]) {
    const Partial own = *this;
    *this = {{}, {own.denominator.top}};
#pragma unroll
    for (const Partial& other : others)
      denominator.top = fmaxf(denominator.top, other.denominator.top);
    add_below_top(own);
#pragma unroll
    for (const Partial& other : others) add_below_top(other);
  }

  __device__ __forceinline__ void add(const Partial& other) { add<1>({other}); }

  // That of the lane whose number differs by the bit `distance`. All of `lanes` call it.
  __device__ Partial of_lane(uint32_t lanes, int distance) const {
    const auto get = [&](float own) { return __shfl_xor_sync(lanes, own, distance); };
    const auto [x, y, z, w] = numerators;
    return {{get(x), get(y), get(z), get(w)}, {get(denominator.top), get(denominator.sum)}};
  }

  // Stores the output, once every part has been added.
  template <class Element>
  __device__ void finish(const Call& call, const Sequence& sequence, Row row, int column) {
    add(Partial{{}, Denominator::of_sink(call, row)});
    if (column == 0) denominator.store_log(call, sequence, row);
    const float factor = denominator.reciprocal() * call.value_scale;
    const auto [x, y, z, w] = numerators;
    global<uint2>(address_of(call.output, call.sequences, sequence, row))[column / kColumns] = {
        pack<Element>(x * factor, y * factor), pack<Element>(z * factor, w * factor)};
  }

  __device__ __forceinline__ void add_below_top(const Partial& other) {
    const float factor = power_of_two(other.denominator.top - denominator.offset());
    const float4 a = numerators, b = other.numerators;
    numerators = {a.x + b.x * factor, a.y + b.y * factor, a.z + b.z * factor, a.w + b.w * factor};
    denominator.sum += other.denominator.sum * factor;
  }
};

// What the decode kernel leaves in the workspace, for the kernel that merges its splits.
template <class Spec>
struct Splits {
  static_assert(sizeof(PartialRow<Spec::kHeadSize>) == Spec::kPartialRowBytes);

  // A sequence's items go through its tiles, then its key heads, then its splits.
  struct alignas(8) Header {
    uint32_t first_item, count;
  };

  static __device__ bool takes(const Call& call, const Sequence& sequence) {
    return 0 < sequence.queries && sequence.queries <= call.schedule.short_queries;
  }

  static __device__ uint32_t tiles(const Call& call, const Sequence& sequence) {
    return divide_up(sequence.queries * call.group, Spec::kRows);
  }

  static __device__ Header& header(const Call& call, int sequence) {
    return global<Header>(call.split_headers)[sequence];
  }

  static __device__ PartialRow<Spec::kHeadSize>& row(const Call& call, uint32_t item, int row) {
    const int64_t index = int64_t{item} * call.schedule.partial_rows + row;
    return global<PartialRow<Spec::kHeadSize>>(call.partials)[index];
  }
};

}  // namespace cutlass_rs::attention
