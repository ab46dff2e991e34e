// Consumer Blackwell's mma.sync that applies scales, and the ldmatrix that widens FP4 for it.
#pragma once

#include "operands.cuh"

namespace {

// A row of A or a column of B. Its two halves along K each lie in one register of a quad's lanes.
struct Line {
  uint32_t words[2][4], scales;

  // A selector is a byte's number, and above that a thread's.
  __device__ Line(uint32_t quad, uint32_t first_half, uint32_t second_half, uint32_t scale_words,
                  uint32_t scale_lane, uint32_t selector) {
    for (uint32_t lane = 0; lane < 4; ++lane) {
      words[0][lane] = __shfl_sync(~0u, first_half, 4 * quad + lane);
      words[1][lane] = __shfl_sync(~0u, second_half, 4 * quad + lane);
    }
    scales = __shfl_sync(~0u, scale_words, 4 * quad + scale_lane) >> 8 * (selector & 0xffff);
  }

  // An FP4 number that has a byte to itself lies in the middle of it.
  __device__ float at(uint32_t half, uint32_t lane, uint32_t shift, Format format,
                      uint32_t width) const {
    return decode(format, words[half][lane] >> shift + (format == kE2m1 && width == 8 ? 2 : 0));
  }
};

}  // namespace

// This thread's four products, to which the caller adds C.
INSTRUCTION float4 emulate_scaled_warp_mma(uint32_t a_format, uint32_t b_format, uint32_t depth,
                                           uint32_t group, uint32_t a0, uint32_t a1, uint32_t a2,
                                           uint32_t a3, uint32_t b0, uint32_t b1, uint32_t a_scales,
                                           uint32_t a_selector, uint32_t b_scales,
                                           uint32_t b_selector) {
  const uint32_t lane = threadIdx.x % 32, width = 256 / depth;
  const uint32_t a_pair = a_selector >> 16, b_lane = b_selector >> 16;
  assert(a_pair < 2 && b_lane < 4 && (a_selector & 0xffff) % (depth / group) == 0 &&
         (b_selector & 0xffff) % (depth / group) == 0 && "no such selector");
  const Line rows[] = {{lane / 4, a0, a2, a_scales, 2 * a_pair, a_selector},
                       {lane / 4, a1, a3, a_scales, 2 * a_pair + 1, a_selector}};
  const Line columns[] = {{lane % 4 * 2, b0, b1, b_scales, b_lane, b_selector},
                          {lane % 4 * 2 + 1, b0, b1, b_scales, b_lane, b_selector}};
  float sums[4] = {};
#pragma unroll
  for (uint32_t word = 0; word < 8; ++word) {
    const uint32_t scale_shift = 8 * (word * depth / 8 / group);
    float a_scale[2], b_scale[2];
    for (uint32_t i = 0; i < 2; ++i) {
      a_scale[i] = decode_scale(rows[i].scales >> scale_shift, group == 32);
      b_scale[i] = decode_scale(columns[i].scales >> scale_shift, group == 32);
    }
    for (uint32_t shift = 0; shift < 32; shift += width) {
      float a[2], b[2];
      for (uint32_t i = 0; i < 2; ++i) {
        a[i] = a_scale[i] * rows[i].at(word / 4, word % 4, shift, Format(a_format), width);
        b[i] = b_scale[i] * columns[i].at(word / 4, word % 4, shift, Format(b_format), width);
      }
      for (uint32_t i = 0; i < 4; ++i) sums[i] += a[i / 2] * b[i % 2];
    }
  }
  return {sums[0], sums[1], sums[2], sums[3]};
}

// Four numbers of a line of padded FP4, each in the low half of a byte. Each lane gives one line's
// address.
INSTRUCTION uint32_t emulate_padded_matrix(uint32_t address, uint32_t matrix) {
  const uint32_t lane = threadIdx.x % 32;
  const uint32_t line = __shfl_sync(~0u, address, 8 * matrix + lane / 4);
  const uint32_t codes = static_cast<const uint16_t*>(__cvta_shared_to_generic(line))[lane % 4];
  return codes & 0xf | codes << 4 & 0xf00 | codes << 8 & 0xf0000 | codes << 12 & 0xf000000;
}
