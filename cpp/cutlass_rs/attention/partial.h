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

  __device__ void add(const Partial& other) {
    const auto [own, added] = denominator.add(other.denominator);
    const float4 a = numerators, b = other.numerators;
    numerators = {a.x * own + b.x * added, a.y * own + b.y * added, a.z * own + b.z * added,
                  a.w * own + b.w * added};
  }

  // Stores the output, once every part has been added.
  template <class Element>
  __device__ void finish(const Call& call, const Sequence& sequence, Row row, int column) {
    add({{}, Denominator::of_sink(call, row)});
    if (column == 0) denominator.store_log(call, sequence, row);
    const float factor = denominator.reciprocal() * call.value_scale;
    const auto [x, y, z, w] = numerators;
    global<uint2>(address_of(call.output, call.sequences, sequence, row))[column / kColumns] = {
        pack<Element>(x * factor, y * factor), pack<Element>(z * factor, w * factor)};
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
