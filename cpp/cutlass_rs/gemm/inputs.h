// The widths of a product's two inputs.
#pragma once

#include <cutlass/numeric_types.h>

namespace cutlass_rs {

template <class Element>
constexpr int kBits = cutlass::sizeof_bits<Element>::value;

// FP4 that multiplies FP8. TMA pads it to the same width, and so takes only whole lines of 128.
template <class Spec>
constexpr bool kIsMixed = kBits<typename Spec::ElementA> != kBits<typename Spec::ElementB>;

// The shortest line that TMA can load of both. So many zeros stand in for a K of zero.
template <class Spec>
constexpr int kLeastDepth = kIsMixed<Spec> ? 128 : 128 / kBits<typename Spec::ElementA>;

}  // namespace cutlass_rs
