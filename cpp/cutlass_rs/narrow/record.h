// Turns a thread's part of a record into fragments of the weights, for mma.sync or wgmma.
//
// Codes are masked where they lie, and read as subnormal numbers. One multiplication then makes
// them normal, subtracts their zero, and loses nothing.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cutlass/numeric_types.h>

#include <type_traits>

#include "cutlass_rs/narrow/packing.h"

namespace cutlass_rs::narrow {

// Registers of one instruction's A. They alternate between a thread's two rows.
struct Fragment {
  uint32_t words[4];
};

// `Element` is the activations' type.
template <class Packing, class Element>
class Record {
  static constexpr bool kIsBf16 = std::is_same_v<Element, cutlass::bfloat16_t>;
  using Pair = std::conditional_t<kIsBf16, __nv_bfloat162, __half2>;
  static constexpr int kMantissa = kIsBf16 ? 7 : 10;
  static constexpr int kRebias = kIsBf16 ? kBf16Rebias : 0;
  static constexpr Scale kScale = Packing::layout().scale;
  static constexpr Code kCode = Packing::layout().code;
  static constexpr int kBits = Packing::layout().bits(), kGroups = Packing::layout().groups();
  static constexpr int kMiddle = Packing::layout().middle();
  static constexpr int kUnitExponent = Packing::layout().unit_exponent();
  static constexpr float kUnit = 1.0f / (1 << -kUnitExponent);

 public:
  static constexpr bool kHasMinimums = Packing::layout().offset == Offset::Minimum;

  __device__ static constexpr int group_of(int instruction) {
    return instruction * kInstructionDepth / Packing::layout().group;
  }

  // `record` is in shared memory.
  __device__ __forceinline__ void load_scales(const char* record) {
    scales_.load(record + Packing::layout().scales_at());
    offsets_.load(record + Packing::layout().offsets_at());
    record_scales_.load(record + Packing::layout().record_scales_at());
  }

  // Loads the slab that `instruction` starts, if it starts one.
  __device__ __forceinline__ void load_codes(const char* record, int instruction) {
    const int word = Packing::layout().place(instruction, 0).word;
    if (word % 4 != 0 || instruction >= kInstructions) return;
    const auto* slab = reinterpret_cast<const uint4*>(record + word / 4 * kSlabBytes);
    reinterpret_cast<uint4&>(codes_[word]) = slab[threadIdx.x % 32];
  }

  // The codes less any zeros, exactly. A weight is that times `scale`, less any `minimum`.
  __device__ __forceinline__ Fragment unscaled(int instruction) const {
    return fragment([&](int i) { return exact(instruction, i, kHasMinimums ? 0 : kMiddle); });
  }

  __device__ __forceinline__ float scale(int group, int row) const {
    if constexpr (kScale == Scale::F32) {
      return __uint_as_float(scales_.words[2 * group + row]);
    } else if constexpr (kScale == Scale::TwoLevel) {
      return times_byte<-7>(record_scale(0, row), scales_, group, row, 128);
    } else if constexpr (kScale == Scale::Bf16) {
      return __uint_as_float(row ? scales_.words[group] & 0xffff0000 : scales_.words[group] << 16);
    } else {
      return widen(scales_.words[group], row);
    }
  }

  __device__ __forceinline__ float minimum(int group, int row) const {
    return times_byte<kUnitExponent - 7>(record_scale(1, row), offsets_, group, row, 0);
  }

  // The weights, rounded once. A scale with more bits than `Element` multiplies in two parts.
  __device__ __forceinline__ Fragment scaled(int instruction) const {
    const int group = group_of(instruction);
    if constexpr (kScale == Scale::None) {
      return unscaled(instruction);
    } else if constexpr (kCode == Code::E2m1) {
      const Pair scales = microscales(group);
      return fragment([&](int i) { return placed(instruction, i) * of_row(scales, i); });
    } else {
      constexpr bool kFits = kScale == Scale::Bf16 || (kScale == Scale::F16 && !kIsBf16);
      const Pair high = narrow(scale(group, 0), scale(group, 1));
      const Pair low =
          narrow(scale(group, 0) - __low2float(high), scale(group, 1) - __high2float(high));
      return fragment([&](int i) {
        const Pair codes = exact(instruction, i, kMiddle);
        if constexpr (kFits) {
          return codes * of_row(high, i);
        } else if constexpr (kHasMinimums) {
          const Pair middles = narrow(middle(group, 0), middle(group, 1));
          return __hfma2(codes, of_row(high, i),
                         __hfma2(codes, of_row(low, i), of_row(middles, i)));
        } else {
          return __hfma2(codes, of_row(high, i), codes * of_row(low, i));
        }
      });
    }
  }

  // Ones in place of the weights, which add up the activations.
  static __device__ __forceinline__ Fragment ones() {
    return fragment([](int) { return constant(0); });
  }

 private:
  // A pair of rows' piece of one part of the record.
  template <int Bytes>
  struct Piece {
    static constexpr int kWords = Bytes < 4 ? 1 : Bytes / 4;
    alignas(Bytes < 16 ? 4 * kWords : 16) uint32_t words[kWords];

    __device__ __forceinline__ void load(const char* part) {
      const int pair = threadIdx.x % 32 / 4;
      if constexpr (Bytes == 2) {
        words[0] = reinterpret_cast<const uint16_t*>(part)[pair];
      } else if constexpr (Bytes > 0) {
        *this = reinterpret_cast<const Piece*>(part)[pair];
      }
    }

    // A group's two bytes, each at the bottom of a half.
    __device__ __forceinline__ uint32_t bytes(int group) const {
      return __byte_perm(words[group / 2], 0, group % 2 ? 0x4342 : 0x4140);
    }
  };

