// Packs weights of any format into records. A block takes one row.
//
// It runs once for each layer, and takes less time than the upload, so it reads the format at run
// time.
#pragma once

#include <cfloat>

#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/narrow/packing.h"
#include "cutlass_rs/narrow/source.h"

namespace cutlass_rs::narrow {

class Pack {
 public:
  using Params = PackArguments;
  static constexpr int kThreads = 128, kMinBlocks = 1, kSharedBytes = sizeof(int), kStages = 1;

  static size_t workspace_bytes(const PackArguments&) { return 0; }
  static Params params(const PackArguments& arguments) { return arguments; }
  static dim3 grid(const Params& params) { return params.from.experts * params.from.expert_rows; }

  static __device__ __forceinline__ void run(const Params& params, char* shared) {
    const uint32_t rows = params.from.expert_rows;
    const Pack pack(params, blockIdx.x / rows, blockIdx.x % rows);
    if (pack.rounds()) pack.choose_scales();
    const int shift = pack.normalizing_shift(*reinterpret_cast<int*>(shared));
    const bool has_finite_scales = pack.write_groups(shift);
    const bool is_finite = __syncthreads_and(pack.write_codes() && has_finite_scales);
    // Every sum of such a row would be an infinity or a NaN.
    if (threadIdx.x == 0) pack.write_factor(is_finite ? pack.factor(shift) : NAN);
  }

 private:
  __device__ Pack(const Params& params, uint32_t expert, uint32_t row)
      : from_(params.from),
        to_(params.to),
        layout_{to_.packing.code, to_.packing.scale, to_.packing.offset, to_.packing.group},
        source_(params.from, expert, row),
        expert_(expert),
        row_((to_.first_row + row) / kGateRun * to_.run_stride + (to_.first_row + row) % kGateRun +
             to_.run_offset) {}

  __device__ bool rounds() const {
    return from_.code.encoding == Encoding::F16 || from_.code.encoding == Encoding::Bf16;
  }

  // The source's group of a packed column.
  __device__ uint32_t group_of(uint32_t column) const {
    return (from_.first_column + column) / from_.group_size;
  }

  // Gives this thread's share of the columns that are a multiple of `step`.
  template <class Visit>
  __device__ __forceinline__ void for_each_column(uint32_t step, Visit visit) const {
    for (uint64_t column = uint64_t{threadIdx.x} * step; column < from_.columns;
         column += uint64_t{kThreads} * step)
      visit(uint32_t(column));
  }

  // Each is the least bf16 with which its group's numbers, and zero, fit the codes.
  __device__ void choose_scales() const {
    for_each_column(from_.group_size, [&](uint32_t first) {
      float low = 0, high = 0, poison = 0;
      for (uint32_t i = 0; i < min(from_.group_size, from_.columns - first); ++i) {
        const float value = source_.number(from_.code, first + i, 0);
        low = fminf(low, value), high = fmaxf(high, value), poison += 0 * value;
      }
      const bool has_zeros = layout_.offset == Offset::Zero;
      const double least =
          has_zeros ? (double{high} - low) / (2 * layout_.middle() - 1)
                    : fmax(high / (layout_.middle() - 1.0), -low / (layout_.middle() + 0.0));
      const __nv_bfloat16 scale = __float2bfloat16_ru(__double2float_ru(least) + poison);
      source_.at<__nv_bfloat16>(from_.scale, group_of(first)) = scale;
      if (has_zeros) source_.at<uint8_t>(from_.zero, group_of(first)) = nearest(-low, scale);
    });
    __syncthreads();
  }

  static __device__ int nearest(float value, float scale) {
    return scale > 0 ? __double2int_rn(double{value} / scale) : 0;
  }

  // What is normalized: a column's scale, or the f16s above it.
  __device__ float magnitude(uint32_t column) const {
    const uint32_t group = group_of(column);
    if (layout_.scale == Scale::TwoLevel) {
      return fmaxf(fabsf(source_.number(from_.second_scale, group, 0)),
                   fabsf(source_.number(from_.minimum_scale, group, 0)));
    }
    const float scale = fabsf(source_.number(from_.scale, group, 1));
    if (layout_.code != Code::E5m2) return scale;
    // These codes span all of an f16's range. Where they are small, the scale takes the headroom.
    constexpr float kLargest = 57344;
    const float size = fabsf(__half(__nv_cvt_fp8_to_halfraw(code(column), __NV_E5M2)));
    return scale * (fmaxf(size, 1 << layout_.headroom()) / kLargest);
  }

  // The power of two that the row's scales are multiplied by.
  __device__ int normalizing_shift(int& largest_bits) const {
    if (layout_.scale == Scale::None) return 0;
    if (threadIdx.x == 0) largest_bits = 0;
    __syncthreads();
    float own = 0;
    for_each_column(layout_.code == Code::E5m2 ? 1 : layout_.group,
                    [&](uint32_t column) { own = fmaxf(own, magnitude(column)); });
    atomicMax(&largest_bits, __float_as_int(own));
    __syncthreads();
    const float largest = __int_as_float(largest_bits);
    if (largest == 0 || !isfinite(largest)) return 0;
    // Shifting an f16 down could lose bits. The factor must not underflow.
    const bool is_f16 = layout_.scale == Scale::F16 || layout_.scale == Scale::TwoLevel;
    const int shift = min(layout_.top_exponent() - ilogbf(largest), FLT_MANT_DIG - FLT_MIN_EXP);
    return is_f16 ? max(shift, 0) : shift;
  }

