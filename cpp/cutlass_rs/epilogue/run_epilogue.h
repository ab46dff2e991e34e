// The epilogue of a kernel that leaves its sums in shared memory, in D's order. Each thread
// finishes runs of four consecutive elements, so a warp's stores are coalesced.
#pragma once

#include "cutlass_rs/epilogue/direct_store.h"

namespace cutlass_rs {

template <class Spec, int Rows, int Columns>
class RunEpilogue {
  static constexpr bool kIsRowMajor = DirectStore<Spec>::kIsRowMajor;

 public:
  static constexpr int kRun = 4, kParts = Fusion<Spec>::kParts;
  static constexpr int kRunsPerLine = (kIsRowMajor ? Columns : Rows) / (kRun * kParts);
  // The runs that neighbouring lanes must store together.
  static constexpr int kRunsTogether = (DirectStore<Spec>::kGroup + kRun - 1) / kRun;
  static constexpr int kPlainRun = 16 / sizeof(typename Spec::ElementD);
  using Staged = typename Fusion<Spec>::template Staged<Rows, Columns>;
  // A run's sums, and then their ups if the kernel is gated.
  using Sums = cutlass::Array<typename Spec::Accumulator, kRun * kParts>;

  explicit RunEpilogue(const Problem& from) : fusion(from), store_(from) {}
  __device__ RunEpilogue(const Fusion<Spec>& fusion, const DirectStore<Spec>& store)
      : fusion(fusion), store_(store) {}

  // Where in the tile sum `i` of a run lies.
  static __device__ Position position(int run, int i) {
    const int first = Fusion<Spec>::template gate_of<kGateRun>(run % kRunsPerLine * kRun);
    const int along = first + i / kRun * kGateRun + i % kRun, line = run / kRunsPerLine;
    return kIsRowMajor ? Position{line, along} : Position{along, line};
  }

  __device__ __forceinline__ void store(const Staged& staged, const Sums& sums, int run,
                                        Position corner, int matrix) const {
    const auto results = fusion.template apply<Sums::kElements, kRun>(
        staged, sums, corner, [&](int i) { return position(run, i); });
    const Position first = position(run, 0);
    store_.template store<kRun>(
        results.data(), fusion.destination({corner.row + first.row, corner.column + first.column}),
        matrix);
  }

  // Stores sums that need no fusion, 16 bytes at a time. `at` is in the whole of D.
  __device__ __forceinline__ void store_plain(const typename Spec::Accumulator* sums, Position at,
                                              int matrix) const {
    typename Fusion<Spec>::Number values[kPlainRun];
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kPlainRun; ++i) values[i] = sums[i] * fusion.alpha();
    store_.template store<kPlainRun>(values, at, matrix);
  }

  Fusion<Spec> fusion;

 private:
  DirectStore<Spec> store_;
};

}  // namespace cutlass_rs
