// Copies a tile of one operand into shared memory, a step along K at a time, at any alignment.
#pragma once

#include "cutlass_rs/common/global_memory.h"
#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/common/shared_access.h"
#include "cutlass_rs/gemm/portable/streaming/staging.h"

namespace cutlass_rs::streaming {

// A block's part of an operand.
struct Window {
  uint64_t matrix;
  int64_t ld;
  // The operand's rows or columns, and the block's.
  int whole_extent, first, extent;
  // The part of K that is left from the block's first step on.
  int first_k, depth;
};

// What lies past the end of K becomes zeros. Rows and columns outside the window may be left as
// they were, since their sums are never stored.
//
// cp.async cannot shift what it copies. So a line that is not aligned to 8 bytes is copied in
// aligned chunks, with one more that overflows the tile, and then shifted where it lies. The bytes
// before a line's start share a chunk with it, and so its allocation.
template <class Spec, bool IsRows>
class Loader {
  using Tile = Staging<Spec, IsRows>;
  static constexpr int kElement = Tile::kElementBytes, kHalfChunk = kChunk / 2;
  // A thread's chunks are this many lines apart.
  static constexpr int kLinesAtOnce = Spec::kThreads * kChunk / Tile::kLineBytes;
  static constexpr int kWarpLines = 32 * kChunk / Tile::kLineBytes;
  static_assert(Tile::kLines % kLinesAtOnce == 0 || (Spec::kIsAligned && Tile::kIsKMajor));
  static_assert(Spec::kIsAligned || (kWarpLines > 0 && Tile::kLines <= Spec::kThreads),
                "a line belongs to one warp, which has a lane for its overflow");

 public:
  static constexpr int kBytes = Tile::kBytes;
  static constexpr int kOverflowBytes = Spec::kIsAligned ? 0 : Tile::kLines * kChunk;

  __device__ explicit Loader(const Window& window)
      : window_(window), stride_(window.ld * kElement) {
    const int64_t start_line = Tile::kIsKMajor ? window.first : window.first_k;
    const int64_t start_element = Tile::kIsKMajor ? window.first_k : window.first;
    const uint64_t start = window.matrix + start_line * stride_ + start_element * kElement;
    misalignment_ = Spec::kIsAligned ? 0 : (start | stride_) % kChunk;

    const uint32_t place = threadIdx.x * (takes_halves() ? kHalfChunk : kChunk);
    const int line = place / Tile::kLineBytes, byte = place % Tile::kLineBytes;
    address_ = start + line * stride_ + byte;
    offset_ = Tile::offset(line, byte);
    lines_ = (Tile::kIsKMajor ? window.extent : window.depth) - line;
    elements_ = (Tile::kIsKMajor ? window.depth : window.extent) - byte / kElement;
    lead_ = address_ % kChunk;
  }

  // Pulls the first steps into L2.
  __device__ void prefetch(int steps) const {
    if (offset_ % 128 != 0) return;  // One thread for each 128 bytes.
    Loader ahead = *this;
#pragma unroll 1
    for (int step = 0; step < steps && ahead.elements_ > 0; ++step, ahead.advance()) {
#pragma unroll 1
      for (int line = 0; line < min(ahead.lines_, Tile::kLines);
           line += kLinesAtOnce >> takes_halves())
        prefetch_into_l2(ahead.address(line));
    }
  }

  // Starts to copy the next step, if there is one, to `tile` and `overflow`.
  __device__ __forceinline__ void load(bool has_step, uint32_t tile, uint32_t overflow) {
    if constexpr (Spec::kIsAligned) {
      for_each_line([&](int line) {
        copy_async_if(has_step && is_wanted(line), tile + offset(line), address(line),
                      elements_ > 0 && (Tile::kIsKMajor || line < lines_));
      });
    } else if (has_step && takes_halves()) {
      copy_halves(tile);
    } else if (has_step) {
      copy_chunks(tile, overflow);
    }
    advance();
  }

