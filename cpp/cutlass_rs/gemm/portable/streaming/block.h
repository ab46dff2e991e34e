// What a block of the streaming kernel does with one tile's sums, whether or not it is grouped.
#pragma once

#include "cutlass_rs/epilogue/run_epilogue.h"
#include "cutlass_rs/gemm/portable/streaming/sums.h"
#include "cutlass_rs/gemm/portable/streaming/team.h"

namespace cutlass_rs::streaming {

// D is column-major here, so the rows are usually the weights'. A row-major D arrives swapped.
template <class Spec>
class Block {
  using Team = std::conditional_t<Spec::kSplitsInCluster, WholeCluster, OneBlock>;
  using Accumulator = typename Spec::Accumulator;
  using Quad = cutlass::AlignedArray<Accumulator, 4>;

  static constexpr int kSlices = Sums<Spec>::kSlices;
  // The sums take the stages' place, as many columns at a time as fit. The padding spreads a warp's
  // over all banks.
  static constexpr int kPass = Spec::kPassColumns, kSumsStride = Spec::kRows + 4;

 public:
  using Epilogue = RunEpilogue<Spec, Spec::kRows, Spec::kColumns>;

  struct Shared {
    union {
      char stages[Pipeline<Spec>::kBytes];
      alignas(Quad) Accumulator sums[kSlices][kPass][kSumsStride];
    };
    typename Epilogue::Staged staged;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedCapacity, "too much shared memory");

  static __host__ __device__ int steps(int k) {
    return (k / kPerElement<Spec> - 1 + Spec::kDepth) / Spec::kDepth;
  }

  __device__ Block(const Work& work, const Sums<Spec>& sums, Shared& shared)
      : work_(work), sums_(sums), shared_(shared) {}

  // Whether this run is one of the block's own.
  __device__ bool has(int run) const { return Epilogue::position(run, 0).row < work_.rows.extent; }

  // Gives each run's number and sums to one thread.
  template <class Visit>
  __device__ __forceinline__ void for_each_run(Visit visit) const {
    for_each_pass([&](int first, int end) { for_each_run<4>(first, end, visit); });
  }

  __device__ __forceinline__ void store(const Epilogue& epilogue, int matrix) const {
    for_each_pass([&](int first, int end) {
      if (epilogue.fusion.is_needed()) {
        for_each_run<1>(first, end, [&](int run, const typename Epilogue::Sums& totals) {
          epilogue.store(shared_.staged, totals, run, work_.corner(), matrix);
        });
      } else if constexpr (!Fusion<Spec>::kIsAlwaysNeeded) {
        store_plain(first, end, epilogue, matrix);
      }
    });
  }

 private:
  // Gives the columns whose sums are in shared memory.
  template <class Visit>
  __device__ __forceinline__ void for_each_pass(Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < work_.columns.extent; first += kPass) {
      __syncthreads();
      sums_.for_each([&](Position at, Accumulator sum) {
        if (kPass == Spec::kColumns || at.column / kPass == first / kPass)
          shared_.sums[Sums<Spec>::slice()][at.column % kPass][at.row] = sum;
      });
      Team::gather();
      visit(first, min(first + kPass, work_.columns.extent));
      Team::part();
      if constexpr (kPass == Spec::kColumns) break;
    }
  }

  template <int Unrolled, class Visit>
  __device__ __forceinline__ void for_each_run(int first, int end, Visit visit) const {
    constexpr int kRuns = Epilogue::kRunsPerLine;
#pragma unroll Unrolled
    for (int run = first * kRuns + Team::thread(); run < end * kRuns; run += threads()) {
      __builtin_assume(run >= 0);
      if (!has(run)) continue;
      typename Epilogue::Sums totals;
#pragma unroll
      for (int part = 0; part < totals.size(); part += Epilogue::kRun)
        add_slices(Epilogue::position(run, part), totals.data() + part);
      visit(run, totals);
    }
  }

  __device__ __forceinline__ void store_plain(int first, int end, const Epilogue& epilogue,
                                              int matrix) const {
    constexpr int kRun = Epilogue::kPlainRun, kRuns = Spec::kRows / kRun;
    const int row = Team::thread() % kRuns * kRun;
    if (row >= work_.rows.extent) return;
#pragma unroll 4
    for (int column = first + Team::thread() / kRuns; column < end; column += threads() / kRuns) {
      Accumulator totals[kRun];
#pragma unroll
      for (int i = 0; i < kRun; i += 4) add_slices({row + i, column}, totals + i);
      epilogue.store_plain(totals, {work_.rows.first + row, work_.columns.first + column}, matrix);
    }
  }

  static __device__ uint32_t threads() { return Team::blocks() * Spec::kThreads; }

  // Of four rows. It adds in one order, so that results repeat.
  __device__ __forceinline__ void add_slices(Position at, Accumulator* totals) const {
#pragma unroll 4
    for (uint32_t block = 0; block < Team::blocks(); ++block) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        const Accumulator& first = shared_.sums[slice][uint32_t(at.column) % kPass][at.row];
        const Quad quad = Team::read(block, reinterpret_cast<const Quad&>(first));
#pragma unroll
        for (int i = 0; i < 4; ++i) totals[i] = block || slice ? totals[i] + quad[i] : quad[i];
      }
    }
  }

  const Work& work_;
  const Sums<Spec>& sums_;
  Shared& shared_;
};

}  // namespace cutlass_rs::streaming
