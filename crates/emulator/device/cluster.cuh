// The clusters of a grid, and their shared memory.
#pragma once

#include <cassert>
#include <cstdint>

#define INSTRUCTION extern "C" __device__ __noinline__

namespace {

// The blocks that can run at once. Later clusters wait for their turn.
constexpr uint32_t kSlots = 64;
// More than any kernel has accumulator stages, so that every stage is reused.
constexpr uint32_t kTilesPerWorker = 6;

__device__ uint32_t rank() { return __clusterRelativeBlockRank(); }

__device__ uint32_t cluster_count() {
  const dim3 grid = __clusterGridDimInClusters();
  return grid.x * grid.y * grid.z;
}

__device__ uint32_t cluster_index() {
  const dim3 grid = __clusterGridDimInClusters(), id = __clusterIdx();
  return id.x + grid.x * (id.y + grid.y * id.z);
}

__device__ uint32_t clusters_at_once() { return kSlots / __clusterSizeInBlocks(); }

// If a kernel cancels clusters, only these first ones run. They take all the others' tiles.
__device__ uint32_t worker_count() {
  const dim3 grid = __clusterGridDimInClusters();
  // Some units of stream-K are empty, and a worker that took one would stop with tiles left. They
  // all lie in the first wave, so that runs whole, as it does on the hardware.
  const uint32_t first_wave = STREAM_K ? grid.x * grid.y : 1;
  return min(max((cluster_count() - 1) / kTilesPerWorker + 1, first_wave), clusters_at_once());
}

// The same offset in another block's shared memory.
__device__ uint32_t in_block(uint32_t address, uint32_t block) {
  assert(block < __clusterSizeInBlocks() && "no such block in the cluster");
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address & 0xffffff), "r"(block));
  return mapped;
}

__device__ uint4 load_shared(uint32_t address) {
  uint4 v;
  asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address));
  return v;
}

__device__ void store_shared(uint32_t address, uint4 v) {
  asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x),
               "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ void fence() { asm volatile("fence.proxy.async; fence.acq_rel.gpu;" ::: "memory"); }

__device__ void complete_bytes(uint32_t barrier, uint32_t bytes) {
  fence();
  asm volatile("mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(barrier),
               "r"(bytes)
               : "memory");
}

__device__ uint32_t bits(uint64_t word, uint32_t first, uint32_t count) {
  return word >> first & ((1u << count) - 1);
}

__device__ uint64_t launch_id() {
  uint64_t id;
  asm("mov.u64 %0, %gridid;" : "=l"(id));
  return id;
}

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  return now;
}

}  // namespace
