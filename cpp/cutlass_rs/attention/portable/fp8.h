// An FP8 cache is multiplied in f16, whatever the queries' type, because one instruction expands it
// to that.
#pragma once

#include <cutlass/numeric_conversion.h>

#include "cutlass_rs/attention/softmax.h"

namespace cutlass_rs::attention {

// Four E4M3 bytes, as two pairs of f16.
__device__ __forceinline__ uint2 expand(uint32_t bytes) {
  uint2 pairs;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
      "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(bytes));
#else
  const auto multiply_add = [](uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  };
  const auto expand_pair = [&](uint32_t selector) {
    // Each byte with its sign extended, then moved so that the mantissas line up.
    uint32_t pair;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(bytes), "r"(selector));
    // 2⁸ is the difference between the exponents' biases.
    pair = multiply_add(pair << 7 & 0xbf80bf80, 0x5c005c00, 0);
    // NaN has become 480. It alone overflows under this factor, and infinity times zero is NaN.
    return multiply_add(multiply_add(pair, 0x58605860, 0), 0, pair);
  };
  pairs = {expand_pair(0x9180), expand_pair(0xb3a2)};
#endif
  return pairs;
}

// Turns a query of `Element` into f16, scaled by the power of two that fills f16's range. `Lanes`
// neighbours have 16 elements of it each. It returns what its scores must then be multiplied by.
template <class Element, int Lanes>
__device__ __forceinline__ float convert_query(uint32_t (&words)[8]) {
  const auto numbers = cutlass::NumericArrayConverter<float, Element, 16>{}(
      reinterpret_cast<const cutlass::Array<Element, 16>&>(words));
  float most = 0x1p-100f;
#pragma unroll
  for (float number : numbers) most = fmaxf(most, fabsf(number));
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    most = fmaxf(most, __shfl_xor_sync(kWholeWarp, most, distance));
  }
  const float scale = __uint_as_float((__float_as_uint(most) & 0x7f800000) - (15 << 23));
  const float factor = __uint_as_float((254 << 23) - __float_as_uint(scale));
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    words[i] = pack<cutlass::half_t>(numbers[2 * i] * factor, numbers[2 * i + 1] * factor);
  }
  return scale;
}

}  // namespace cutlass_rs::attention
