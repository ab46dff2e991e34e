// A block stays for many tiles, so its start is paid once and its stages never drain.
struct Kernel : Persistent {
  using Persistent::Persistent;

  __device__ void run(char* memory) const {
    auto& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) shared.initialize(/*readers=*/kConsumers);
    __syncthreads();
    work(shared);
  }
};
