// The quantizers. Each divides numbers by a scale that brings the largest of them to the type's
// largest value. An infinity or a NaN makes its scale NaN.
#pragma once

#include <algorithm>

#include "cutlass_rs/common/dependent_launch.h"
#include "cutlass_rs/common/global_memory.h"
#include "cutlass_rs/common/microscales.h"
#include "cutlass_rs/quantize/chunk.h"

namespace cutlass_rs {

// What shares a scale. `Largest` only measures, for the two that follow it.
enum class Pass { Largest, Tensor, Nvfp4, Mx, Groups, Blocks, Rows };

template <class Spec>
class Quantize {
  using Input = typename Spec::Input;
  using Value = typename Spec::Value;
  static constexpr Pass kPass = Spec::kPass;
  static constexpr float kLargestValue = Spec::kLargestValue, kLargestE4m3 = 448;

  // Lanes whose chunks share a scale.
  static constexpr int kLanes = kPass == Pass::Groups ? 8 : (kPass == Pass::Mx ? 2 : 1);
  // Chunks that a thread has in flight.
  static constexpr int kHeld = kPass <= Pass::Groups && kPass != Pass::Largest ? 2 : 4;
  static constexpr int kMaxima = int(Constant::Maxima);
  static_assert(int(Constant::ScaleRows) == 128, "the blocks below are 128 rows");

 public:
  static constexpr int kThreads = kPass == Pass::Rows ? 128 : 256;
  // Rounding to FP4 takes long enough that other warps have to keep memory busy meanwhile.
  static constexpr int kMinBlocks = kLargestValue == 6 && kHeld == 2 && sizeof(Input) == 2 ? 5 : 1;
  static constexpr int kSharedBytes = kThreads / 32 * sizeof(float);
  static constexpr int kStages = 1;

  struct Params {
    Matrix input, values;
    Blocks blocks;
    uint64_t scales, maxima;
    int rows, columns;
    uint32_t row_chunks, maxima_count;
    float fixed_scale;
    bool is_aligned;
  };

  static size_t workspace_bytes(const QuantizerArguments&) { return 0; }

  static Params params(const QuantizerArguments& from) {
    const int64_t chunks = int64_t{from.rows} * divide_up(from.columns, kChunk);
    return {from.input,
            from.values,
            from.blocks,
            from.scales,
            from.maxima,
            from.rows,
            from.columns,
            divide_up(from.columns, kChunk * kLanes) * kLanes,
            std::min<uint32_t>(divide_up(chunks, 1024), kMaxima),
            from.fixed_scale,
            (from.input.address | from.input.ld * sizeof(Input)) % 16 == 0};
  }

  static dim3 grid(const Params& params) {
    switch (kPass) {
      case Pass::Largest:
        return params.maxima_count;
      case Pass::Rows:
        return params.rows;
      case Pass::Blocks:
        return divide_up(params.rows, 128) * divide_up(params.columns, 128);
      default:
        return divide_up(int64_t{params.rows} * params.row_chunks, kThreads * kHeld);
    }
  }

  static __device__ __forceinline__ void run(const Params& params, char* memory) {
    float* shared = reinterpret_cast<float*>(memory);
    wait_for_previous_kernel();
    start_next_kernel();
    if constexpr (kPass == Pass::Largest) {
      measure(params, shared);
    } else if constexpr (kPass == Pass::Rows) {
      quantize_row(params, shared);
    } else if constexpr (kPass == Pass::Blocks) {
      quantize_block(params, shared);
    } else {
      quantize_in_order(params, shared);
    }
  }

  // For another kernel, each of whose blocks has one row in registers. The chunks go to its
  // threads in turn, and are zeros past the row's end. A tensor's scale must be fixed.
  template <int Threads, int Held>
  static __device__ __forceinline__ void quantize_held(const Params& params,
                                                       const Chunk<Input> (&row)[Held],
                                                       float* shared) {
    float factor = 1;
    if constexpr (kPass == Pass::Rows) {
      const float scale = scale_for(largest_of_block<Threads>(largest_of(row, 0), shared));
      if (threadIdx.x == 0) global<float>(params.scales)[blockIdx.x] = scale;
      factor = 1 / scale;
    } else if constexpr (kPass == Pass::Nvfp4) {
      factor = 1 / tensor_scale(params, shared);
    }
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Held; ++i) {
      const Placed chunk{row[i], int(blockIdx.x), int(i * Threads + threadIdx.x) * kChunk};
      chunk.store(params, kPass == Pass::Rows ? factor : scale_group(params, chunk, factor));
    }
  }

