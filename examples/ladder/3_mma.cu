// The same loads feed the tensor cores.
struct Kernel : Operands {
  static constexpr int kThreads = WarpSums::kThreads, kSharedBytes = sizeof(Shared);

  __device__ void run(char* memory) const {
    auto& shared = *reinterpret_cast<Shared*>(memory);
    WarpSums sums;
    for_each_stage<kThreads>(*this, shared, [&](int stage) {
      sums.add_product(shared.x.indexed()(_, _, stage), shared.w.indexed()(_, _, stage));
    });
    sums.store_to(tile_of_y(blockIdx.x, blockIdx.y));
  }
};
