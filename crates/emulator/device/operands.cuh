// Reading the tensor core's operands, and multiplying them.
#pragma once

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "cluster.cuh"

namespace {

constexpr uint32_t kLanes = 128, kColumns = 512;
// One instruction multiplies 32 bytes along K, which here are up to four slices of 16 elements.
constexpr uint32_t kSlice = 16, kMaxSlices = 4;

struct alignas(16) Row {
  float values[kSlice];
};

using TensorMemory = float[kColumns][kLanes];
using Decoded = Row[kMaxSlices][256];

// In the order of lower.rs's list.
enum Kind : uint32_t { kF16, kTf32, kF8f6f4, kI8, kMxf8f6f4, kMxf4, kMxf4nvf4 };
enum Format : uint32_t {
  kHalf,
  kBfloat16,
  kTensorFloat32,
  kE4m3,
  kE5m2,
  kInt8,
  kE2m1,
  kPaddedE2m1
};

// The meaning of an instruction descriptor's format field depends on the kind.
__device__ Format format_of(uint32_t kind, uint32_t field) {
  if (kind == kMxf8f6f4 && field == 5) return kPaddedE2m1;
  const bool is_fp8 = kind == kF8f6f4 || kind == kMxf8f6f4;
  assert((kind == kF16 || is_fp8 ? field <= 1 : field == (kind == kTf32 ? 2 : 1)) &&
         "not implemented: this format with this kind of instruction");
  if (kind <= kTf32) return Format(field);
  return is_fp8 ? Format(kE4m3 + field) : (kind == kI8 ? kInt8 : kE2m1);
}

__device__ float fp8(uint8_t byte, __nv_fp8_interpretation_t format) {
  return __half2float(__nv_cvt_fp8_to_halfraw(byte, format));
}

__device__ uint32_t element_bits(Format format) {
  return format == kTensorFloat32 ? 32 : (format <= kBfloat16 ? 16 : (format == kE2m1 ? 4 : 8));
}

// The elements along K in one instruction.
__device__ uint32_t depth(Format format) { return 256 / element_bits(format); }

__device__ float decode(Format format, uint32_t element) {
  switch (format) {
    case kHalf:
      return __half2float(__ushort_as_half(element));
    case kBfloat16:
      return __uint_as_float(element << 16);
    case kTensorFloat32:
      return __uint_as_float(element & 0xffffe000);
    case kInt8:
      return int8_t(element);
    case kE2m1:
    case kPaddedE2m1:
      // Twice each magnitude, in a hexadecimal digit.
      return (0xc8643210 >> element % 8 * 4 & 15) * (element & 8 ? -0.5f : 0.5f);
    default:
      return fp8(element, format == kE4m3 ? __NV_E4M3 : __NV_E5M2);
  }
}

__device__ float decode_scale(uint8_t byte, bool is_e8m0) {
  if (!is_e8m0) return fp8(byte & 0x7f, __NV_E4M3);
  return byte == 0xff ? nanf("") : ldexpf(1, byte - 127);
}

// A matrix in shared memory, as a descriptor and the instruction describe it.
struct Operand {
  uint32_t start, leading_offset, stride_offset;
  // The bytes in one row of the swizzle pattern. 16 is no swizzle.
  uint32_t span;
  Format format;
  bool k_major;

  __device__ Operand(uint64_t descriptor, Format format, bool transposed)
      : start(bits(descriptor, 0, 14) << 4),
        leading_offset(bits(descriptor, 16, 14) << 4),
        stride_offset(bits(descriptor, 32, 14) << 4),
        format(format),
        k_major(!transposed) {
    assert((descriptor & 0x1fffc000c000c000) == 1ull << 46 &&
           "not implemented: a base offset, an absolute leading address or another version");
    const uint32_t swizzle = bits(descriptor, 61, 3);
    assert(swizzle % 2 == 0 && "not implemented: the swizzle with 32-byte atoms");
    span = swizzle == 0 ? 16 : 256 >> swizzle / 2;
  }

  // Where the 16 bytes lie that are `chunk` chunks along the contiguous dimension in line `line`.
  // These are the canonical layouts: lines come in groups of eight, and rows of `span` bytes.
  __device__ uint32_t address(uint32_t line, uint32_t chunk) const {
    const bool exchanged = !k_major && span == 16;
    const uint32_t byte = 16 * chunk;
    const uint32_t plain = start + line % 8 * span + byte % span +
                           line / 8 * (exchanged ? leading_offset : stride_offset) +
                           byte / span * (exchanged ? stride_offset : leading_offset);
    return plain ^ (plain >> 7) % (span / 16) << 4;
  }

