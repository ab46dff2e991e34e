// The instructions for int4 and for bits, as operators of CUTLASS's int8 mainloops.
//
// Their fragments hold the same bytes as int8's. So the mainloop moves bytes, and its loads can be
// as narrow as one.
#pragma once

#include <cutlass/arch/mma.h>
#include <cutlass/numeric_types.h>

namespace cutlass_rs::packed {

// A thread's share of 16×32 bytes of A, of 32×8 bytes of B, and of their 16×8 sums.
using WordsA = cutlass::Array<uint32_t, 4>;
using WordsB = cutlass::Array<uint32_t, 2>;
using Sums = cutlass::Array<int, 4>;

template <class Element, class Operator>
using Instruction =
    cutlass::arch::Mma<cutlass::gemm::GemmShape<16, 8, 256 / cutlass::sizeof_bits<Element>::value>,
                       32, Element, cutlass::layout::RowMajor, Element,
                       cutlass::layout::ColumnMajor, int, cutlass::layout::RowMajor, Operator>;

template <class Element, class Operator = cutlass::arch::OpMultiplyAddSaturate>
__device__ __forceinline__ void issue(Sums& sums, const WordsA& a, const WordsB& b) {
  using Mma = Instruction<Element, Operator>;
  Mma()(sums, reinterpret_cast<const typename Mma::FragmentA&>(a),
        reinterpret_cast<const typename Mma::FragmentB&>(b), sums);
}

template <class Words, class Function>
__device__ __forceinline__ Words map(Words words, Function function) {
  CUTLASS_PRAGMA_UNROLL
  for (int i = 0; i < Words::kElements; ++i) words[i] = function(words[i]);
  return words;
}

// Hopper lacks the instructions for int4 and XOR. ptxas would call a function in place of each,
// which converts the operands every time. Inline, a warp converts each fragment once.
struct Int4 {
  static __device__ __forceinline__ void add(Sums& sums, const WordsA& a, const WordsB& b) {
#if __CUDA_ARCH__ < 900
    issue<cutlass::int4b_t>(sums, a, b);
#else
    // The product copies each sign bit into the upper half of its byte.
    const auto low = [](uint32_t word) { return (word & 0x0f0f0f0f) | (word & 0x08080808) * 0x1e; };
    const auto high = [&](uint32_t word) { return low(word >> 4); };
    issue<int8_t>(sums, map(a, low), map(b, low));
    issue<int8_t>(sums, map(a, high), map(b, high));
#endif
  }
};

struct And {
  static __device__ __forceinline__ void add(Sums& sums, const WordsA& a, const WordsB& b) {
    issue<cutlass::uint1b_t, cutlass::arch::OpAndPopc>(sums, a, b);
  }
};

struct Xor {
  static __device__ __forceinline__ void add(Sums& sums, const WordsA& a, const WordsB& b) {
#if __CUDA_ARCH__ < 900
    issue<cutlass::uint1b_t, cutlass::arch::OpXorPopc>(sums, a, b);
#else
    const auto invert = [](uint32_t word) { return ~word; };
    And::add(sums, a, map(b, invert));
    And::add(sums, map(a, invert), b);
#endif
  }
};

// What CUTLASS takes as a mainloop's operator.
template <class Product>
struct Operator {};

}  // namespace cutlass_rs::packed

namespace cutlass::arch {

template <class Product>
struct Mma<gemm::GemmShape<16, 8, 32>, 32, int8_t, layout::RowMajor, int8_t, layout::ColumnMajor,
           int, layout::RowMajor, cutlass_rs::packed::Operator<Product>>
    : cutlass_rs::packed::Instruction<int8_t, OpMultiplyAddSaturate> {
  __device__ __forceinline__ void operator()(FragmentC& d, const FragmentA& a, const FragmentB& b,
                                             const FragmentC& c) const {
    d = c;
    Product::add(d, reinterpret_cast<const cutlass_rs::packed::WordsA&>(a),
                 reinterpret_cast<const cutlass_rs::packed::WordsB&>(b));
  }
};

}  // namespace cutlass::arch
