// Expands an FP8 cache in registers, with instructions that every GPU has.
#pragma once

#include <cutlass/numeric_types.h>

#include <type_traits>

namespace cutlass_rs::attention {

template <class Element>
__device__ __forceinline__ uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (std::is_same_v<Element, cutlass::half_t>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Two of a word's E4M3 bytes, as a pair of `Element`.
template <class Element, int First, int Second>
__device__ __forceinline__ uint32_t expand(uint32_t bytes) {
  constexpr bool kIsHalf = std::is_same_v<Element, cutlass::half_t>;
  // Each byte with its sign extended, then moved so that the mantissas line up.
  uint32_t pair;
  asm("prmt.b32 %0, %1, 0, %2;"
      : "=r"(pair)
      : "r"(bytes), "n"(First * 0x11 + Second * 0x1100 + 0x8080));
  pair = kIsHalf ? pair << 7 & 0xbf80bf80 : pair << 4 & 0x87f087f0;
  // 2⁸ or 2¹²⁰, which is the difference between the exponents' biases.
  pair = multiply_add_pairs<Element>(pair, kIsHalf ? 0x5c005c00 : 0x7b807b80, 0);
  // NaN has become 480. It alone overflows under this factor, and infinity times zero is NaN again.
  const uint32_t large = multiply_add_pairs<Element>(pair, kIsHalf ? 0x58605860 : 0x7b0c7b0c, 0);
  return multiply_add_pairs<Element>(large, 0, pair);
}

}  // namespace cutlass_rs::attention
