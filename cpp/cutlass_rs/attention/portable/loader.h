// Brings a tile's queries, keys and values into shared memory, with no TMA.
#pragma once

#include "cutlass_rs/attention/output.h"
#include "cutlass_rs/attention/portable/fp8.h"
#include "cutlass_rs/common/shared_access.h"

namespace cutlass_rs::attention {

template <class Spec>
constexpr bool kIsDecode = Spec::kRows == 16;

// As `copy_async_if`, for a source that is read once, and so should leave L2 first. It takes a
// `hinted_destination`.
__device__ __forceinline__ void copy_once_async(uint32_t to, uint64_t from, bool is_valid) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(to),
      "l"(from), "r"(is_valid ? kChunk : 0), "l"(policy));
}

// Where a chunk of a row lies, so that the same chunk of 8 rows covers every bank.
template <int RowBytes>
__device__ __forceinline__ uint32_t swizzled(uint32_t row, uint32_t chunk) {
  return row * RowBytes + (chunk ^ (RowBytes < 128 ? row / 2 % 4 : row % 8)) * kChunk;
}

// Spare rows repeat the last query, and spare columns are zeros. With an FP8 cache, each 16 columns
// take the order in which `ldmatrix` hands out a key's bytes, and each row has a scale.
template <class Spec>
class QueryLoader {
  static constexpr int kRowBytes = 2 * Spec::kHeadSize, kAcross = kRowBytes / (2 * kChunk);
  static constexpr int kDown = 32 * Spec::kWarps / kAcross, kTurns = divide_up(Spec::kRows, kDown);

 public:
  // Starts to read them.
  __device__ __forceinline__ QueryLoader(const Call& call, const Tile& tile) {
    if (first_row() >= Spec::kRows) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      Row row = tile.row(call, first_row() + turn * kDown);
      row.query = min(row.query, tile.sequence.queries - 1);
      const uint64_t from = address_of(call.queries, call.sequences, tile.sequence, row);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int chunk = first_chunk() + i;
        if (8 * chunk < call.head_size) loaded_[turn][i] = global<uint4>(from)[chunk];
      }
    }
  }

  __device__ __forceinline__ void store(uint32_t to, float* scales) const {
    if (first_row() >= Spec::kRows) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int row = first_row() + turn * kDown;
      const auto [a, b] = loaded_[turn];
      uint32_t plain[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
      uint32_t woven[] = {a.x, a.z, b.x, b.z, a.y, a.w, b.y, b.w};
      if constexpr (kHasFp8Cache<Spec>) {
        scales[row] = convert_query<typename Spec::Element, kAcross>(woven);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        store_shared(to + swizzled<kRowBytes>(row, first_chunk() + i),
                     (kHasFp8Cache<Spec> ? woven : plain) + 4 * i);
      }
    }
  }

 private:
  static __device__ int first_row() { return threadIdx.x / kAcross; }
  static __device__ int first_chunk() { return threadIdx.x % kAcross * 2; }

  uint4 loaded_[kTurns][2] = {};
};

// Pulls the tile's first `count` keys and their values into L2.
template <class Spec>
__device__ __forceinline__ void prefetch_cache(const Call& call, const Tile& tile, int count) {
  const int end = min(tile.keys.first + count, tile.keys.end);
#pragma unroll 2
  for (int key = tile.keys.first + threadIdx.x; key < end; key += 32 * Spec::kWarps) {
    const int page = tile.page(call, key, 1), token = tile.sequence.token(call.sequences, key);
    if (!is_page(call.sequences, page)) continue;
#pragma unroll 1
    for (int byte = 0; byte < call.head_size * sizeof(typename Spec::Cache); byte += 128) {
      prefetch_into_l2(address_of(call.keys, page, token, tile.key_head) + byte);
      prefetch_into_l2(address_of(call.values, page, token, tile.key_head) + byte);
    }
  }
}

// Copies a step's keys, then its values, then the next step's keys. Each warp copies consecutive
// rows. What the tile does not need becomes zeros, so that a NaN there does no harm.
template <class Spec>
class CacheLoader {
  // Every page is a whole number of these.
  static constexpr int kRun = 16;
  static constexpr int kRuns = Spec::kKeys / Spec::kWarps / kRun;
  static_assert(kRuns > 0 && 32 % kRuns == 0, "a look at the page table covers whole steps");

 public:
  static constexpr int kRowBytes = Spec::kHeadSize * sizeof(typename Spec::Cache);
  static constexpr int kStageBytes = Spec::kKeys * kRowBytes;

  __device__ CacheLoader(const Call& call, const Tile& tile) : call_(call), tile_(tile) {}

  // Goes to the first step of what the tile is now.
  __device__ __forceinline__ void start() {
    first_key_ = tile_.keys.in_steps_of(Spec::kKeys).first * Spec::kKeys + first_row();
    look_up();
  }

  template <bool IsValues>
  __device__ __forceinline__ void load(uint32_t stage) {
    constexpr int kAcross = kRowBytes / kChunk, kDown = 32 / kAcross;
    const Heads& heads = IsValues ? call_.values : call_.keys;
    const int chunk = lane_index() % kAcross, own = lane_index() / kAcross;
    const bool has_column = chunk * kChunk < call_.head_size * sizeof(typename Spec::Cache);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int key = first_key_ + run * kRun;
      const int token = tile_.sequence.token(call_.sequences, key);
      const int page = __shfl_sync(kWholeWarp, page_, first_lane_ + run);
      const bool is_there = has_column && is_page(call_.sequences, page);
      // The rows that the tile needs, counted from this lane's first.
      const int first = tile_.keys.first - key - own;
      const int end = first + (is_there ? max(tile_.keys.size(), 0) : 0);
      uint64_t from = address_of(heads, page, token + own, tile_.key_head) + chunk * kChunk;
#pragma unroll
      for (int row = 0; row < kRun; row += kDown) {
        const uint32_t place = first_row() * kRowBytes + swizzled<kRowBytes>(own + row % 8, chunk);
        const uint32_t down = (run * kRun + row / 8 * 8) * kRowBytes;
        const bool is_valid = row >= first && row < end;
        kIsDecode<Spec> ? copy_once_async(hinted_destination(stage, place) + down, from, is_valid)
                        : copy_async_if(true, stage + place + down, from, is_valid);
        from += kDown * heads.token_stride;
      }
    }
    commit_copies();
    if constexpr (IsValues) {
      first_key_ += Spec::kKeys;
      first_lane_ += kRuns;
      if (first_lane_ == 32) look_up();
    }
  }

 private:
  static __device__ int first_row() { return threadIdx.x / 32 * kRuns * kRun; }

  // A read of the table waits behind the copies that are in flight, and the next copies wait for
  // it. So it is rare: each lane reads the page of one of the warp's next 32 runs.
  __device__ __forceinline__ void look_up() {
    const int step = lane_index() / kRuns, run = lane_index() % kRuns;
    page_ = tile_.page(call_, first_key_ + step * Spec::kKeys + run * kRun, kRun);
    first_lane_ = 0;
  }

  const Call& call_;
  const Tile& tile_;
  // The warp's first key of this step, and the lane that has its page.
  int first_key_, first_lane_;
  int page_;
};

}  // namespace cutlass_rs::attention
