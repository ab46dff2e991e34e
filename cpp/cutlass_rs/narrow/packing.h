// How narrow weights lie in memory. The packing kernel writes this, and the products read it.
//
// A record holds 16 rows by 128 columns, with all their scales. The records of the first 128
// columns come first, so any range of rows at one step along K is one span of memory.
//
// Each row also has an f32 factor, which the epilogue applies. It takes the magnitude out of the
// row's scales, so that what is left of a weight suits f16 whatever the checkpoint's range.
//
// Three kinds of scale are recoded:
//   E8m0      An exponent, biased as that of the bf16 which multiplies an E2M1.
//   E5m3      The 8 bits below the sign of an f16.
//   TwoLevel  A byte less 128, in 128ths of the record's first f16. A minimum is a byte, in 128ths
//             of its second.
//
// Precompiled kernels of any version may meet, so another layout needs new names for all of them.
#pragma once

#include "cutlass-rs/src/runtime/abi/weights.rs.h"

namespace cutlass_rs::narrow {

constexpr int kRecordRows = 16, kRecordDepth = 128;
// The depth of one mma.sync or wgmma.
constexpr int kInstructionDepth = 16, kInstructions = kRecordDepth / kInstructionDepth;
// The codes come in slabs, of 16 bytes for each thread of a warp.
constexpr int kSlabBytes = 32 * 16;
// How much smaller an exponent field is in a bf16 than in an f16.
constexpr int kBf16Rebias = 112;

// A bit of a thread's codes.
struct Place {
  int word, bit;
};

// A record has its codes, scales, offsets and own scales, in that order. A thread has two rows that
// are 8 apart, so the last three have a piece for each such pair, in which the two rows alternate.
struct RecordLayout {
  Code code;
  Scale scale;
  Offset offset;
  int group;

  constexpr bool is_integer() const { return code == Code::U4 || code == Code::U8; }
  constexpr int bits() const { return code == Code::U4 || code == Code::E2m1 ? 4 : 8; }
  constexpr int groups() const { return kRecordDepth / group; }

  // The zero of an integer code, unless groups have their own. With minimums, bytes are Q5_K's.
  constexpr int middle() const { return bits() == 4 ? 8 : (offset == Offset::Minimum ? 16 : 128); }

  // The tensor cores get a code times this power of two. For floats, that is what its bits mean
  // where an f16 has them, with the `headroom`.
  constexpr int unit_exponent() const {
    return is_integer() ? -9 : (code == Code::E2m1 ? -14 : (code == Code::E4m3 ? -8 : -headroom()));
  }

  // E5M2 has all of an f16's range. Its spare mantissa bits let it move down, to leave a scale
  // room.
  constexpr int headroom() const { return code == Code::E5m2 && scale != Scale::None ? 8 : 0; }

  // A row's largest scale is brought to this exponent, unless it is a larger f16.
  constexpr int top_exponent() const { return code == Code::E5m2 ? headroom() - 1 : 14; }

  constexpr int scale_bytes() const {
    if (scale == Scale::None) return 0;
    return scale == Scale::F32 ? 4 : (scale == Scale::F16 || scale == Scale::Bf16 ? 2 : 1);
  }
  constexpr int offset_bytes() const { return offset != Offset::None; }
  constexpr int record_scales() const {
    return (scale == Scale::TwoLevel) + (offset == Offset::Minimum);
  }

  constexpr int scales_at() const { return kRecordRows * kRecordDepth * bits() / 8; }
  constexpr int offsets_at() const { return scales_at() + kRecordRows * groups() * scale_bytes(); }
  constexpr int record_scales_at() const {
    return offsets_at() + kRecordRows * groups() * offset_bytes();
  }
  constexpr int bytes() const { return record_scales_at() + kRecordRows * record_scales() * 2; }

  // Where the lower code of one of a fragment's four registers starts. The other is 16 bits above.
  constexpr Place place(int instruction, int index) const {
    if (bits() == 8) return {2 * instruction + index / 2, 8 * (index % 2)};
    return {instruction, (code == Code::E2m1 ? 3 : 4) * index};
  }

  // That of a float code. E2M1's lie apart, where few shifts reach them.
  constexpr int sign_bit(int index) const {
    return code == Code::E2m1 ? 12 + (index ^ 1) : place(0, index).bit + 7;
  }
};

// A packing that is known at compile time.
template <Code C, Scale S, int Group, Offset O, int Bytes>
struct Fixed {
  static constexpr RecordLayout layout() { return {C, S, O, Group}; }

  static constexpr int kBytes = Bytes;
  static_assert(layout().bytes() == Bytes, "the host allocates another size");
};

}  // namespace cutlass_rs::narrow
