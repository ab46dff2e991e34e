// TMA loads that Hopper lacks: of FP4, and those that signal the other block of a pair.
#pragma once

#include "cluster.cuh"

INSTRUCTION void emulate_spin(uint64_t start);

namespace {

// What tensor_map.rs describes FP4 as, if it stays packed and if it is padded.
constexpr uint32_t kBytes = 0, kDoubleWords = 4;

// Undocumented: the driver keeps the type here. Were it to move, results would be wrong.
__device__ uint32_t element_type(uint64_t map) {
  return bits(reinterpret_cast<const uint32_t*>(map)[2], 7, 4);
}

// Spreads lines of 64 bytes over swizzled ones of 128. Each 8 bytes are followed by 8 of no use.
__device__ void pad_lines(uint32_t first, uint32_t lines) {
  constexpr uint32_t kPoison = ~0u;
  while (lines-- > 0) {
    uint4 packed[4];
    for (uint32_t i = 0; i < 4; ++i) packed[i] = load_shared(first + 64 * lines + 16 * i);
    const uint32_t line = first + 128 * lines, swizzle = line / 128 % 8;
    for (uint32_t i = 0; i < 4; ++i) {
      store_shared(line + 16 * (2 * i ^ swizzle), {packed[i].x, packed[i].y, kPoison, kPoison});
      store_shared(line + 16 * (2 * i + 1 ^ swizzle), {packed[i].z, packed[i].w, kPoison, kPoison});
    }
  }
}

}  // namespace

INSTRUCTION uint32_t emulate_pads(uint64_t map) { return element_type(map) == kDoubleWords; }

// A kernel that multiplies packed FP4 loads nothing else as bytes.
INSTRUCTION uint32_t emulate_column(uint64_t map, uint32_t x, uint32_t has_packed_fp4) {
  if (emulate_pads(map)) return x / 16;
  return has_packed_fp4 && element_type(map) == kBytes ? x / 2 : x;
}

// Hopper's TMA can signal only a barrier in the block that it writes to, and a pair's loads all
// signal one block of the pair. So this loads locally, waits, and does the rest by hand.
INSTRUCTION void emulate_load_by_hand(uint32_t destination, uint64_t map, uint32_t dimensions,
                                      uint32_t x, uint32_t y, uint32_t z, uint32_t w, uint32_t v,
                                      uint32_t barrier, uint32_t multicast, uint32_t mask,
                                      uint32_t is_paired, uint64_t start) {
  if (!multicast) mask = 1 << rank();
  assert(mask >> rank() & 1 && "not implemented: a multicast that leaves out its issuer");
  // Undocumented: the driver keeps the box's size here. Were it to move, the wait would trap.
  const uint32_t bytes = reinterpret_cast<const uint32_t*>(map)[16];

  extern __shared__ char shared[];
  uint32_t shared_bytes;
  asm("mov.u32 %0, %dynamic_smem_size;" : "=r"(shared_bytes));
  const uint32_t scratch = __cvta_generic_to_shared(shared) + shared_bytes - sizeof(uint64_t);
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.proxy.async;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(scratch),
      "r"(bytes)
      : "memory");
#define LOAD(rank, coordinates)                                                                \
  asm volatile("cp.async.bulk.tensor." rank                                                    \
               ".shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {" coordinates \
               "}], [%0];" ::"r"(scratch),                                                     \
               "r"(destination), "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)              \
               : "memory")
  if (dimensions == 2) LOAD("2d", "%3, %4");
  if (dimensions == 3) LOAD("3d", "%3, %4, %5");
  if (dimensions == 4) LOAD("4d", "%3, %4, %5, %6");
  if (dimensions == 5) LOAD("5d", "%3, %4, %5, %6, %7");
  for (uint32_t arrived = 0; !arrived; emulate_spin(start)) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(arrived)
        : "r"(scratch)
        : "memory");
  }
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(scratch) : "memory");

  // A barrier does not count the padding.
  const uint32_t filled = bytes << emulate_pads(map);
  if (emulate_pads(map)) pad_lines(destination, bytes / 64);

  // Bit 24 of a shared::cluster address tells the two blocks of a pair apart.
  const uint32_t signalled_peer = bits(barrier, 24, 1);
  for (uint32_t block = 0; block < 16; ++block) {
    if (!(mask >> block & 1)) continue;
    const uint32_t copy = in_block(destination, block);
    for (uint32_t offset = 0; block != rank() && offset < filled; offset += sizeof(uint4)) {
      store_shared(copy + offset, load_shared(destination + offset));
    }
    complete_bytes(in_block(barrier, is_paired ? block / 2 * 2 + signalled_peer : block), bytes);
  }
}
