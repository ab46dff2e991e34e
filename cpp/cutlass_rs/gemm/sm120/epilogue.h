// The epilogue of CUTLASS's sm120 kernels. A warp has only 16 consecutive columns, so the sums pass
// through shared memory, a part of the tile at a time.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>

#include "cutlass_rs/epilogue/run_epilogue.h"

namespace cutlass_rs {

template <class Spec>
class Sm120Epilogue {
  static constexpr int kRows = cute::size<0>(typename Spec::Tile{});
  static constexpr int kColumns = cute::size<1>(typename Spec::Tile{});
  using Runs = RunEpilogue<Spec, kRows, kColumns>;

  static constexpr int kThreads = 256;
  // Every warp has two of its instructions' sums in a part.
  static constexpr int kPartRows = 64, kPartColumns = 32, kPartsAcross = kColumns / kPartColumns;
  static constexpr bool kIsRowMajor = DirectStore<Spec>::kIsRowMajor;
  static constexpr int kLines = kIsRowMajor ? kPartRows : kPartColumns;
  static constexpr int kLength = kIsRowMajor ? kPartColumns : kPartRows;
  static constexpr int kRunsPerLine = kLength / (Runs::kRun * Runs::kParts);

 public:
  struct Shared {
    // The padding spreads a warp's sums over all banks.
    alignas(16) float sums[kLines][kLength + (kIsRowMajor ? 8 : 4)];
    typename Runs::Staged staged;
  };

  // `thread` is one of those that multiply.
  template <class Coordinates, class Sums, class Mma>
  static __device__ __forceinline__ void finish(const Ending<Spec>& ending, Coordinates tile,
                                                int matrix, const Sums& sums, Mma mma, int thread,
                                                Shared& shared) {
    using namespace cute;
    const Runs runs(ending.fusion, ending.store);
    const Position corner = {get<0>(tile) * kRows, get<1>(tile) * kColumns};
    Tensor at =
        mma.get_slice(thread).partition_C(make_identity_tensor(Shape<Int<kRows>, Int<kColumns>>{}));
    // Another warp may still be reading the last tile's vectors.
    synchronize();
    runs.fusion.template stage<kThreads>(shared.staged, thread, corner);

    CUTLASS_PRAGMA_NO_UNROLL
    for (int part = 0; part < kRows / kPartRows * kPartsAcross; ++part) {
      CUTLASS_PRAGMA_UNROLL
      for (int down = 0; down < size<1>(sums); ++down) {
        CUTLASS_PRAGMA_UNROLL
        for (int across = 0; across < size<2>(sums); ++across) {
          if (part != down * kPartsAcross + across / 2) continue;
          CUTLASS_PRAGMA_UNROLL
          for (int i = 0; i < size<0>(sums); ++i) {
            const auto place = at(i, down, across);
            sum_at(shared, {get<0>(place), get<1>(place)}) = sums(i, down, across);
          }
        }
      }
      synchronize();
      store_part(runs, shared, part, corner, matrix, thread);
      synchronize();
    }
  }

 private:
  static __device__ void synchronize() {
    cutlass::arch::NamedBarrier::sync(kThreads,
                                      cutlass::arch::ReservedNamedBarriers::EpilogueBarrier);
  }

  static __device__ float& sum_at(Shared& shared, Position at) {
    const uint32_t row = uint32_t(at.row) % kPartRows, column = uint32_t(at.column) % kPartColumns;
    return kIsRowMajor ? shared.sums[row][column] : shared.sums[column][row];
  }

  static __device__ __forceinline__ void store_part(const Runs& runs, Shared& shared, int part,
                                                    Position corner, int matrix, uint32_t thread) {
    const int down = part / kPartsAcross, across = part % kPartsAcross;
    const int first_line = (kIsRowMajor ? down : across) * kLines;
    const int first_run = (kIsRowMajor ? across : down) * kRunsPerLine + thread % kRunsPerLine;
    CUTLASS_PRAGMA_UNROLL
    for (int line = 0; line < kLines; line += kThreads / kRunsPerLine) {
      const int run = (first_line + line + thread / kRunsPerLine) * Runs::kRunsPerLine + first_run;
      __builtin_assume(run >= 0);
      typename Runs::Sums totals;
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < totals.size(); i += Runs::kRun) {
        const float4 quad = reinterpret_cast<float4&>(sum_at(shared, Runs::position(run, i)));
        totals[i] = quad.x, totals[i + 1] = quad.y, totals[i + 2] = quad.z, totals[i + 3] = quad.w;
      }
      runs.store(shared.staged, totals, run, corner, matrix);
    }
  }
};

}  // namespace cutlass_rs