  // Decodes `count` rows from a block's shared memory, into the rows from `first` on.
  __device__ void read(uint32_t block, uint32_t count, Decoded& rows, uint32_t first) const {
    const uint32_t width = element_bits(format), per_chunk = 128 / width;
    assert((k_major || width > 8) && "not implemented: transposing 8 bits or fewer");
    const uint32_t lines = k_major ? count : depth(format),
                   chunks = k_major ? 2 : count / per_chunk;
    const uint32_t base = in_block(0, block);
    for (uint32_t row = 0; depth(format) < kSlice && row < count; ++row) rows[0][first + row] = {};
    for (uint32_t line = 0; line < lines; ++line) {
      for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
        const uint4 loaded = load_shared(base + address(line, chunk));
        uint32_t along = chunk * per_chunk;
        const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (uint32_t i = 0; i < 4; ++i) {
          // A chunk of padded FP4 has all its numbers in its first half.
          if (format == kPaddedE2m1 && i >= 2) break;
          for (uint32_t shift = 0; shift < 32;
               shift += format == kPaddedE2m1 ? 4 : width, ++along) {
            const uint32_t row = k_major ? line : along, k = k_major ? along : line;
            rows[k / kSlice][first + row].values[k % kSlice] = decode(format, words[i] >> shift);
          }
        }
      }
    }
  }
};

// An A of 128 rows in tensor memory has one in each lane, and this many columns.
constexpr uint32_t kColumnsOfA = 8;

__device__ void read_lanes(const TensorMemory& memory, uint32_t first_column, Format format,
                           Decoded& rows) {
  const uint32_t width = element_bits(format);
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    rows[0][lane] = {};
    for (uint32_t k = 0; k < depth(format); ++k) {
      const uint32_t word = __float_as_uint(__ldcg(&memory[first_column + k * width / 32][lane]));
      rows[k / kSlice][lane].values[k % kSlice] = decode(format, word >> k * width % 32);
    }
  }
}

// An operand's scales in tensor memory. Each 32 rows have a column, whose words hold four scales.
struct Scales {
  uint32_t column, first_byte, group;
  bool is_e8m0;

  __device__ void apply(const TensorMemory& memory, Decoded& rows, uint32_t count,
                        uint32_t slices) const {
    assert(column + (count + 31) / 32 <= kColumns && "outside tensor memory");
    assert(first_byte % (slices * kSlice / group) == 0 && "no such scale ID");
    for (uint32_t row = 0; row < count; ++row) {
      const uint32_t word = __float_as_uint(__ldcg(&memory[column + row / 32][row % kLanes]));
      for (uint32_t slice = 0; slice < slices; ++slice) {
        const uint8_t byte = word >> 8 * (first_byte + slice * kSlice / group);
        const float scale = decode_scale(byte, is_e8m0);
        for (float& value : rows[slice][row].values) value *= scale;
      }
    }
  }
};

// Four rows by eight columns of the product. Tensor memory is shared between SMs, so it skips L1.
__device__ void multiply(const Row* a, const Row* b, float* corner, bool accumulate,
                         bool is_integer) {
  const Row rows[] = {a[0], a[1], a[2], a[3]};
  float4 sums[8] = {};
#pragma unroll
  for (uint32_t j = 0; j < 8; ++j) {
    if (accumulate) sums[j] = __ldcg(reinterpret_cast<float4*>(corner + j * kLanes));
  }
#pragma unroll
  for (uint32_t j = 0; j < 8; ++j) {
    const Row column = b[j];
    const auto add = [&](float sum, const Row& row) {
      // A slice's products of bytes are exact in a float.
      float total = is_integer ? 0 : sum;
#pragma unroll
      for (uint32_t k = 0; k < kSlice; ++k) total += row.values[k] * column.values[k];
      return is_integer ? __int_as_float(__float_as_int(sum) + int(total)) : total;
    };
    __stcg(reinterpret_cast<float4*>(corner + j * kLanes),
           {add(sums[j].x, rows[0]), add(sums[j].y, rows[1]), add(sums[j].z, rows[2]),
            add(sums[j].w, rows[3])});
  }
}

}  // namespace
