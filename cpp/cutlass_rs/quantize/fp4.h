// Rounding to FP4, for the quantizers and for a product that stores NVFP4.
#pragma once

#include <cutlass/float8.h>

namespace cutlass_rs {

// Unlike fmaxf, this keeps a NaN.
__device__ __forceinline__ float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The codes of up to eight numbers times `factor`. Only Blackwell has an instruction for this.
//
// E2M1 counts in halves up to 2, then in ones up to 4, then in twos, so half of a magnitude's code
// is the least of three lines and 3.5. Adding 2²² rounds a line to halves, and leaves their number
// in the low bits.
template <int Count, class Number>
__device__ __forceinline__ uint32_t encode_e2m1(const Number* numbers, float factor) {
  constexpr float kRounder = 0x1p22f;
  constexpr uint32_t kRounderBits = 0x4a800000;
  uint32_t codes = 0, signs = 0;
  CUTLASS_PRAGMA_UNROLL
  for (int i = Count - 1; i >= 0; --i) {
    const float number = float(numbers[i]);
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

// That of a group whose largest magnitude is `most`. `tensor_factor` is one over the tensor's.
struct Nvfp4Scale {
  static constexpr int kGroup = 16;

  __device__ __forceinline__ Nvfp4Scale(float most, float tensor_factor) {
    constexpr float kLargestE2m1 = 6;
    const cutlass::float_e4m3_t scale(isfinite(most) ? most * (tensor_factor * (1 / kLargestE2m1))
                                                     : nanf(""));
    stored = scale.raw();
    factor = stored == 0 ? 0 : __fdividef(tensor_factor, float(scale));
  }

  uint8_t stored;
  // What the group's numbers are multiplied by.
  float factor;
};

}  // namespace cutlass_rs
