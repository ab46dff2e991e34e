// The blocks that add up one tile's sums from their shared memory, and store them.
#pragma once

#include <cute/arch/cluster_sm90.hpp>

namespace cutlass_rs::streaming {

struct OneBlock {
  static __device__ constexpr uint32_t blocks() { return 1; }
  static __device__ uint32_t thread() { return threadIdx.x; }

  // Comes between writing the sums and reading them.
  static __device__ void gather() { __syncthreads(); }
  // Comes after reading them.
  static __device__ void part() {}

  template <class Quad>
  static __device__ Quad read(uint32_t /*block*/, const Quad& own) {
    return own;
  }
};

// Each block along the grid's y has taken a range of K.
struct WholeCluster {
  static __device__ uint32_t blocks() { return gridDim.y; }

  // Consecutive warps are in different blocks, so that few sums still spread over all.
  static __device__ uint32_t thread() {
    return (threadIdx.x / 32 * gridDim.y + blockIdx.y) * 32 + threadIdx.x % 32;
  }

  static __device__ void gather() { gridDim.y > 1 ? cute::cluster_sync() : __syncthreads(); }

  // A block's shared memory must outlive its peers' reads.
  static __device__ void part() {
    if (gridDim.y == 1) return;
    __syncwarp();
    cute::cluster_arrive_relaxed();
    cute::cluster_wait();
  }

  // What `block` has where this one has `own`.
  template <class Quad>
  static __device__ Quad read(uint32_t block, const Quad& own) {
    Quad quad;
    auto* words = reinterpret_cast<uint32_t*>(&quad);
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(cute::set_block_rank(cute::cast_smem_ptr_to_uint(&own), block)));
    return quad;
  }
};

}  // namespace cutlass_rs::streaming
