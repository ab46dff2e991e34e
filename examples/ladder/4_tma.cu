// TMA replaces cp.async, so the threads no longer spend registers and instructions on addresses.
struct Kernel : TmaOperands {
  using TmaOperands::TmaOperands;
  static constexpr int kThreads = WarpSums::kThreads, kSharedBytes = sizeof(Shared);

  __device__ void run(char* memory) const {
    auto& shared = *reinterpret_cast<Shared*>(memory);
    const int steps = k / kTileK;
    const auto start_loading = [&](int step) {
      if (threadIdx.x == 0 && step < steps) {
        load(shared, step % kStages, blockIdx.x, blockIdx.y, step);
      }
    };
    if (threadIdx.x == 0) shared.initialize(/*readers=*/1);
    __syncthreads();
    for (int step = 0; step < kStages; ++step) start_loading(step);

    WarpSums sums;
    Slot slot;
    for (int step = 0; step < steps; ++step, ++slot) {
      const int stage = slot.index();
      ByteBarrier::wait(&shared.full[stage], slot.phase());
      sums.add_product(shared.x.indexed()(_, _, stage), shared.w.indexed()(_, _, stage));
      // The stage can be refilled once every thread has read it.
      __syncthreads();
      start_loading(step + kStages);
    }
    sums.store_to(tile_of_y(blockIdx.x, blockIdx.y));
  }
};
