// The mainloop for narrow weights on every GPU from Ampere on. A warp expands a record's codes in
// its registers, and gives them to mma.sync.
#pragma once

#include "cutlass_rs/gemm/portable/streaming/warp_mainloop.h"
#include "cutlass_rs/narrow/record.h"

namespace cutlass_rs::streaming {

template <class Spec>
class NarrowSteps {
  using Totals = Sums<Spec>;
  using Element = typename Spec::ElementA;
  using Record = narrow::Record<typename Spec::Packing, Element>;
  using Columns = Staging<Spec, false>;

  static constexpr int kRowAtoms = Totals::kRowAtoms, kColumnAtoms = Totals::kColumnAtoms;
  static constexpr int kRecordBytes = Spec::Packing::kBytes;
  // With few tokens it is cheaper, and exact, to scale each group's sums and not its weights.
  static constexpr bool kScalesSums = Spec::kScalesSums;
  static_assert(Spec::kDepth == Totals::kSlices * narrow::kRecordDepth);

 public:
  static __device__ __forceinline__ void run(Pipeline<Spec>& pipeline, Totals& totals) {
    const Position corner = Totals::corner();
    const int lane = threadIdx.x % 32, slice = Totals::slice();
    const int first_record =
        slice * RecordLoader<Spec>::kSpanBytes + corner.row / narrow::kRecordRows * kRecordBytes;
    const uint32_t first_column =
        Columns::offset(corner.column + lane % 8, slice * Totals::kSliceBytes + lane / 8 * kChunk);
    const Work& work = pipeline.work();
    const bool has_sums = corner.row < work.rows.extent && corner.column < work.columns.extent;
    // A record that was not loaded could hold a NaN.
    int depth = has_sums ? work.rows.depth - slice * narrow::kRecordDepth : 0;

    pipeline.template advance</*IsFirst=*/true>();
    __syncthreads();
#pragma unroll 1
    while (pipeline.has_step()) {
      if (depth > 0) {
        multiply(pipeline.row_memory() + first_record, pipeline.columns(), first_column, totals);
      }
      depth -= Spec::kDepth;
      pipeline.advance();
      __syncthreads();
      pipeline.refill();
    }
  }

 private:
  // One ldmatrix gives 8 columns for two instructions.
  using ColumnWords = uint32_t[kColumnAtoms][4];

  static __device__ __forceinline__ void multiply(const char* first_record, uint32_t tile,
                                                  uint32_t first_column, Totals& totals) {
    // Wide tiles have no registers to load an instruction ahead.
    constexpr int kAhead = kRowAtoms * kColumnAtoms <= 8 ? 2 : 0;
    Record records[kRowAtoms];
    ColumnWords columns[2];
    const auto load = [&](int instruction) {
      if (instruction >= narrow::kInstructions) return;
#pragma unroll
      for (int atom = 0; atom < kRowAtoms; ++atom) {
        records[atom].load_codes(first_record + atom * kRecordBytes, instruction);
        if (instruction == 0) records[atom].load_scales(first_record + atom * kRecordBytes);
      }
#pragma unroll
      for (int atom = 0; atom < kColumnAtoms; ++atom) {
        const uint32_t further = Columns::offset(8 * atom, instruction * kInstructionBytes);
        load_matrices<false>(columns[instruction / 2 % 2][atom],
                             tile + Columns::combine(first_column, further));
      }
    };
    if (kAhead > 0) load(0);

    Totals group;
    float activations[4 * kColumnAtoms] = {};
#pragma unroll
    for (int instruction = 0; instruction < narrow::kInstructions; ++instruction) {
      if (instruction % 2 == 0) load(instruction + kAhead);
      const ColumnWords& words = columns[instruction / 2 % 2];
#pragma unroll
      for (int atom = 0; atom < kRowAtoms; ++atom) {
        if constexpr (kScalesSums) {
          issue(records[atom].unscaled(instruction), words, instruction, group.values[atom]);
        } else {
          issue(records[atom].scaled(instruction), words, instruction, totals.values[atom]);
        }
      }
      if constexpr (kScalesSums) {
        if (Record::kHasMinimums) issue(Record::ones(), words, instruction, activations);
        const int index = Record::group_of(instruction);
        if (Record::group_of(instruction + 1) > index)
          promote(records, index, group, activations, totals);
      }
    }
  }

  static __device__ __forceinline__ void issue(narrow::Fragment rows, const ColumnWords& columns,
                                               int instruction, float* sums) {
#pragma unroll
    for (int atom = 0; atom < kColumnAtoms; ++atom) {
      const uint32_t *a = rows.words, *b = columns[atom] + instruction % 2 * 2;
      float* d = sums + 4 * atom;
      WarpInstruction<Element, Element>::fma(d[0], d[1], d[2], d[3], a[0], a[1], a[2], a[3], b[0],
                                             b[1], d[0], d[1], d[2], d[3]);
    }
  }

  // Adds a group's sums to the totals, and clears them.
  static __device__ __forceinline__ void promote(const Record* records, int index, Totals& group,
                                                 float* activations, Totals& totals) {
#pragma unroll
    for (int i = 0; i < 4 * kColumnAtoms; ++i) {
#pragma unroll
      for (int atom = 0; atom < kRowAtoms; ++atom) {
        float& total = totals.values[atom][i];
        total = fmaf(group.values[atom][i], records[atom].scale(index, i / 2 % 2), total);
        if constexpr (Record::kHasMinimums)
          total = fmaf(-activations[i], records[atom].minimum(index, i / 2 % 2), total);
        group.values[atom][i] = 0;
      }
      activations[i] = 0;
    }
  }
};

struct NarrowMainloop {
  template <class Spec>
  static __device__ __forceinline__ void run(Pipeline<Spec>& pipeline, Sums<Spec>& totals) {
    NarrowSteps<Spec>::run(pipeline, totals);
  }
};

}  // namespace cutlass_rs::streaming
