// Writes a step's new keys and values into the cache, and can normalize, rotate and quantize them
// on the way. A block has some heads of one token, and a thread 8 columns of one head.
#pragma once

#include <cutlass/numeric_conversion.h>

#include "cutlass_rs/attention/family.h"

namespace cutlass_rs::attention {

template <class Spec>
class Append : public Family<Spec> {
  using Element = typename Spec::Element;
  static constexpr int kRun = 8;
  using Run = cutlass::Array<float, kRun>;

  static constexpr int kAcross = Spec::kHeadSize / kRun, kDown = Family<Spec>::kThreads / kAcross;

 public:
  // The queries' heads come first, then the keys', then the values'.
  static dim3 grid(const Call& call) {
    return dim3(call.schedule.blocks, divide_up(query_heads(call) + 2 * call.key_heads, kDown));
  }

  static __device__ __forceinline__ void run(const Call& call, char*) {
    start_next_kernel();
    wait_for_previous_kernel();
    const Sequences& all = call.sequences;
    const auto [sequence, query] =
        Cursor().seek(all, blockIdx.x, [](const Sequence& one) { return one.queries; });
    const int position = sequence.position(query);
    // A sequence that only pads a batch has no keys.
    if (sequence.queries == 0 || position < 0) return;
    const int page = all.page_table ? sequence.page(all, position / call.sequences.page_size)
                                    : sequence.key_batch(all);
    const int token = sequence.token(all, position);

    const int line = blockIdx.y * kDown + threadIdx.x / kAcross;
    const int column = threadIdx.x % kAcross * kRun, heads = query_heads(call);
    const bool is_query = line < heads, is_value = line >= heads + call.key_heads;
    const bool is_inside = line < heads + 2 * call.key_heads && column < call.head_size;
    const Row row{int(query), is_query ? line : line - heads - is_value * call.key_heads};
    const Heads& source = is_query ? call.queries : is_value ? call.new_values : call.new_keys;
    Head head{address_of(source, all, sequence, row)};
    Run run = is_inside ? load(head.address, column) : Run{};
    if (call.norms.keys) {
      const float factor = rms_factor(run, call.head_size, call.norms.epsilon);
      if (!is_value) head = {head.address, is_query ? call.norms.queries : call.norms.keys, factor};
    }
    if (!is_inside) return;
    run = head.normalized(run, column);
    if (!is_value && column < call.rotation.size)
      rotate(call.rotation, run, head, column, position);
    if (is_query) {
      store<Element>(address_of(call.output, all, sequence, row), column, run);
    } else if (is_page(all, page)) {
      if constexpr (sizeof(typename Spec::Cache) == 1) {
#pragma unroll
        for (float& number : run) number /= is_value ? call.value_scale : call.key_scale;
      }
      const Heads& cache = is_value ? call.values : call.keys;
      store<typename Spec::Cache>(address_of(cache, page, token, row.head), column, run);
    }
  }

 private:
  // A head of the input, and its norm if it has one.
  struct Head {
    uint64_t address, weights = 0;
    float factor = 1;

    __device__ Run normalized(Run run, int column) const {
      if (!weights) return run;
      const Run own = load(weights, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] *= factor * own[i];
      return run;
    }
  };

  // The whole warp calls this.
  static __device__ float rms_factor(const Run& run, int size, float epsilon) {
    float squares = 0;
#pragma unroll
    for (float number : run) squares += number * number;
#pragma unroll
    for (int distance = 1; distance < kAcross; distance *= 2) {
      squares += __shfl_xor_sync(kWholeWarp, squares, distance);
    }
    return rsqrtf(squares / size + epsilon);
  }

  static __device__ Run load(uint64_t head, int column) {
    return cutlass::NumericArrayConverter<float, Element, kRun>{}(
        global<cutlass::AlignedArray<Element, kRun>>(head)[column / kRun]);
  }

  template <class To>
  static __device__ void store(uint64_t head, int column, const Run& run) {
    using Word = std::conditional_t<sizeof(To) == 1, uint2, uint4>;
    alignas(Word) const auto converted = cutlass::NumericArrayConverter<To, float, kRun>{}(run);
    global<Word>(head)[column / kRun] = reinterpret_cast<const Word&>(converted);
  }

  static __device__ __forceinline__ void rotate(const Rotation& rotation, Run& run, Head head,
                                                int column, int position) {
    const int half = rotation.size / 2;
    const bool is_second_half = column >= half;
    const int other = is_second_half ? column - half : column + half;
    const Run own = run;
    const Run across =
        rotation.is_interleaved ? own : head.normalized(load(head.address, other), other);
    const float* cosines = global<float>(rotation.cosines) + position * rotation.cosine_stride;
    const float* sines = global<float>(rotation.sines) + position * rotation.sine_stride;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int angle =
          rotation.is_interleaved ? (column + i) / 2 : column + i - (is_second_half ? half : 0);
      const float partner = rotation.is_interleaved ? own[i ^ 1] : across[i];
      const bool is_second = rotation.is_interleaved ? i % 2 : is_second_half;
      run[i] = own[i] * cosines[angle] + (is_second ? partner : -partner) * sines[angle];
    }
  }
};

}  // namespace cutlass_rs::attention
