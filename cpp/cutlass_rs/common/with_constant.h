// Branching to code that needs a number at compile time.
#pragma once

#include <type_traits>

namespace cutlass_rs {

// Calls `visit` with the constant from `First` to `Last` that equals `value`.
template <int First, int Last, class Visit>
__device__ __forceinline__ void with_constant(int value, Visit visit) {
  if constexpr (First == Last) {
    visit(std::integral_constant<int, First>{});
  } else if (constexpr int kMiddle = (First + Last) / 2; value <= kMiddle) {
    with_constant<First, kMiddle>(value, visit);
  } else {
    with_constant<kMiddle + 1, Last>(value, visit);
  }
}

}  // namespace cutlass_rs