  __device__ float factor(int shift) const {
    const int exponent = -shift - layout_.unit_exponent();
    if (layout_.scale == Scale::TwoLevel) return ldexp(128.0, exponent);
    const double own = layout_.scale == Scale::None ? source_.number(from_.scale, 0, 1) : 1;
    const double second = source_.number(from_.second_scale, 0, 1);
    return ldexp(from_.second_scale_divides ? own / second : own * second, exponent);
  }

  __device__ void write_factor(float factor) const {
    global<float>(to_.factors)[uint64_t{expert_} * to_.rows + row_] = factor;
  }

  // The one that has this row and a column.
  __device__ uint64_t record(uint32_t column) const {
    const uint64_t down = (to_.rows - 1) / kRecordRows + 1,
                   steps = (from_.columns - 1) / kRecordDepth + 1;
    return to_.records + ((expert_ * steps + column / kRecordDepth) * down + row_ / kRecordRows) *
                             layout_.bytes();
  }

  // This row's number `index` of `count`, in the part of a record at `address`.
  template <class T>
  __device__ void write(uint64_t address, int index, int count, T value) const {
    global<T>(address)[(row_ % 8 * count + index) * 2 + row_ / 8 % 2] = value;
  }

  // Returns whether this thread's scales are finite.
  __device__ bool write_groups(int shift) const {
    bool is_finite = true;
    for_each_column(layout_.group, [&](uint32_t column) {
      const uint32_t group = group_of(column);
      const auto put = [&](int part, auto value) {
        write(record(column) + part, column % kRecordDepth / layout_.group, layout_.groups(),
              value);
      };
      const float stored = source_.number(from_.scale, group, 1), scale = ldexpf(stored, shift);
      is_finite &= isfinite(stored);
      switch (const int part = layout_.scales_at(); layout_.scale) {
        case Scale::None:
          break;
        case Scale::F16:
          put(part, __half(scale));
          break;
        case Scale::Bf16:
          put(part, __nv_bfloat16(scale));
          break;
        case Scale::F32:
          put(part, scale);
          break;
        case Scale::E8m0:
          put(part, uint8_t(max(ilogbf(stored) + shift + 127 + kBf16Rebias, 0)));
          break;
        case Scale::E5m3:
          put(part, uint8_t(__half_as_ushort(__half(scale)) >> 7));
          break;
        case Scale::TwoLevel:
          put(part, uint8_t(stored + 128));
          break;
      }
      if (layout_.offset != Offset::None) {
        const Field& field = layout_.offset == Offset::Zero ? from_.zero : from_.minimum;
        put(layout_.offsets_at(), uint8_t(source_.bits(field, group)));
      }
      for (int i = 0; column % kRecordDepth == 0 && i < layout_.record_scales(); ++i) {
        const float own =
            source_.number(i == 0 ? from_.second_scale : from_.minimum_scale, group, 0);
        write(record(column) + layout_.record_scales_at(), i, layout_.record_scales(),
              __half(ldexpf(own, shift)));
      }
    });
    return is_finite;
  }

  // A packed column's code, in its low bits.
  __device__ uint32_t code(uint32_t column) const {
    const uint32_t group = group_of(column);
    if (to_.order) column = global<uint32_t>(to_.order)[uint64_t{expert_} * from_.columns + column];
    column += from_.first_column;
    if (rounds()) {
      const int steps =
          nearest(source_.number(from_.code, column, 0), source_.number(from_.scale, group, 1));
      const int code = steps + int(source_.number(from_.zero, group, layout_.middle()));
      return max(0, min(code, 2 * layout_.middle() - 1));
    }
    const uint32_t bits = source_.bits(from_.code, column) | source_.bits(from_.code_high, column)
                                                                 << from_.code.width;
    if (layout_.scale == Scale::E5m3) {
      // Such a scale has no sign and no zero, so the codes take those.
      const float scale = source_.number(from_.scale, group, 1);
      return scale == 0 ? 0 : bits ^ (scale < 0 ? 8 : 0);
    }
    if (!layout_.is_integer() || layout_.offset != Offset::None) return bits;
    return (from_.code.encoding == Encoding::Int8 ? int8_t(bits) : bits) - from_.fixed_zero +
           layout_.middle();
  }

  // Two rows share each word, and may come from different launches. Returns whether this thread's
  // codes are finite.
  __device__ bool write_codes() const {
    const uint32_t not_finite =
        layout_.code == Code::E4m3 ? 0x7f : (layout_.code == Code::E5m2 ? 0x7c : ~0u);
    bool is_finite = true;
    for_each_column(2, [&](uint32_t first) {
      const int within = first % kRecordDepth, index = within / 8 % 2 * 2 + row_ / 8 % 2;
      const auto [word, bit] = layout_.place(within / kInstructionDepth, index);
      uint32_t pair = 0;
      for (uint32_t i = 0; i < min(2u, from_.columns - first); ++i) {
        const uint32_t own = code(first + i), top = layout_.bits() - 1;
        const int sign = layout_.is_integer() ? bit + top : layout_.sign_bit(index);
        pair |= ((own & ((1 << top) - 1)) << bit | own >> top << sign) << 16 * i;
        is_finite &= (own & not_finite) != not_finite;
      }
      const int lane = row_ % 8 * 4 + within % 8 / 2;
      atomicOr(global<uint32_t>(record(first) + word / 4 * kSlabBytes) + 4 * lane + word % 4, pair);
    });
    return is_finite;
  }

  const Source& from_;
  const Destination& to_;
  RecordLayout layout_;
  SourceRow source_;
  uint32_t expert_, row_;
};

}  // namespace cutlass_rs::narrow
