// A thread for each element of Y. It reads a whole row of X and of W from global memory, and uses
// each number once.
struct Kernel : Operands {
  static constexpr int kThreads = kTileM * kTileN, kSharedBytes = 0;

  __device__ void run(char*) const {
    const int row = blockIdx.x * kTileM + threadIdx.x / kTileN;
    const int column = blockIdx.y * kTileN + threadIdx.x % kTileN;
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += float(x[row * k + i]) * float(w[column * k + i]);
    y[row * n + column] = bf16(sum);
  }
};