 private:
  static __host__ __device__ uint32_t divide_up(int64_t count, int each) {
    return (count + each - 1) / each;
  }

  // A chunk and its place. One that lies outside the matrix is zeros, and is not stored.
  struct Placed : Chunk<Input> {
    int row, column;

    __device__ __forceinline__ void load(const Params& params, int at_row, int at_column) {
      row = at_row, column = at_column;
      const Input* from =
          global<const Input>(params.input.address) + row * params.input.ld + column;
      Chunk<Input>::load(from, row < params.rows ? params.columns - column : 0, params.is_aligned);
    }

    __device__ __forceinline__ void load(const Params& params, uint32_t index) {
      load(params, index / params.row_chunks, index % params.row_chunks * kChunk);
    }

    __device__ bool is_inside(const Params& params) const {
      return row < params.rows && column < params.columns;
    }

    // Rows of values are padded to whole chunks.
    __device__ __forceinline__ void store(const Params& params, float factor) const {
      const int64_t bits = (row * params.values.ld + column) * cutlass::sizeof_bits<Value>::value;
      if (is_inside(params)) {
        this->template encode<Value>(factor, global<char>(params.values.address + (bits >> 3)));
      }
    }
  };

  template <int Lanes>
  static __device__ __forceinline__ float largest_of_lanes(float most) {
    CUTLASS_PRAGMA_UNROLL
    for (int distance = 1; distance < Lanes; distance *= 2) {
      most = larger(most, __shfl_xor_sync(~0u, most, distance));
    }
    return most;
  }

  template <int Threads = kThreads>
  static __device__ __forceinline__ float largest_of_block(float most, float* shared) {
    most = largest_of_lanes<32>(most);
    if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = most;
    __syncthreads();
    CUTLASS_PRAGMA_UNROLL
    for (int warp = 0; warp < Threads / 32; ++warp) most = larger(most, shared[warp]);
    return most;
  }

