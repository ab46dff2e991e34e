// Sixteen consecutive numbers of a row: what a thread of a quantizer loads, measures and encodes.
#pragma once

#include <cutlass/array.h>
#include <cutlass/float_subbyte.h>
#include <cutlass/numeric_conversion.h>

#include <type_traits>

namespace cutlass_rs {

constexpr int kChunk = 16;

// Unlike fmaxf, this keeps a NaN.
__device__ __forceinline__ float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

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

  __device__ __forceinline__ float largest() const {
    float most = 0;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kChunk; ++i) most = larger(most, fabsf(float(numbers_[i])));
    return most;
  }

  // Multiplies by `factor`, and rounds to the nearest Value, saturating.
  template <class Value>
  __device__ __forceinline__ void encode(float factor, void* to) const {
    cutlass::Array<float, kChunk> scaled;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kChunk; ++i) scaled[i] = float(numbers_[i]) * factor;

    if constexpr (std::is_same_v<Value, cutlass::float_e2m1_t>) {
      uint32_t words[2] = {};
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kChunk; ++i) words[i / 8] += e2m1(scaled[i]) << 4 * (i % 8);
      *static_cast<uint2*>(to) = {words[0], words[1]};
    } else {
      const auto values = cutlass::NumericArrayConverter<Value, float, kChunk>{}(scaled);
      *static_cast<uint4*>(to) = reinterpret_cast<const uint4&>(values);
    }
  }

 private:
  // Only Blackwell has an instruction for this. E2M1 counts in halves up to 2, then in ones up to
  // 4, then in twos. Adding 2²³ steps rounds to a whole step, and leaves their number in the low
  // bits.
  static __device__ __forceinline__ uint32_t e2m1(float x) {
    const float magnitude = fminf(fabsf(x), 6);
    const uint32_t exponent = __float_as_uint(fmaxf(magnitude, 1)) & 0x7f800000;
    const uint32_t steps = __float_as_uint(fmaf(__uint_as_float(exponent), 0x1p22f, magnitude));
    return ((steps + (exponent >> 22) - 2 * 127) & 7) | (__float_as_uint(x) >> 28 & 8);
  }

  cutlass::AlignedArray<Input, kChunk, 16> numbers_;
};

}  // namespace cutlass_rs
