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
      *static_cast<uint2*>(to) = {e2m1(scaled.data()), e2m1(scaled.data() + 8)};
    } else {
      const auto values = cutlass::NumericArrayConverter<Value, float, kChunk>{}(scaled);
      *static_cast<uint4*>(to) = reinterpret_cast<const uint4&>(values);
    }
  }

 private:
  // Eight numbers. Only Blackwell has an instruction for this. E2M1 counts in halves up to 2, then
  // in ones up to 4, then in twos, so a magnitude's code is the least of three lines and 7. Adding
  // 2²³ rounds a line to a whole number, and leaves that in the low bits.
  static __device__ __forceinline__ uint32_t e2m1(const float* numbers) {
    constexpr float kWhole = 0x1p23f;
    constexpr uint32_t kWholeBits = 0x4b000000;
    uint32_t codes = 0, signs = 0;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 7; i >= 0; --i) {
      const auto line = [&](float slope, float start) {
        return __float_as_uint(fmaf(fabsf(numbers[i]), slope, kWhole + start));
      };
      const uint32_t code =
          min(__vimin3_u32(line(2, 0), line(1, 2), line(0.5f, 4)), kWholeBits + 7);
      codes = codes * 16 + code - kWholeBits;
      signs = __funnelshift_l(__float_as_uint(numbers[i]), signs, 4);
    }
    return codes | (signs & 0x88888888);
  }

  cutlass::AlignedArray<Input, kChunk, 16> numbers_;
};

}  // namespace cutlass_rs
