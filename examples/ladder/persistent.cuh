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
      for_each_tile([&](int row, int column) { consumer.compute_tile(*this, shared, row, column); });
    }
  }

  // Tiles are numbered down the columns of a band of up to 16 rows. Those that run at the same time
  // then form a near square, and share their operands in L2.
  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
    const int rows = m / kTileM, columns = n / kTileN, band = gcd(rows, 16);
    for (int tile = blockIdx.x; tile < rows * columns; tile += gridDim.x) {
      visit(tile / (band * columns) * band + tile % band, tile / band % columns);
    }
  }
};
