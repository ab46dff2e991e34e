// Adds a residual, normalizes, and quantizes for the next product. A block holds one row in
// registers, so memory is read once.
//
// The sum and the result are rounded as if each were stored, so fusing changes no bits.
#pragma once

#include "cutlass_rs/layer/kernels.h"
#include "cutlass_rs/quantize/quantize.h"

namespace cutlass_rs {

// The `Quantizer` of a norm that has none.
struct NoQuantizer {
  struct Params {};
  static Params params(const QuantizerArguments&) { return {}; }
};

// It takes rows of up to `Columns`.
template <class Element, int Columns, class Quantizer>
class RmsNorm {
 public:
  static constexpr int kThreads = 256, kWarps = kThreads / 32, kMinBlocks = 2, kStages = 1;
  static constexpr int kSharedBytes = 2 * kWarps * sizeof(float);
  // A thread's chunks.
  static constexpr int kHeld = Columns / (kThreads * kChunk);
  static_assert(Columns % (kThreads * kChunk) == 0);

  struct Params {
    NormArguments call;
    typename Quantizer::Params quantizer;
  };

  static size_t workspace_bytes(const NormArguments&) { return 0; }
  static Params params(const NormArguments& from) {
    return {from, Quantizer::params(from.quantizer)};
  }
  static dim3 grid(const Params& params) { return params.call.rows; }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    const NormArguments& call = params.call;
    float* shared = reinterpret_cast<float*>(memory);
    start_next_kernel();
    if (blockIdx.x == 0) {
      for_each(call, [&](int, int column) { prefetch_into_l2(call.weight + 2 * column); });
    }
    wait_for_previous_kernel();

    Chunk<Element> row[kHeld] = {}, residual[kHeld], weight[kHeld];
    for_each(call, [&](int i, int column) {
      load(call, row[i], call.input, column);
      if (call.residual.address) load(call, residual[i], call.residual, column);
      load(call, weight[i], {call.weight}, column);
    });
    float squares = 0;
    for_each(call, [&](int i, int column) {
      auto numbers = row[i].floats();
      if (call.residual.address) {
        row[i].round(cutlass::plus<decltype(numbers)>{}(numbers, residual[i].floats()));
        store(call, row[i], call.sum, column);
        numbers = row[i].floats();
      }
#pragma unroll
      for (float number : numbers) squares = fmaf(number, number, squares);
    });

    const float factor = rsqrtf(sum_of_block(squares, shared) / call.columns + call.epsilon);
    for_each(call, [&](int i, int column) {
      auto numbers = row[i].floats();
      const auto weights = weight[i].floats();
#pragma unroll
      for (int j = 0; j < kChunk; ++j) numbers[j] = numbers[j] * factor * weights[j];
      row[i].round(numbers);
      if (call.output.address) store(call, row[i], call.output, column);
    });
    if constexpr (!std::is_same_v<Quantizer, NoQuantizer>) {
      Quantizer::template quantize_held<kThreads>(params.quantizer, row, shared + kWarps);
    }
  }

 private:
  // `visit` gets the number and the first column of each of the thread's chunks.
  template <class Visit>
  static __device__ __forceinline__ void for_each(const NormArguments& call, Visit visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int column = (i * kThreads + threadIdx.x) * kChunk;
      if (column < call.columns) visit(i, column);
    }
  }

  static __device__ Element* element(const Matrix& matrix, int column) {
    return global<Element>(matrix.address) + blockIdx.x * matrix.ld + column;
  }

  static __device__ __forceinline__ void load(const NormArguments& call, Chunk<Element>& chunk,
                                              const Matrix& from, int column) {
    chunk.load_runs(element(from, column), call.columns - column);
  }

  static __device__ __forceinline__ void store(const NormArguments& call,
                                               const Chunk<Element>& chunk, const Matrix& to,
                                               int column) {
    chunk.store_runs(element(to, column), call.columns - column);
  }

  static __device__ __forceinline__ float sum_of_block(float own, float* shared) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      own += __shfl_xor_sync(~0u, own, distance);
    }
    if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = own;
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += shared[warp];
    return sum;
  }
};

}  // namespace cutlass_rs
