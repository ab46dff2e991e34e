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
      *static_cast<uint2*>(to) = {e2m1(0, factor), e2m1(8, factor)};
    } else {
      cutlass::Array<float, kChunk> scaled;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kChunk; ++i) scaled[i] = float(numbers_[i]) * factor;
      const auto values = cutlass::NumericArrayConverter<Value, float, kChunk>{}(scaled);
      *static_cast<uint4*>(to) = reinterpret_cast<const uint4&>(values);
    }
  }

 private:
  // Eight numbers. Only Blackwell has an instruction for this. E2M1 counts in halves up to 2, then
  // in ones up to 4, then in twos, so half of a magnitude's code is the least of three lines
  // and 3.5. Adding 2²² rounds a line to halves, and leaves their number in the low bits.
  __device__ __forceinline__ uint32_t e2m1(int first, float factor) const {
    constexpr float kRounder = 0x1p22f;
    constexpr uint32_t kRounderBits = 0x4a800000;
    uint32_t codes = 0, signs = 0;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 7; i >= 0; --i) {
      const float number = float(numbers_[first + i]);
      const auto line = [&](float slope, float start) {
        return __float_as_uint(fmaf(fabsf(number), slope * factor, kRounder + start));
      };
      const uint32_t code =
          min(__vimin3_u32(line(1, 0), line(0.5f, 1), line(0.25f, 2)), kRounderBits + 7);
      codes = codes * 16 + code - kRounderBits;
      signs = __funnelshift_l(__float_as_uint(number), signs, 4);
    }
    return codes | (signs & 0x88888888);
  }

  cutlass::AlignedArray<Input, kChunk, 16> numbers_;
};

}  // namespace cutlass_rs