  // Finishes a step whose copies by this warp have landed.
  __device__ __forceinline__ void shift(uint32_t tile, uint32_t overflow) const {
    if (!is_shifted()) return;
    const bool is_last = first_byte() + kChunk == Tile::kLineBytes;
    const uint32_t next = Tile::offset(first_line(), first_byte() + kChunk);
    constexpr int kChunks = Tile::kLines / kLinesAtOnce, kBatch = kChunks < 2 ? 1 : 2;
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kChunks; first += kBatch) {
      if (!__any_sync(~0u, is_wanted(first * kLinesAtOnce))) break;
      uint32_t pairs[kBatch][8];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int line = (first + i) * kLinesAtOnce;
        load_shared(pairs[i], tile + offset(line));
        load_shared(pairs[i] + 4, is_last ? overflow + (first_line() + line) * kChunk
                                          : tile + Tile::combine(next, Tile::offset(line, 0)));
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int line = (first + i) * kLinesAtOnce;
        shift_down(pairs[i], lead(line));
        store_shared(tile + offset(line), pairs[i]);
      }
    }
  }

 private:
  // Of this thread's first whole chunk. Lines and bytes are counted from there.
  static __device__ int first_line() { return threadIdx.x * kChunk / Tile::kLineBytes; }
  static __device__ int first_byte() { return threadIdx.x * kChunk % Tile::kLineBytes; }

  template <class Visit>
  static __device__ __forceinline__ void for_each_line(Visit visit) {
#pragma unroll
    for (int line = 0; line < Tile::kLines; line += kLinesAtOnce) visit(line);
  }

  __device__ uint32_t offset(int line) const {
    return Tile::combine(offset_, Tile::offset(line, 0));
  }

  static __device__ uint64_t aligned(uint64_t address) { return address / kChunk * kChunk; }
  __device__ uint64_t address(int line) const { return address_ + line * stride_; }
  __device__ bool takes_halves() const { return misalignment_ == kHalfChunk; }
  __device__ bool is_shifted() const { return misalignment_ % kHalfChunk != 0; }
  __device__ bool is_wanted(int line) const { return !Tile::kIsKMajor || line < lines_; }

  // The bytes of an aligned chunk that come before the line's. They are the same at every step.
  __device__ int lead(int line) const {
    return (lead_ + uint32_t(line) % kChunk * uint32_t(stride_)) % kChunk;
  }

  // Those of each line, up to more than a step can want.
  __device__ int bytes_left(int byte) const {
    return min(elements_, 2 * Tile::kLineBytes) * kElement - byte;
  }

  __device__ __forceinline__ void copy_chunks(uint32_t tile, uint32_t overflow) const {
    const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int in_tile = lane / kWarpLines * kLinesAtOnce + warp * kWarpLines + lane % kWarpLines;
    const int last_line = in_tile - first_line(), last_byte = Tile::kLineBytes - first_byte();
    const bool overflows = is_shifted() && in_tile < Tile::kLines;

    const auto copy_whole = [&](int line, int byte, uint32_t to) {
      copy_async_if(is_wanted(line) && bytes_left(byte) >= kChunk, to,
                    aligned(address(line) + byte), Tile::kIsKMajor || line < lines_);
    };
    for_each_line([&](int line) { copy_whole(line, 0, tile + offset(line)); });
    if (overflows) copy_whole(last_line, last_byte, overflow + in_tile * kChunk);
    if (bytes_left(last_byte) >= kChunk) return;

#pragma unroll 1
    for (int next = 0; next < Tile::kLines + overflows; next += kLinesAtOnce) {
      const bool is_overflow = next == Tile::kLines;
      const int line = is_overflow ? last_line : next, byte = is_overflow ? last_byte : 0;
      if (is_wanted(line) && bytes_left(byte) < kChunk) {
        copy_end<kChunk>(is_overflow ? overflow + in_tile * kChunk : tile + offset(line),
                         aligned(address(line) + byte),
                         line < lines_ ? bytes_left(byte) + lead(line) : 0);
      }
    }
  }

  __device__ __forceinline__ void copy_halves(uint32_t tile) const {
    if (bytes_left(0) >= kHalfChunk) {
#pragma unroll
      for (int line = 0; line < Tile::kLines; line += kLinesAtOnce / 2) {
        if (is_wanted(line)) {
          copy_part_async<kHalfChunk>(tile + offset(line), address(line),
                                      line < lines_ ? kHalfChunk : 0);
        }
      }
      return;
    }
#pragma unroll 1
    for (int line = 0; line < Tile::kLines && is_wanted(line); line += kLinesAtOnce / 2)
      copy_end<kHalfChunk>(tile + offset(line), address(line), line < lines_ ? bytes_left(0) : 0);
  }

  // A piece that may pass the end of its line. compute-sanitizer takes a cp.async to read all of
  // it, so one that passes the end of the matrix too is copied by ordinary loads.
  template <int Bytes>
  __device__ __forceinline__ void copy_end(uint32_t to, uint64_t from, int valid) const {
    const int64_t k = window_.first_k + window_.depth, extent = window_.whole_extent;
    const uint64_t end = window_.matrix + ((Tile::kIsKMajor ? extent : k) - 1) * stride_ +
                         (Tile::kIsKMajor ? k : extent) * kElement;
    if (valid <= 0 || from + Bytes <= end) return copy_part_async<Bytes>(to, from, valid);
    uint8_t* bytes = static_cast<uint8_t*>(__cvta_shared_to_generic(to));
#pragma unroll 4
    for (int i = 0; i < Bytes; ++i) bytes[i] = i < valid ? __ldcg(global<uint8_t>(from + i)) : 0;
  }

  __device__ void advance() {
    address_ += Spec::kDepth * (Tile::kIsKMajor ? kElement : stride_);
    (Tile::kIsKMajor ? elements_ : lines_) -= Spec::kDepth;
  }

  // Leaves in the first four words the 16 bytes that start `bytes` into the eight.
  static __device__ __forceinline__ void shift_down(uint32_t* words, int bytes) {
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = bytes & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = bytes & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * bytes);
  }

  const Window& window_;
  uint64_t address_;
  int64_t stride_;
  // What is left of the window, from this thread's first chunk of the next step.
  int lines_, elements_;
  uint32_t offset_, lead_, misalignment_;
};

}  // namespace cutlass_rs::streaming
