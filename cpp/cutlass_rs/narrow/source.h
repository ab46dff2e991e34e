// Reads one row of a checkpoint where it lies, as `Description::expand` does on the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "cutlass-rs/src/runtime/abi/weights.rs.h"
#include "cutlass_rs/common/global_memory.h"

namespace cutlass_rs::narrow {

class SourceRow {
 public:
  __device__ SourceRow(const Source& source, uint32_t expert, uint32_t row)
      : expert_(expert),
        row_(source.first_row + expert * source.expert_stride + row * source.row_step) {}

  // Of a field that fills whole bytes. `index` is a stored column, or a group.
  template <class T>
  __device__ T& at(const Field& field, uint32_t index) const {
    return *global<T>(field.address + first_bit(field, index) / 8);
  }

  __device__ uint32_t bits(const Field& field, uint32_t index) const {
    if (field.encoding == Encoding::Absent) return 0;
    const uint64_t bit = first_bit(field, index);
    const uint8_t* bytes = global<uint8_t>(field.address + bit / 8);
    const uint32_t mask = ~0u >> (32 - field.width);
    if (field.encoding == Encoding::GptqV1Zero)
      return (little_endian(bytes - bit / 8 % 4, 4) + ~0u / mask) >> bit % 32 & mask;
    if (field.encoding == Encoding::KQuantScale || field.encoding == Encoding::KQuantMinimum) {
      const int group = index % 8, shift = field.encoding == Encoding::KQuantScale ? 0 : 4;
      const uint32_t first = bytes[group % 4 + shift];
      return (group < 4 ? first : (bytes[group + 4] >> shift & 15) | first >> 6 << 4) & mask;
    }
    return little_endian(bytes, (field.width + 7) / 8) >> bit % 8 & mask;
  }

  // Of anything but a quantized code.
  __device__ float number(const Field& field, uint32_t index, float absent) const {
    const uint32_t word = bits(field, index);
    switch (field.encoding) {
      case Encoding::Absent:
        return absent;
      case Encoding::Int8:
        return int8_t(word);
      case Encoding::E4m3:
        return __half(__nv_cvt_fp8_to_halfraw(word, __NV_E4M3));
      case Encoding::E8m0:
        return ldexpf(1, int(word) - 127);
      case Encoding::F16:
        return __ushort_as_half(word);
      case Encoding::Bf16:
        return __ushort_as_bfloat16(word);
      case Encoding::F32:
        return __uint_as_float(word);
      default:
        return word;
    }
  }

 private:
  static __device__ uint64_t offset(const Modes& modes, uint32_t coordinate) {
    uint64_t offset = 0;
#pragma unroll
    for (int mode = 0; mode < 3; ++mode) {
      offset += (coordinate & ((1 << modes.shifts[mode]) - 1)) * modes.strides[mode];
      coordinate >>= modes.shifts[mode];
    }
    return offset + coordinate * modes.outer_stride;
  }

  static __device__ uint32_t little_endian(const uint8_t* bytes, int count) {
    uint32_t word = 0;
    for (int i = 0; i < count; ++i) word |= uint32_t{bytes[i]} << 8 * i;
    return word;
  }

  __device__ uint64_t first_bit(const Field& field, uint32_t index) const {
    return field.offset + expert_ * field.matrix_stride + offset(field.rows, row_) +
           offset(field.columns, index);
  }

  uint32_t expert_, row_;
};

}  // namespace cutlass_rs::narrow
