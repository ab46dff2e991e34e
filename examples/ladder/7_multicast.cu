// Two blocks form a cluster, with one tile above the other. Each loads half of every slab of W into
// both, which takes a third off the traffic from L2.
struct Kernel : Persistent {
  using Persistent::Persistent;

  __device__ void run(char* memory) const {
    auto& shared = *reinterpret_cast<Shared*>(memory);
    // Each producer writes to both blocks' stages, so it waits for both blocks' consumers.
    if (threadIdx.x == 0) shared.initialize(/*readers=*/kConsumers * size(Cluster{}));
    // Neither block may touch the other's barriers before they exist, or after it has gone.
    cluster_sync();
    work(shared);
    cluster_sync();
  }
};
