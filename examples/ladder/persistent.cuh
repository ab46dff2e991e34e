// The schedule of steps 6 and 7. There is one block on each SM, and it takes every kSms-th tile.
struct Persistent : TmaOperands {
  using TmaOperands::TmaOperands;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroup, kSharedBytes = sizeof(Shared);

  dim3 grid() const { return kSms / size(Cluster{}) * size(Cluster{}); }

  // The producer runs ahead into the next tile, while the consumers are storing this one.
  __device__ void work(Shared& shared) const {
    if (cutlass::canonical_warp_group_idx() == 0) {
      Producer producer;
      for_each_tile([&](int row, int column) { producer.load_tile(*this, shared, row, column); });
    } else {
      Consumer consumer;
      for_each_tile(
          [&](int row, int column) { consumer.compute_tile(*this, shared, row, column); });
    }
  }

  // Clusters are numbered along the rows of a strip of up to 16 columns. Those that run at the same
  // time then form a near square, and neighbours read the same slabs of X.
  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
    constexpr int kBlocks = size(Cluster{});
    const int rows = m / (kBlocks * kTileM), columns = n / kTileN, strip = gcd(columns, 16);
    for (int at = blockIdx.x / kBlocks; at < rows * columns; at += gridDim.x / kBlocks) {
      visit(at / strip % rows * kBlocks + blockIdx.x % kBlocks,
            at / (strip * rows) * strip + at % strip);
    }
  }
};
