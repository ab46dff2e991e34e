// A batch's sequences, as its offsets, lengths and page table on the device describe them. Nothing
// that is read from those is trusted.
#pragma once

#include "cutlass_rs/attention/kernels.h"
#include "cutlass_rs/common/dependent_launch.h"
#include "cutlass_rs/common/global_memory.h"

namespace cutlass_rs::attention {

constexpr unsigned kWholeWarp = ~0u;

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }

__host__ __device__ constexpr uint32_t divide_up(uint32_t count, uint32_t size) {
  return (count + size - 1) / size;
}

__device__ __forceinline__ int operator/(int number, const Divisor& divisor) {
  return uint64_t{uint32_t(number)} * divisor.multiplier >> divisor.shift;
}

__device__ __forceinline__ int operator%(int number, const Divisor& divisor) {
  return number - number / divisor * divisor.value;
}

__device__ __forceinline__ uint64_t address_of(const Heads& heads, int batch, int token, int head) {
  return heads.address + batch * heads.batch_stride + token * heads.token_stride +
         head * heads.head_stride;
}

struct Range {
  int first, end;

  __device__ int size() const { return end - first; }
  __device__ bool overlaps(int start, int count) const {
    return start < end && start + count > first;
  }

  // The steps of `size` that it reaches into.
  __device__ Range in_steps_of(int size) const {
    return first < end ? Range{first / size, int(divide_up(end, size))} : Range{};
  }
};

struct Sequence {
  int index = 0;
  // Along the tokens of Q and of K.
  int first_query = 0, queries = 0, first_key = 0, keys = 0;

  // A sequence with a bad offset or length has no queries, so no kernel works on it. `refuse` is
  // told of each such number.
  template <class Refuse>
  static __device__ __forceinline__ Sequence read(const Sequences& from, int index, Refuse refuse) {
    bool is_good = true;
    const auto number = [&](Fault fault, uint64_t list, int at, int least, int most) {
      // It may be a `Snapshot`'s, in shared memory.
      const int value = reinterpret_cast<const int*>(list)[at];
      if (least <= value && value <= most) return value;
      refuse(Report{int(fault), at, value, most});
      is_good = false;
      return 0;
    };
    const auto between = [&](Fault fault, uint64_t offsets, int rows, int longest) {
      if (!offsets) return Range{0, longest};
      const int first = number(fault, offsets, index, 0, rows);
      return Range{first, number(fault, offsets, index + 1, first, min(first + longest, rows))};
    };
    const Range queries =
        between(Fault::QueryOffset, from.query_offsets, from.query_tokens, from.query_tokens);
    Range keys = between(Fault::KeyOffset, from.key_offsets, from.key_tokens, from.most_keys);
    if (from.key_lengths) {
      keys.end = number(Fault::KeyLength, from.key_lengths, index, 0, from.most_keys);
    }
    return is_good ? Sequence{index, queries.first, queries.size(), keys.first, keys.size()}
                   : Sequence{index};
  }

  static __device__ __forceinline__ Sequence read(const Sequences& from, int index) {
    return index < from.count ? read(from, index, [](Report) {}) : Sequence{index};
  }

  __device__ int query_batch(const Sequences& from) const { return from.query_offsets ? 0 : index; }
  __device__ int key_batch(const Sequences& from) const { return from.key_offsets ? 0 : index; }

  // The queries are the last of the keys.
  __device__ int position(int query) const { return query + keys - queries; }

  // The keys that any of these queries sees.
  __device__ Range seen_by(Range queries, const Window& window) const {
    return {max(position(queries.first) - window.before, 0),
            min(position(queries.end) + window.after, keys)};
  }

  __device__ Range seen(const Window& window) const { return seen_by({0, queries}, window); }

  // Where a key lies along the tokens of its page, or of its place in the batch.
  __device__ int token(const Sequences& from, int key) const {
    return from.page_table ? key % from.page_size : first_key + key;
  }

  // Entry `slot` of its row of the page table, as it is written there.
  __device__ int page(const Sequences& from, int slot) const {
    return global<int>(from.page_table)[index * from.table_stride + slot];
  }
};

__device__ __forceinline__ bool is_page(const Sequences& from, int page) {
  return unsigned(page) < unsigned(from.pages);
}

// Numbers the items of work of one sequence after another, and finds them in rising order. A whole
// warp moves it, and reads 32 sequences at a time.
class Cursor {
 public:
  struct Item {
    // It has no queries if there is no such item.
    Sequence sequence;
    // Among those of its sequence.
    uint32_t index;
  };

  // `count` gives the items of a sequence.
  template <class Count>
  __device__ __forceinline__ Item seek(const Sequences& from, uint32_t item, Count count) {
    if (!(from.query_offsets | from.key_offsets | from.key_lengths)) {
      const uint32_t each = count(Sequence::read(from, 0));
      return each ? Item{Sequence::read(from, item / each), item % each} : Item{};
    }
    while (item >= passed_) {
      if (own_.index - lane_index() + 32 >= from.count) return {};
      own_ = Sequence::read(from, own_.index + 32);
      uint32_t end = count_ = count(own_);
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const uint32_t before = __shfl_up_sync(kWholeWarp, end, distance);
        if (lane_index() >= distance) end += before;
      }
      first_ = passed_ + end - count_;
      passed_ += __shfl_sync(kWholeWarp, end, 31);
    }
    const unsigned holders = __ballot_sync(kWholeWarp, item - first_ < count_);
    // Bad offsets can overlap, and so overflow the sums.
    if (!holders) return {};
    const auto take = [&](auto own) { return __shfl_sync(kWholeWarp, own, __ffs(holders) - 1); };
    return {{take(own_.index), take(own_.first_query), take(own_.queries), take(own_.first_key),
             take(own_.keys)},
            item - take(first_)};
  }

 private:
  // This lane's sequence, and its items.
  Sequence own_{lane_index() - 32};
  uint32_t first_ = 0, count_ = 0;
  // The items of all the sequences that have been read.
  uint32_t passed_ = 0;
};

}  // namespace cutlass_rs::attention
