// What the host halves of attention's kernels have in common.
#pragma once

#include "cutlass_rs/attention/tile.h"

namespace cutlass_rs::attention {

template <class Spec>
struct Family {
  using Params = Call;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kBlocksPerSm;
  static constexpr int kStages = Spec::kStages, kSharedBytes = Spec::kSharedBytes;

  static size_t workspace_bytes(const AttentionArguments&) { return 0; }
  static Call params(const AttentionArguments& arguments) { return arguments; }
  static dim3 grid(const Call& call) { return dim3(call.schedule.blocks); }
};

}  // namespace cutlass_rs::attention
