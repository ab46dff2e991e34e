// What joins a user's C++ to the crate: a whole kernel, or a function for the epilogue.
#pragma once

#include <cutlass/numeric_types.h>

#include <cmath>
#include <cstring>
#include <cute/tensor.hpp>
#include <type_traits>
#include <utility>

#include "cutlass_rs/common/dependent_launch.h"
#include "cutlass_rs/common/kernel.h"

// `hooks.h` has redirected these for CUTLASS. A user's call should fail to link instead.
#undef cudaMemsetAsync
#undef cudaGetDevice
#undef cudaDeviceGetAttribute
#undef cudaGetLastError

// Both become the same instruction, but after a `trap` ptxas will not use the registers that a
// warpgroup takes from the others.
#define __trap __brkpt

namespace cutlass_rs {

// Rust passes each argument in the low bytes of a word.
template <class T>
__host__ __device__ T from_word(uint64_t word) {
  T value;
  memcpy(&value, &word, sizeof(T));
  return value;
}

struct Anything {
  template <class T>
  operator T() const;
};

// Whether braces with these types would leave a member of an aggregate to be zeroed.
template <class Void, class Kernel, class... Types>
constexpr bool kTakesMore = false;
template <class Kernel, class... Types>
constexpr bool kTakesMore<std::void_t<decltype(Kernel{std::declval<Types>()..., Anything{}})>,
                          Kernel, Types...> = std::is_aggregate_v<Kernel>;

// The family of a user's kernel, which is its own parameter.
template <class Kernel, auto Construct, class... Types>
class Custom {
  static_assert(std::is_trivially_destructible_v<Kernel>,
                "Kernel is copied to the device, so it cannot own anything");
  static_assert(sizeof...(Types) == 0 || !kTakesMore<void, Kernel, Types...>,
                "Kernel has more members than Rust has parameters");
  static_assert(sizeof(Kernel) <= sizeof(Launch::params), "Kernel can have at most 4096 bytes");
  static_assert(1 <= Kernel::kThreads && Kernel::kThreads <= 1024,
                "Kernel::kThreads must be from 1 to 1024");
  static_assert(int64_t(Kernel::kSharedBytes) >= 0, "Kernel::kSharedBytes cannot be negative");

 public:
  using Params = Kernel;
  static constexpr int kThreads = Kernel::kThreads, kSharedBytes = Kernel::kSharedBytes;
  static constexpr int kMinBlocks = 1, kStages = 0;

  static size_t workspace_bytes(const CustomArguments&) { return 0; }

  static Kernel params(const CustomArguments& from) {
    static_assert(sizeof...(Types) <= std::tuple_size_v<decltype(from.words)>);
    return construct(from.words.data(), std::index_sequence_for<Types...>{});
  }

  static dim3 grid(const Kernel& kernel) { return kernel.grid(); }

  static __device__ __forceinline__ void run(const Kernel& kernel, char* shared) {
    kernel.run(shared);
  }

 private:
  template <size_t... Indices>
  static Kernel construct(const uint64_t* words, std::index_sequence<Indices...>) {
    return Construct(from_word<Types>(words[Indices])...);
  }
};

// A user's function with the arguments of one call, as `Fusion` applies it.
template <class Function, class... Types>
class Elementwise {
 public:
  Elementwise() = default;

  // A query for the workspace's size has no arguments.
  __host__ __device__ explicit Elementwise(const Problem& from) : words_{} {
    if (from.custom) {
      memcpy(words_, reinterpret_cast<const void*>(from.custom),
             sizeof...(Types) * sizeof(uint64_t));
    }
  }

  __device__ __forceinline__ float operator()(float x, int row, int column) const {
    return call(x, row, column, std::index_sequence_for<Types...>{});
  }

 private:
  template <size_t... Indices>
  __device__ __forceinline__ float call(float x, int row, int column,
                                        std::index_sequence<Indices...>) const {
    return Function{}(x, row, column, from_word<Types>(words_[Indices])...);
  }

  // C++ has no empty arrays.
  uint64_t words_[sizeof...(Types) + 1];
};

}  // namespace cutlass_rs
