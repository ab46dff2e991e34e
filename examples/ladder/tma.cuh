// The loads of steps 4 to 7. One thread asks the TMA unit for a whole slab. The unit works out the
// addresses and the swizzle, and counts the bytes into a barrier as they arrive.
#include <cutlass/arch/barrier.h>

#include <cutlass/pipeline/pipeline.hpp>

using Barrier = cutlass::arch::ClusterBarrier;
using ByteBarrier = cutlass::arch::ClusterTransactionBarrier;
// A stage's index, and the phase that its barriers are in on this trip round the stages.
using Slot = cutlass::PipelineState<kStages>;

struct Shared {
  Staged<kTileM> x;
  Staged<kTileN> w;
  uint64_t full[kStages], empty[kStages];

  // One thread calls this. A stage is empty once `readers` have said so.
  __device__ void initialize(int readers) {
    for (int stage = 0; stage < kStages; ++stage) {
      ByteBarrier::init(&full[stage], 1);
      Barrier::init(&empty[stage], readers);
    }
    cutlass::arch::fence_barrier_init();
  }
};

// `Sharers` blocks of a cluster need the same slab. Each loads a part of it, for all of them.
template <int Rows, int Sharers>
auto describe(const bf16* data, int rows, int k) {
  using Load = conditional_t<Sharers == 1, SM90_TMA_LOAD, SM90_TMA_LOAD_MULTICAST>;
  return make_tma_atom(Load{}, matrix(data, rows, k), Stages<Rows>{}(_, _, 0), Slab<Rows>{},
                       Int<Sharers>{});
}

template <int Rows, int Sharers>
class Loader {
 public:
  Loader(const bf16* data, int rows, int k) : atom_(describe<Rows, Sharers>(data, rows, k)) {}

  __device__ void load(int tile, int step, Staged<Rows>& to, int stage, uint64_t& full) const {
    // TMA takes coordinates and not addresses, so these extents do not matter.
    Tensor from = slabs<Rows>(atom_.get_tma_tensor(make_shape(0, 0)), tile);
    const int part = block_rank_in_cluster() % Sharers;
    const auto [source, destination] =
        tma_partition(atom_, part, Layout<Int<Sharers>>{}, group_modes<0, 2>(to.tensor()),
                      group_modes<0, 2>(from));
    constexpr uint16_t kReceivers = (1 << Sharers) - 1;
    copy(atom_.with(full, kReceivers), source(_, step), destination(_, stage));
  }

 private:
  decltype(describe<Rows, Sharers>(nullptr, 0, 0)) atom_;
};

struct TmaOperands : Operands {
  Loader<kTileM, 1> x_loader;
  // A cluster's blocks lie down a column of tiles, and so need the same W.
  Loader<kTileN, size(Cluster{})> w_loader;

  // This runs on the host, at each launch.
  TmaOperands(const bf16* x, const bf16* w, bf16* y, int m, int n, int k)
      : Operands{x, w, y, m, n, k}, x_loader(x, m, k), w_loader(w, n, k) {}

  // Starts to fill a stage with the slabs of the tile at `row` and `column`.
  __device__ void load(Shared& shared, int stage, int row, int column, int step) const {
    uint64_t& full = shared.full[stage];
    ByteBarrier::arrive_and_expect_tx(&full, (kTileM + kTileN) * kTileK * sizeof(bf16));
    x_loader.load(row, step, shared.x, stage, full);
    w_loader.load(column, step, shared.w, stage, full);
  }
};
