// Adds beta·C to finished values, and writes them from registers to a D of any alignment.
#pragma once

#include "cutlass_rs/epilogue/nvfp4_store.h"

namespace cutlass_rs {

template <class Spec>
class ElementStore {
  using Element = typename Spec::ElementD;
  using Number = typename Fusion<Spec>::Number;

 public:
  static constexpr bool kIsRowMajor = OutputBounds<Spec>::kIsRowMajor;
  // The elements of a line that are stored together.
  static constexpr int kGroup = 1;

  ElementStore() = default;

  __host__ __device__ explicit ElementStore(const Problem& from)
      : c_(from.c), d_(from.d), bounds_(from), beta_(from.beta) {
    const uint64_t elements =
        bounds_.lead | bounds_.length | c_.ld | c_.batch_stride | d_.ld | d_.batch_stride;
    const uint64_t bytes = elements * sizeof(Element) | c_.address | d_.address | kWidestRun;
    alignment_ = bytes & -bytes;
  }

  // Stores `Run` consecutive elements of a line. They start at a multiple of `Run`, which may lie
  // outside D.
  template <int Run>
  __device__ __forceinline__ void store(const Number* values, Position at, int matrix) const {
    static_assert(Run * sizeof(Element) <= kWidestRun);
    const auto [along, line] = bounds_.place(at);
    if (!bounds_.meets({along, line}, Run)) return;
    const Element* c = element(c_, along, line, matrix);
    Element* d = element(d_, along, line, matrix);

    struct alignas(Run * sizeof(Element)) Packed {
      Element elements[Run];
    };
    if (Run == 1 || alignment_ >= sizeof(Packed)) {
      Packed packed = {};
      if (reads_source()) packed = *reinterpret_cast<const Packed*>(c);
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Run; ++i) packed.elements[i] = finish(values[i], &packed.elements[i]);
      *reinterpret_cast<Packed*>(d) = packed;
    } else {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Run; ++i) {
        if (bounds_.meets({along + i, line}, 1)) d[i] = finish(values[i], c + i);
      }
    }
  }

 private:
  static constexpr uint32_t kWidestRun = 32;
  static constexpr bool kHasSource = !std::is_void_v<typename Spec::ElementC>;

  static __device__ Element* element(const Matrix& at, int along, int line, int matrix) {
    return global<Element>(at.address) + matrix * at.batch_stride + line * at.ld + along;
  }

  __device__ bool reads_source() const { return kHasSource && beta_ != 0; }

  // The same rounding as CUTLASS's TMA epilogue, so that kernels agree bit for bit.
  __device__ Element finish(Number value, const Element* c) const {
    if constexpr (kHasSource) {
      if (reads_source()) value = fma(beta_, Number(*c), value);
    }
    return Element(value);
  }

  Matrix c_, d_;
  OutputBounds<Spec> bounds_;
  Number beta_;
  uint32_t alignment_;
};

template <class Spec>
using DirectStore = std::conditional_t<cutlass::sizeof_bits<typename Spec::ElementD>::value == 4,
                                       Nvfp4Store<Spec>, ElementStore<Spec>>;

// All that finishes one problem's sums. A grouped kernel's tiles only have to load it.
template <class Spec>
struct alignas(16) Ending {
  Fusion<Spec> fusion;
  DirectStore<Spec> store;
};

}  // namespace cutlass_rs
