// The ring of stages, which every thread of a block both fills and reads.
#pragma once

#include "cutlass_rs/gemm/block_scales.h"
#include "cutlass_rs/gemm/portable/streaming/microscale_loader.h"
#include "cutlass_rs/gemm/portable/streaming/record_loader.h"

namespace cutlass_rs::streaming {

// One block's part of one problem.
struct Work {
  Window rows, columns;
  int first_step, steps;

  __device__ Position corner() const { return {rows.first, columns.first}; }
};

// A block's rows start at any multiple of 8, or of 16 if they are gated.
template <class Spec>
using Scales =
    std::conditional_t<kIsMicroscaled<Spec>, MicroscaleLoader<Spec>,
                       BlockScales<Spec, Spec::kRows, Spec::kColumns, (Spec::kDepth + 127) / 128,
                                   kGateRun * Fusion<Spec>::kParts>>;

template <class Spec>
class Pipeline {
  using RowLoader = std::conditional_t<std::is_void_v<typename Spec::Packing>, Loader<Spec, true>,
                                       RecordLoader<Spec>>;
  using ColumnLoader = Loader<Spec, false>;
  using ScaleStage = typename Scales<Spec>::Stage;

  // Every stage's rows come first, and then their columns. The swizzle needs tiles aligned.
  static constexpr int kFirstColumns = (Spec::kStages * RowLoader::kBytes + 1023) / 1024 * 1024;
  static constexpr int kOverflowBytes = RowLoader::kOverflowBytes + ColumnLoader::kOverflowBytes;
  static constexpr int kFirstOverflow = kFirstColumns + Spec::kStages * ColumnLoader::kBytes;
  static constexpr int kFirstScales = kFirstOverflow + Spec::kStages * kOverflowBytes;

 public:
  static constexpr int kBytes =
      kFirstScales + (Spec::kScaleGroup ? Spec::kStages * sizeof(ScaleStage) : 0);

  __device__ Pipeline(const Work& work, const Scales<Spec>& scales, char* memory)
      : work_(work), scales_(scales), memory_(memory), rows_(work.rows), columns_(work.columns) {}

  __device__ void prefetch_weights(int steps) const {
    steps = min(steps, work_.steps);
    Spec::kSwapped ? rows_.prefetch(steps) : columns_.prefetch(steps);
  }

  // Starts to fill every stage.
  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int step = 0; step < Spec::kStages; ++step) load(step, step);
  }

  __device__ const Work& work() const { return work_; }

  // Whether there is a current step.
  __device__ bool has_step() const { return step_ < work_.steps; }

  // The shared addresses of the current step's tiles.
  __device__ uint32_t rows() const { return rows(stage_); }
  __device__ uint32_t columns() const { return columns(stage_); }
  __device__ const char* row_memory() const { return memory_ + stage_ * RowLoader::kBytes; }
  __device__ const ScaleStage& scales() const { return scales(stage_); }

  // Makes the next step current, and waits for this thread's share of it. Once the block has
  // synchronized, all may read it.
  template <bool IsFirst = false>
  __device__ __forceinline__ void advance() {
    if constexpr (!IsFirst) {
      finished_ = stage_;
      stage_ = stage_ + 1 == Spec::kStages ? 0 : stage_ + 1;
      ++step_;
    }
    await_copies<Spec::kStages - (IsFirst ? 1 : 2)>();
    if (!Spec::kIsAligned && has_step()) {
      rows_.shift(rows(), overflow(stage_));
      columns_.shift(columns(), overflow(stage_) + RowLoader::kOverflowBytes);
    }
  }

  // Starts to fill the stage that `advance` left. The block has synchronized since it read that.
  __device__ __forceinline__ void refill() { load(finished_, step_ + Spec::kStages - 1); }

 private:
  __device__ uint32_t base() const { return __cvta_generic_to_shared(memory_); }
  __device__ uint32_t rows(int stage) const { return base() + stage * RowLoader::kBytes; }
  __device__ uint32_t columns(int stage) const {
    return base() + kFirstColumns + stage * ColumnLoader::kBytes;
  }
  __device__ uint32_t overflow(int stage) const {
    return base() + kFirstOverflow + stage * kOverflowBytes;
  }
  __device__ ScaleStage& scales(int stage) const {
    return reinterpret_cast<ScaleStage*>(memory_ + kFirstScales)[stage];
  }

  __device__ __forceinline__ void load(int stage, int step) {
    const bool exists = step < work_.steps;
    rows_.load(exists, rows(stage), overflow(stage));
    columns_.load(exists, columns(stage), overflow(stage) + RowLoader::kOverflowBytes);
    if constexpr (Spec::kBlockwise) {
      if (exists && threadIdx.x < 32)
        scales_.copy(scales(stage), work_.corner(), work_.first_step + step);
    } else if constexpr (kIsMicroscaled<Spec>) {
      if (exists) scales_.copy(scales(stage), work_.rows, work_.columns, work_.first_step + step);
    }
    commit_copies();
  }

  const Work& work_;
  const Scales<Spec>& scales_;
  char* memory_;
  RowLoader rows_;
  ColumnLoader columns_;
  int step_ = 0, stage_ = 0, finished_ = 0;
};

}  // namespace cutlass_rs::streaming