  template <class Chunks, int Held>
  static __device__ __forceinline__ float largest_of(const Chunks (&chunks)[Held], float most) {
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Held; ++i) most = larger(most, chunks[i].largest());
    return most;
  }

  // The floor keeps the reciprocal finite, for zeros too.
  static __device__ float scale_for(float most, float largest = kLargestValue,
                                    float floor = 0x1p-126f) {
    return isfinite(most) ? fmaxf(most / largest, floor) : nanf("");
  }

  static __device__ __forceinline__ void measure(const Params& params, float* shared) {
    float most = 0;
    for (uint32_t first = blockIdx.x * kThreads * kHeld; first < params.rows * params.row_chunks;
         first += gridDim.x * kThreads * kHeld) {
      Placed chunks[kHeld];
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kHeld; ++i) chunks[i].load(params, first + i * kThreads + threadIdx.x);
      most = largest_of(chunks, most);
    }
    most = largest_of_block(most, shared);
    if (threadIdx.x == 0) global<float>(params.maxima)[blockIdx.x] = most;
  }

  // A row's first chunks stay in registers. The rest are read again, from the cache.
  static __device__ __forceinline__ void quantize_row(const Params& params, float* shared) {
    constexpr int kStep = kThreads * kChunk;
    const int first = threadIdx.x * kChunk;
    const auto for_each_further = [&](auto visit) {
#pragma unroll 2
      for (int column = first + kHeld * kStep; column < params.columns; column += kStep) {
        Placed chunk;
        chunk.load(params, blockIdx.x, column);
        visit(chunk);
      }
    };
    Placed chunks[kHeld];
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kHeld; ++i) chunks[i].load(params, blockIdx.x, first + i * kStep);
    float most = 0;
    for_each_further([&](const Placed& chunk) { most = larger(most, chunk.largest()); });

    const float scale = scale_for(largest_of_block(largest_of(chunks, most), shared));
    if (threadIdx.x == 0) global<float>(params.scales)[blockIdx.x] = scale;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kHeld; ++i) chunks[i].store(params, 1 / scale);
    for_each_further([&](const Placed& chunk) { chunk.store(params, 1 / scale); });
  }

  // A block's scale is stored once for each gate run of its rows.
  static __device__ __forceinline__ void quantize_block(const Params& params, float* shared) {
    const int groups = divide_up(params.columns, 128);
    const int first_row = blockIdx.x / groups * 128, group = blockIdx.x % groups;
    Placed chunks[kHeld];
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      chunks[i].load(params, first_row + i * 32 + threadIdx.x / 8,
                     group * 128 + threadIdx.x % 8 * kChunk);
    }
    const float scale = scale_for(largest_of_block(largest_of(chunks, 0), shared));
    if (threadIdx.x < 128 / kGateRun) {
      const int index = group * params.blocks.group_stride + first_row / kGateRun + threadIdx.x;
      global<float>(params.blocks.address)[index] = scale;
    }
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kHeld; ++i) chunks[i].store(params, 1 / scale);
  }

  // For scales that a few lanes share, or the whole tensor.
  static __device__ __forceinline__ void quantize_in_order(const Params& params, float* shared) {
    // From the end, which is what the previous kernel left in L2.
    const uint32_t first = (gridDim.x - 1 - blockIdx.x) * kThreads * kHeld + threadIdx.x;
    Placed chunks[kHeld];
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kHeld; ++i) chunks[i].load(params, first + i * kThreads);

    float factor = 1;
    if constexpr (kPass <= Pass::Nvfp4) factor = 1 / tensor_scale(params, shared);
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      const Placed& chunk = chunks[i];
      chunk.store(params, kPass == Pass::Tensor ? factor : scale_group(params, chunk, factor));
    }
  }

  static __device__ __forceinline__ float tensor_scale(const Params& params, float* shared) {
    float scale = params.fixed_scale;
    if (scale == 0) {
      float most = 0;
      CUTLASS_PRAGMA_UNROLL
      for (uint32_t first = 0; first < kMaxima; first += kThreads) {
        const uint32_t index = min(first + threadIdx.x, params.maxima_count - 1);
        most = larger(most, global<const float>(params.maxima)[index]);
      }
      most = largest_of_block(most, shared);
      // NVFP4's scale is multiplied by an E4M3 one, which can be as small as 2⁻⁹.
      scale = kPass == Pass::Nvfp4 ? scale_for(most, kLargestValue * kLargestE4m3, 0x1p-117f)
                                   : scale_for(most);
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) *global<float>(params.scales) = scale;
    return scale;
  }

  // Stores the scale of the chunk's group, and returns what its numbers are multiplied by.
  static __device__ __forceinline__ float scale_group(const Params& params, const Placed& chunk,
                                                      float tensor_factor) {
    const float most = largest_of_lanes<kLanes>(chunk.largest());
    const bool stores = threadIdx.x % kLanes == 0 && chunk.is_inside(params);
    const uint32_t row = chunk.row, group = uint32_t(chunk.column) / (kLanes * kChunk);
    if constexpr (kPass == Pass::Groups) {
      const float scale = scale_for(most);
      if (stores)
        global<float>(params.blocks.address)[group * params.blocks.group_stride + row] = scale;
      return 1 / scale;
    } else {
      uint8_t& byte = *global<uint8_t>(microscale_address(params.blocks, row, group));
      if constexpr (kPass == Pass::Nvfp4) {
        const Nvfp4Scale scale(most, tensor_factor);
        if (stores) byte = scale.stored;
        return scale.factor;
      } else {
        // Rounding the power of two up means that nothing saturates.
        const uint32_t exponent = (__float_as_uint(most / kLargestValue) + 0x7fffff) >> 23;
        if (stores) byte = isfinite(most) ? exponent : 0xff;
        return __uint_as_float((254 - exponent) << 23);
      }
    }
  }
};

}  // namespace cutlass_rs
