// The two roles of steps 5 to 7. One warpgroup produces slabs, and two consume them with wgmma,
// which reads shared memory itself and runs asynchronously. They meet only at the stages' barriers.
#include <cutlass/arch/reg_reconfig.h>

constexpr int kWarpgroup = 128, kConsumers = 2;

class Producer {
 public:
  // It needs few registers, and leaves the rest to the consumers. Its whole warpgroup must say so.
  __device__ Producer() { cutlass::arch::warpgroup_reg_dealloc<40>(); }

  __device__ void load_tile(const TmaOperands& all, Shared& shared, int row, int column) {
    if (threadIdx.x != 0) return;
    for (int step = 0; step < all.k / kTileK; ++step, ++slot_) {
      // On the first trip round the stages, this wait passes at once.
      Barrier::wait(&shared.empty[slot_.index()], slot_.phase() ^ 1);
      all.load(shared, slot_.index(), row, column, step);
    }
  }

 private:
  Slot slot_;
};

class Consumer {
  // Each warpgroup multiplies 64 rows by the tile's whole width.
  using Mma = decltype(make_tiled_mma(
      GMMA::ss_op_selector<bf16, bf16, float, Shape<_64, Int<kTileN>, Int<kTileK>>>(),
      Layout<Shape<Int<kConsumers>, _1, _1>>{}));

 public:
  __device__ Consumer() { cutlass::arch::warpgroup_reg_alloc<232>(); }

  __device__ void compute_tile(const Operands& all, Shared& shared, int row, int column) {
    // These are descriptors of shared memory, and are the same throughout a warpgroup.
    const auto ours = Mma{}.get_slice((cutlass::canonical_warp_group_idx() - 1) * kWarpgroup);
    Tensor a = ours.make_fragment_A(ours.partition_A(shared.x.tensor()));
    Tensor b = ours.make_fragment_B(ours.partition_B(shared.w.tensor()));
    Tensor sums = partition_fragment_C(Mma{}, TileShape{});
    clear(sums);

    int previous = 0;
    warpgroup_fence_operand(sums);
    CUTE_NO_UNROLL
    for (int step = 0; step < all.k / kTileK; ++step, ++slot_) {
      const int stage = slot_.index();
      ByteBarrier::wait(&shared.full[stage], slot_.phase());
      warpgroup_arrive();
      gemm(Mma{}, a(_, _, _, stage), b(_, _, _, stage), sums);
      warpgroup_commit_batch();
      // This step stays in flight, so the tensor cores never wait for the next to be issued.
      warpgroup_wait<1>();
      if (step > 0) release(shared, previous);
      previous = stage;
    }
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    release(shared, previous);
    store(sums, Mma{}.get_slice(threadIdx.x - kWarpgroup).partition_C(all.tile_of_y(row, column)));
  }

 private:
  // Tells every producer that writes to this stage, of which a cluster has one in each block.
  static __device__ void release(Shared& shared, int stage) {
    const uint32_t block = threadIdx.x % kWarpgroup;
    Barrier::arrive(&shared.empty[stage], block, block < size(Cluster{}));
  }

  Slot slot_;
};