  static __device__ __forceinline__ Pair as_pair(uint32_t bits) {
    return reinterpret_cast<const Pair&>(bits);
  }

  // A power of two in both halves.
  static __device__ __forceinline__ Pair constant(int exponent) {
    return as_pair((exponent + 15 + kRebias << kMantissa) * 0x10001);
  }

  static __device__ __forceinline__ Pair narrow(float low, float high) {
    if constexpr (kIsBf16) {
      return __floats2bfloat162_rn(low, high);
    } else {
      return __floats2half2_rn(low, high);
    }
  }

  static __device__ __forceinline__ float widen(uint32_t halves, int row) {
    const __half2 pair = reinterpret_cast<const __half2&>(halves);
    return row ? __high2float(pair) : __low2float(pair);
  }

  // The half that belongs to a fragment's register, twice.
  static __device__ __forceinline__ Pair of_row(Pair rows, int index) {
    if constexpr (kIsBf16) {
      return index % 2 ? __high2bfloat162(rows) : __low2bfloat162(rows);
    } else {
      return index % 2 ? __high2half2(rows) : __low2half2(rows);
    }
  }

  template <class Make>
  static __device__ __forceinline__ Fragment fragment(Make make) {
    Fragment fragment;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const Pair pair = make(index);
      fragment.words[index] = reinterpret_cast<const uint32_t&>(pair);
    }
    return fragment;
  }

  static __device__ __forceinline__ uint32_t moved(uint32_t word, int from, int to) {
    return to >= from ? word << (to - from) : word >> (from - to);
  }

  // Two float codes, with their fields at the bottom of `Element`'s.
  __device__ __forceinline__ Pair placed(int instruction, int index) const {
    constexpr int kCodeMantissa = kCode == Code::E2m1 ? 1 : (kCode == Code::E4m3 ? 3 : 2);
    constexpr int kLowest = kMantissa - kCodeMantissa;
    constexpr uint32_t kMagnitudes = ((1 << (kBits - 1)) - 1 << kLowest) * 0x10001;
    const auto [word, bit] = Packing::layout().place(instruction, index);
    return as_pair((moved(codes_[word], bit, kLowest) & kMagnitudes) |
                   (moved(codes_[word], Packing::layout().sign_bit(index), 15) & 0x80008000));
  }

  // Two codes, less `zero` if they are integers and their group has none of its own.
  __device__ __forceinline__ Pair exact(int instruction, int index, int zero) const {
    if constexpr (!Packing::layout().is_integer()) {
      constexpr int kGain = kRebias - Packing::layout().headroom();
      return kGain ? placed(instruction, index) * constant(kGain) : placed(instruction, index);
    } else {
      // What takes the lowest bit of a subnormal to the unit.
      constexpr int kGain = kUnitExponent + 14 + kRebias + kMantissa;
      const auto [word, bit] = Packing::layout().place(instruction, index);
      const uint32_t bytes = bit < 8      ? codes_[word]
                             : kBits == 4 ? codes_[word] >> 8
                                          : __byte_perm(codes_[word], 0, 0x4341);
      const uint32_t mask = ((1 << kBits) - 1 << bit % 8) * 0x10001;
      const Pair codes = as_pair(kBits == 8 && bit == 8 ? bytes : bytes & mask);
      if constexpr (Packing::layout().offset == Offset::Zero) {
        const Pair zeros = as_pair(offsets_.bytes(group_of(instruction))) * -constant(kGain);
        return __hfma2(codes, constant(kGain - bit % 8), of_row(zeros, index));
      } else {
        return __hfma2(codes, constant(kGain - bit % 8), narrow(-zero * kUnit, -zero * kUnit));
      }
    }
  }

  // They also undo the bias of a `placed` code.
  __device__ __forceinline__ Pair microscales(int group) const {
    const uint32_t bytes = scales_.bytes(group);
    if constexpr (kScale == Scale::E5m3) {
      return as_pair((bytes << (kMantissa - 3)) + (2 * kRebias << kMantissa) * 0x10001);
    } else {
      return as_pair((kIsBf16 ? bytes : __vsubus2(bytes, 2 * kBf16Rebias * 0x10001)) << kMantissa);
    }
  }

  __device__ __forceinline__ float record_scale(int which, int row) const {
    return widen(record_scales_.words[which], row);
  }

  // The weight whose code is the middle one. Codes are centered, so that this is small, and so is
  // the error of rounding it.
  __device__ __forceinline__ float middle(int group, int row) const {
    return fmaf(scale(group, row), kMiddle * kUnit, -minimum(group, row));
  }

  // A byte less `bias`, times `factor` and a power of two, exactly. The byte becomes the second of
  // an f32's mantissa, which needs no conversion.
  template <int Exponent, class Bytes>
  static __device__ __forceinline__ float times_byte(float factor, const Bytes& from, int group,
                                                     int row, int bias) {
    constexpr uint32_t kLeadingOne = (127 + 15 + Exponent) << 23;
    const uint32_t selector = 0x7604 | (group % 2 * 2 + row) << 4;
    const float biased = __uint_as_float(__byte_perm(from.words[group / 2], kLeadingOne, selector));
    return fmaf(biased, factor, -__uint_as_float(kLeadingOne | bias << 8) * factor);
  }

  alignas(16) uint32_t codes_[kInstructions * kBits / 4];
  Piece<2 * kGroups * Packing::layout().scale_bytes()> scales_;
  Piece<2 * kGroups * Packing::layout().offset_bytes()> offsets_;
  Piece<4 * Packing::layout().record_scales()> record_scales_;
};

}  // namespace cutlass_rs::narrow
