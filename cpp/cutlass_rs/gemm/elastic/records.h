// The elastic kernel's loads of narrow weights. A tile's records for one step are one span of
// memory, so they need no descriptor.
#pragma once

#include "cutlass_rs/gemm/elastic/operand.h"
#include "cutlass_rs/narrow/packing.h"

namespace cutlass_rs::elastic {

// As `Slices`. The peers each take an equal part of the span.
template <class Packing>
class RecordSlices {
 public:
  __device__ RecordSlices(const Matrix& weights, Side rows, int first_row, int peer, int peers)
      : tile_bytes(records(min(rows.tile, rows.extent - first_row)) * Packing::kBytes),
        stride_(weights.ld * 2) {
    // A record has more chunks than a cluster has blocks, so no part is empty.
    const int chunks = tile_bytes / 16;
    start_ = chunks * peer / peers * 16;
    bytes_ = chunks * (peer + 1) / peers * 16 - start_;
    address_ = weights.address + int64_t{records(first_row)} * Packing::kBytes + start_;
  }

  __device__ void prefetch(int k) const {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address(k)), "r"(bytes_));
  }

  __device__ void load(char* tile, int k, uint64_t* full, uint16_t peers, uint64_t hint) const {
    const uint32_t to = cute::cast_smem_ptr_to_uint(tile + start_),
                   barrier = cute::cast_smem_ptr_to_uint(full);
    if (peers) {
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          ".L2::cache_hint [%0], [%1], %2, [%3], %4, %5;" ::"r"(to),
          "l"(address(k)), "r"(bytes_), "r"(barrier), "h"(peers), "l"(hint)
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1], %2, [%3], %4;" ::"r"(to),
          "l"(address(k)), "r"(bytes_), "r"(barrier), "l"(hint)
          : "memory");
    }
  }

  int tile_bytes;

 private:
  static __device__ int records(int rows) {
    return (rows + narrow::kRecordRows - 1) / narrow::kRecordRows;
  }

  __device__ uint64_t address(int k) const { return address_ + k / narrow::kRecordDepth * stride_; }

  int64_t stride_;
  uint64_t address_;
  int start_, bytes_;
};

}  // namespace cutlass_rs::elastic
