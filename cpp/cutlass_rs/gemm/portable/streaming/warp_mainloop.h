// The mainloop of every GPU from Ampere on: ldmatrix and mma.sync.
#pragma once

#include <cute/arch/mma_sm80.hpp>
#include <cute/arch/mma_sm89.hpp>

#include "cutlass_rs/gemm/portable/streaming/sums.h"

namespace cutlass_rs::streaming {

template <class A, class B>
using Fp8Instruction = std::conditional_t<
    std::is_same_v<A, cutlass::float_e4m3_t>,
    std::conditional_t<std::is_same_v<A, B>, cute::SM89_16x8x32_F32E4M3E4M3F32_TN,
                       cute::SM89_16x8x32_F32E4M3E5M2F32_TN>,
    std::conditional_t<std::is_same_v<A, B>, cute::SM89_16x8x32_F32E5M2E5M2F32_TN,
                       cute::SM89_16x8x32_F32E5M2E4M3F32_TN>>;

template <class A, class B>
struct WarpInstruction : Fp8Instruction<A, B> {};
template <class B>
struct WarpInstruction<cutlass::half_t, B> : cute::SM80_16x8x16_F32F16F16F32_TN {};
template <class B>
struct WarpInstruction<cutlass::bfloat16_t, B> : cute::SM80_16x8x16_F32BF16BF16F32_TN {};
template <class B>
struct WarpInstruction<int8_t, B> : cute::SM80_16x8x32_S32S8S8S32_TN {};

// A warp's registers for one instruction's part of K, of `Extent` rows or columns.
template <class Spec, bool IsRows, int Extent>
struct Fragment {
  using Tile = Staging<Spec, IsRows>;

  // Of this lane's line in the warp's first fragment. mma.sync wants the rows' halves next to each
  // other, and for columns the halves of K.
  static __device__ uint32_t first_offset() {
    const int lane = threadIdx.x % 32, near = lane / 8 % 2, far = lane / 16;
    const Position corner = Sums<Spec>::corner();
    const int index = IsRows ? corner.row + 8 * near : corner.column + 8 * far;
    const int byte = Sums<Spec>::slice() * Sums<Spec>::kSliceBytes + 16 * (IsRows ? far : near);
    return Tile::kIsKMajor ? Tile::offset_at(index + lane % 8, byte)
                           : Tile::offset_at(index, byte + lane % 8 * Tile::kElementBytes);
  }

  __device__ __forceinline__ void load(const Pipeline<Spec>& pipeline, uint32_t first,
                                       int instruction) {
    const uint32_t tile = IsRows ? pipeline.rows() : pipeline.columns();
#pragma unroll
    for (int index = 0; index < Extent; index += 16) {
      const uint32_t further = Tile::offset_at(index, instruction * kInstructionBytes);
      load_matrices<!Tile::kIsKMajor>(words + index / 4, tile + Tile::combine(first, further));
    }
  }

  // Adds the product of one of these atoms of rows and one of `columns`' to `d`.
  template <class Columns, class Register>
  __device__ __forceinline__ void multiply(int atom, const Columns& columns, int column,
                                           Register* d) const {
    const uint32_t *a = words + 4 * atom, *b = columns.words + 2 * column;
    WarpInstruction<typename Spec::ElementA, typename Spec::ElementB>::fma(
        d[0], d[1], d[2], d[3], a[0], a[1], a[2], a[3], b[0], b[1], d[0], d[1], d[2], d[3]);
  }

  uint32_t words[Extent / 4];
};

template <template <class, bool, int> class Registers>
class FragmentMainloop {
 public:
  // Fragments are loaded one instruction ahead. So a stage is free, and the block synchronizes,
  // while the tensor cores still have its last instruction to do.
  template <class Spec>
  static __device__ __forceinline__ void run(Pipeline<Spec>& pipeline, Sums<Spec>& totals) {
    using Totals = Sums<Spec>;
    using Rows = Registers<Spec, true, Totals::kRows>;
    using Columns = Registers<Spec, false, Totals::kColumns>;
    constexpr int kInstructions = Totals::kSliceBytes / kInstructionBytes;
    static_assert(kInstructions % 2 == 0, "two sets of fragments take turns");

    const uint32_t first_row = Rows::first_offset(), first_column = Columns::first_offset();
    Rows rows[2];
    Columns columns[2];
    const auto load = [&](int instruction) {
      rows[instruction % 2].load(pipeline, first_row, instruction);
      columns[instruction % 2].load(pipeline, first_column, instruction);
    };
    pipeline.template advance</*IsFirst=*/true>();
    __syncthreads();
    load(0);

#pragma unroll 1
    while (pipeline.has_step()) {
      Totals step;
      Totals& sums = Spec::kPromotes ? step : totals;
#pragma unroll
      for (int instruction = 0; instruction < kInstructions - 1; ++instruction) {
        load(instruction + 1);
        multiply(rows[instruction % 2], columns[instruction % 2], sums);
      }
      const auto factors = Totals::factors(pipeline);
      pipeline.advance();
      __syncthreads();
      load(0);
      pipeline.refill();
      multiply(rows[1], columns[1], sums);
      if constexpr (Spec::kPromotes) totals.promote(step, factors);
    }
  }

 private:
  template <class Spec, class Rows, class Columns>
  static __device__ __forceinline__ void multiply(const Rows& rows, const Columns& columns,
                                                  Sums<Spec>& sums) {
    using Totals = Sums<Spec>;
#pragma unroll
    for (int atom = 0; atom < Totals::kRowAtoms; ++atom) {
#pragma unroll
      for (int turn = 0; turn < Totals::kColumnAtoms; ++turn) {
        // Going to and fro lets each instruction reuse an operand of the one before.
        const int column = atom % 2 ? Totals::kColumnAtoms - 1 - turn : turn;
        rows.multiply(atom, columns, column, sums.values[atom] + 4 * column);
      }
    }
  }
};

using WarpMainloop = FragmentMainloop<Fragment>;

}  // namespace cutlass_rs::streaming
