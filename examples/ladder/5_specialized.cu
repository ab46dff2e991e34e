// Loading and multiplying become separate warps' jobs, and neither waits for the other's
// instructions.
struct Kernel : TmaOperands {
  using TmaOperands::TmaOperands;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroup, kSharedBytes = sizeof(Shared);

  __device__ void run(char* memory) const {
    auto& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) shared.initialize(/*readers=*/kConsumers);
    __syncthreads();

    if (cutlass::canonical_warp_group_idx() == 0) {
      Producer().load_tile(*this, shared, blockIdx.x, blockIdx.y);
    } else {
      Consumer().compute_tile(*this, shared, blockIdx.x, blockIdx.y);
    }
  }
};
