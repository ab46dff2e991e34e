// Sixteen consecutive numbers of a row: what a thread of a quantizer loads, measures and encodes.
#pragma once

#include <cutlass/array.h>
#include <cutlass/float_subbyte.h>
#include <cutlass/numeric_conversion.h>

#include <type_traits>

#include "cutlass_rs/quantize/fp4.h"

namespace cutlass_rs {

constexpr int kChunk = 16;

template <class Input>
class Chunk {
 public:
  // The first `count` numbers come from `from`, and the rest are zeros.
  __device__ __forceinline__ void load(const Input* from, int count, bool is_aligned) {
    if (is_aligned && count >= kChunk) {
      numbers_ = *reinterpret_cast<const decltype(numbers_)*>(from);
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kChunk; ++i) numbers_[i] = i < count ? from[i] : Input(0);
    }
  }

  // These two move the aligned runs of 16 bytes that start within the first `count` numbers.
  __device__ __forceinline__ void load_runs(const Input* from, int count) {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kChunk; i += kRun) {
      reinterpret_cast<uint4*>(&numbers_)[i / kRun] =
          i < count ? reinterpret_cast<const uint4*>(from)[i / kRun] : uint4{};
    }
  }

  __device__ __forceinline__ void store_runs(Input* to, int count) const {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kChunk; i += kRun) {
      if (i >= count) break;
      reinterpret_cast<uint4*>(to)[i / kRun] = reinterpret_cast<const uint4*>(&numbers_)[i / kRun];
    }
  }

  __device__ __forceinline__ cutlass::Array<float, kChunk> floats() const {
    return cutlass::NumericArrayConverter<float, Input, kChunk>{}(numbers_);
  }

  __device__ __forceinline__ void round(const cutlass::Array<float, kChunk>& from) {
    static_cast<cutlass::Array<Input, kChunk>&>(numbers_) =
        cutlass::NumericArrayConverter<Input, float, kChunk>{}(from);
  }

  __device__ __forceinline__ float largest() const {
    if constexpr (sizeof(Input) == 2) {
      using Pair = std::conditional_t<std::is_same_v<Input, cutlass::half_t>, half2, nv_bfloat162>;
      const Pair* pairs = reinterpret_cast<const Pair*>(&numbers_);
      Pair most = __habs2(pairs[0]);
      CUTLASS_PRAGMA_UNROLL
      for (int i = 1; i < kChunk / 2; ++i) most = __hmax2_nan(most, __habs2(pairs[i]));
      return __hmax_nan(most.x, most.y);
    } else {
      float most = 0;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kChunk; ++i) most = larger(most, fabsf(float(numbers_[i])));
      return most;
    }
  }

  // Multiplies by `factor`, and rounds to the nearest Value, saturating.
  template <class Value>
  __device__ __forceinline__ void encode(float factor, void* to) const {
    if constexpr (std::is_same_v<Value, cutlass::float_e2m1_t>) {
      *static_cast<uint2*>(to) = {encode_e2m1<8>(numbers_.data(), factor),
                                  encode_e2m1<8>(numbers_.data() + 8, factor)};
    } else {
      cutlass::Array<float, kChunk> scaled;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kChunk; ++i) scaled[i] = float(numbers_[i]) * factor;
      const auto values = cutlass::NumericArrayConverter<Value, float, kChunk>{}(scaled);
      *static_cast<uint4*>(to) = reinterpret_cast<const uint4&>(values);
    }
  }

 private:
  static constexpr int kRun = 16 / sizeof(Input);

  cutlass::AlignedArray<Input, kChunk, 16> numbers_;
};

}  // namespace cutlass_rs
