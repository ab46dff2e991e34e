// A block's share of one sequence: some rows of queries, against some steps of keys.
//
// Query heads that read the same keys share a tile, so that the keys are loaded once. Its rows go
// through `Schedule::packed_heads` heads of one query, and then those of the next.
#pragma once

#include "cutlass_rs/attention/sequence.h"

namespace cutlass_rs::attention {

using Call = AttentionArguments;

__host__ __device__ inline int query_heads(const Call& call) { return call.key_heads * call.group; }

struct Row {
  int query, head;
};

struct Tile {
  Sequence sequence;
  int first_row, first_head, key_head;
  // Those that it needs to load.
  Range keys;

  __device__ Row row(const Call& call, int index) const {
    const Divisor& packed = call.schedule.packed_heads;
    return {(first_row + index) / packed, first_head + (first_row + index) % packed};
  }

  __device__ bool has(Row row) const { return row.query < sequence.queries; }

  // The page, or the place in the batch, of `count` keys from `key` on. It is -1 if none of them is
  // needed, so that the table is read only where it must be filled.
  __device__ int page(const Call& call, int key, int count) const {
    if (keys.size() <= 0 || !keys.overlaps(key, count)) return -1;
    return call.sequences.page_table ? sequence.page(call.sequences, key / call.sequences.page_size)
                                     : sequence.key_batch(call.sequences);
  }
};

__device__ __forceinline__ uint64_t address_of(const Heads& heads, const Sequences& sequences,
                                               const Sequence& sequence, Row row) {
  return address_of(heads, sequence.query_batch(sequences), sequence.first_query + row.query,
                    row.head);
}

// The tiles of the sequences that are too long for the decode kernel.
struct PrefillTiles {
  static __device__ uint32_t count(const Call& call, const Sequence& sequence) {
    const bool is_long = sequence.queries > call.schedule.short_queries;
    return is_long ? down(call, sequence) * across(call) : 0;
  }

  // Heads go in sections whose keys fit L2. Within one the last queries, which see the most keys,
  // come first, so that short tiles are left to fill the end.
  static __device__ __forceinline__ Tile find(const Call& call, Cursor& cursor, uint32_t item) {
    if (item >= call.schedule.most_items) return {};
    const auto [sequence, index] =
        cursor.seek(call.sequences, item, [&](const Sequence& one) { return count(call, one); });
    if (sequence.queries == 0) return {};
    const Divisor& packed = call.schedule.packed_heads;
    const int tiles = down(call, sequence);
    const int fitting = call.schedule.section_keys / max(sequence.keys, 1);
    const uint32_t section = min(max(fitting, 1), call.key_heads) * (call.group / packed);
    const uint32_t before = index / (tiles * section) * section, rest = index - before * tiles;
    const uint32_t width = min(section, across(call) - before);
    const int rows = call.schedule.tile_rows.value, first_row = (tiles - 1 - rest / width) * rows;
    const int first_head = (before + rest % width) * packed.value;
    const Range queries{first_row / packed, min((first_row + rows) / packed, sequence.queries)};
    return {sequence, first_row, first_head, first_head / call.group,
            sequence.seen_by(queries, call.window)};
  }

 private:
  static __device__ uint32_t down(const Call& call, const Sequence& sequence) {
    const Divisor& rows = call.schedule.tile_rows;
    return (sequence.queries * call.schedule.packed_heads.value + rows.value - 1) / rows;
  }

  static __device__ uint32_t across(const Call& call) {
    return query_heads(call) / call.schedule.packed_heads;
  }
};

}  // namespace cutlass_rs::attention
