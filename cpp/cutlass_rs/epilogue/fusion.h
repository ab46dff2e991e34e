// What happens to a sum before it is stored: scales, bias, activation, gating and the output's
// scale. Every kernel does it with this class, so that they all round alike.
//
// Rows and columns are the template's own, which swapping exchanges. Tokens are the caller's M, and
// channels the caller's N.
#pragma once

#include <cutlass/array.h>
#include <cutlass/numeric_types.h>

#include <type_traits>

#include "cutlass_rs/common/dependent_launch.h"
#include "cutlass_rs/common/global_memory.h"
#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/epilogue/activation.h"
#include "cutlass_rs/epilogue/gate_source.h"

namespace cutlass_rs {

struct Position {
  int row, column;
};

// The `Elementwise` of a kernel that has no function of a user's.
struct NoElementwise {
  NoElementwise() = default;
  __host__ __device__ explicit NoElementwise(const Problem&) {}
};

template <class Spec>
class Fusion {
  using ElementD = typename Spec::ElementD;
  static constexpr bool kIsCustom = !std::is_same_v<typename Spec::Elementwise, NoElementwise>;
  static constexpr bool kIsInteger = std::is_same_v<ElementD, int32_t>;
  static constexpr bool kScalesOutput = sizeof(ElementD) == 1;

 public:
  using Number = std::conditional_t<kIsInteger || sizeof(ElementD) == 8, ElementD, float>;
  // How many sums make one element of D.
  static constexpr int kParts = Spec::kGated ? 2 : 1;
  static constexpr bool kIsAlwaysNeeded =
      Spec::kScaled || Spec::kGated || kScalesOutput || kIsCustom;

  static constexpr bool kCanBeAffine = !Spec::kGated && !kIsCustom;

  // A tile's part of each vector, in shared memory.
  template <int Rows, int Columns>
  struct alignas(16) Staged {
    static constexpr int kTokens = Spec::kSwapped ? Columns : Rows;
    static constexpr int kChannels = Spec::kSwapped ? Rows : Columns;

    Number bias[kChannels];
    // With scales, each channel's and then each token's times alpha. Otherwise only alpha.
    Number factors[Spec::kScaled ? kChannels + kTokens : 1];
    Number output_factor;
  };

  Fusion() = default;

  __host__ __device__ explicit Fusion(const Problem& from)
      : vectors_(from.vectors),
        activator_(from.activation),
        alpha_(from.alpha),
        swiglu_limit_(from.swiglu_limit),
        tokens_(Spec::kSwapped ? from.n : from.m),
        channels_(Spec::kSwapped ? from.m : from.n),
        is_needed_(from.vectors.bias.address || from.vectors.alpha.address ||
                   from.activation != Activation::Identity),
        padded_outputs_(from.padded_outputs),
        gate_source_(from),
        elementwise_(from) {}

  // If not, a kernel may just multiply by alpha().
  __host__ __device__ bool is_needed() const {
    return kIsAlwaysNeeded || (!kIsInteger && is_needed_);
  }

  // Whether `apply` may leave out the activation, which is most of its code.
  __device__ bool is_affine() const { return activator_.is_identity(); }

  __host__ __device__ Number alpha() const { return alpha_; }

  // How many channels D has.
  __host__ __device__ int outputs() const {
    return Spec::kGated ? channels_ / kParts - padded_outputs_ : channels_;
  }

  // Pulls the channels' vectors into L2. A grid's threads each call it with their own `index`.
  __device__ void prefetch(int64_t index) const {
    constexpr int kChannelsPerLine = 128 / sizeof(float);
    const int64_t channel = index * kChannelsPerLine;
    for (const Vector& vector : {vectors_.bias, vectors_.channel_scales}) {
      if (vector.address && channel < channels_) {
        prefetch_into_l2(vector.address + channel * vector.stride_bytes);
      }
    }
  }

  // Threads 0 to Threads - 1 call this together, and synchronize before they `apply`.
  template <int Threads, class Tile>
  __device__ __forceinline__ void stage(Tile& staged, int thread, Position corner) const {
    if constexpr (!kIsInteger) {
      constexpr int kScaledChannels = Spec::kScaled ? Tile::kChannels : 0;
      constexpr int kScaledTokens = Spec::kScaled ? Tile::kTokens : 0;
      const int first_token = token(corner), first_channel = channel(corner);
      wait_for_previous_kernel();
      if constexpr (Spec::kHasGateSource) {
        const int tokens = gate_source_.is_read() ? min(Tile::kTokens, tokens_ - first_token) : 0;
        gate_source_.template prefetch<Threads>(thread, first_token, tokens, first_channel,
                                                min(Tile::kChannels, channels_ - first_channel));
      }

      // Every load is issued before any is used, so that they share one trip to memory.
      Slice<kScaledChannels, Threads> channel_scales(thread, first_channel, channels_);
      Slice<kScaledTokens, Threads> token_scales(thread, first_token, tokens_);
      Slice<Tile::kChannels, Threads> bias(thread, first_channel, channels_);
      channel_scales.template load<float>(vectors_.channel_scales);
      token_scales.template load<float>(vectors_.token_scales);
      const float device_alpha = scalar(vectors_.alpha);
      const float output_scale = kScalesOutput ? scalar(vectors_.output_scale) : 1;
      bias.load_any(vectors_.bias, /*absent=*/-0.0f);

      const Number alpha = alpha_ * device_alpha;
      bias.store(staged.bias, 1);
      channel_scales.store(staged.factors, 1);
      token_scales.store(staged.factors + kScaledChannels, alpha);
      if (thread == 0) {
        if constexpr (!Spec::kScaled) staged.factors[0] = alpha;
        if constexpr (kScalesOutput) staged.output_factor = 1 / output_scale;
      }
    }
  }

  // Finishes a thread's sums, of which number `i` lies at `position(i)` in the tile at `corner`.
  // If the kernel is gated, they alternate between `Run` gates and their `Run` ups.
  template <int Size, int Run, bool IsAffine = false, class Tile, class Sums, class Locate>
  __device__ __forceinline__ auto apply(const Tile& staged, const Sums& sums, Position corner,
                                        Locate position) const {
    cutlass::Array<Number, Size / kParts> results;
    Number values[Size];
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Size; ++i) values[i] = affine(staged, Number(sums[i]), position(i));
    if constexpr (Spec::kHasGateSource) {
      if (gate_source_.is_read()) {
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < Size; ++i) {
          // A sum that overhangs C is never stored.
          const Position at{corner.row + position(i).row, corner.column + position(i).column};
          values[i] = gate_source_.add_to(values[i], min(token(at), tokens_ - 1),
                                          min(channel(at), channels_ - 1));
        }
      }
    }
    if constexpr (Spec::kGated) {
      if (activator_.is_clamped()) {
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < Size / kParts; ++i)
          clamp(values[gate_of<Run>(i)], values[gate_of<Run>(i) + Run]);
      }
    }

    const auto activate_with = [&](auto activate) {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < Size / kParts; ++i) {
        results[i] = activate(values[gate_of<Run>(i)]);
        if constexpr (Spec::kGated) results[i] *= values[gate_of<Run>(i) + Run];
      }
    };
    if constexpr (kIsInteger || IsAffine) {
      activate_with([](Number x) { return x; });
    } else {
      activator_.select(activate_with);
    }
    // Outside the choice of activation, so that a user's function is not compiled once for each.
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Size / kParts; ++i) {
      if constexpr (kIsCustom) results[i] = custom(results[i], corner, position(gate_of<Run>(i)));
      if constexpr (kScalesOutput) results[i] *= staged.output_factor;
    }
    return results;
  }

  // The index of the first sum that goes into result `i`, where gates and ups alternate in runs.
  template <int Run>
  static __device__ constexpr int gate_of(int i) {
    return i / Run * Run * kParts + i % Run;
  }

  // Where in D the sum at `at` ends up.
  static __device__ Position destination(Position at) {
    if constexpr (Spec::kGated) {
      int& index = Spec::kSwapped ? at.row : at.column;
      index = index / (2 * kGateRun) * kGateRun + index % kGateRun;
    }
    return at;
  }

 private:
  // A thread's share of `Length` consecutive elements of a vector.
  template <int Length, int Threads>
  class Slice {
   public:
    __device__ Slice(int thread, int first, int extent)
        : thread_(thread), first_(first), last_(extent - 1) {}

    template <class Element>
    __device__ __forceinline__ void load(const Vector& vector) {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kCount; ++i) {
        // Past its end a vector repeats its last element, for sums that are never stored.
        const int64_t index = min(first_ + thread_ + i * Threads, last_);
        const auto* element = global<const Element>(vector.address + index * vector.stride_bytes);
        values_[i] = Number(*element);
      }
    }

    __device__ __forceinline__ void load_any(const Vector& vector, Number absent) {
      if (!vector.address) {
        CUTLASS_PRAGMA_UNROLL
        for (int i = 0; i < kCount; ++i) values_[i] = absent;
      } else if (vector.element == VectorElement::Bf16) {
        load<cutlass::bfloat16_t>(vector);
      } else if (vector.element == VectorElement::F16) {
        load<cutlass::half_t>(vector);
      } else if (vector.element == VectorElement::F32) {
        load<float>(vector);
      } else {
        load<double>(vector);
      }
    }

    __device__ __forceinline__ void store(Number* to, Number factor) const {
      CUTLASS_PRAGMA_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (thread_ + i * Threads < Length) to[thread_ + i * Threads] = values_[i] * factor;
      }
    }

   private:
    static constexpr int kCount = (Length + Threads - 1) / Threads;
    int thread_, first_, last_;
    Number values_[kCount > 0 ? kCount : 1];
  };

  static __device__ int token(Position at) { return Spec::kSwapped ? at.column : at.row; }
  static __device__ int channel(Position at) { return Spec::kSwapped ? at.row : at.column; }

  static __device__ float scalar(const Vector& vector) {
    return vector.address ? *global<const float>(vector.address) : 1;
  }

  template <class Tile>
  static __device__ Number affine(const Tile& staged, Number sum, Position at) {
    if constexpr (kIsInteger) {
      return sum;
    } else if constexpr (Spec::kScaled) {
      const Number scale =
          staged.factors[channel(at)] * staged.factors[Tile::kChannels + token(at)];
      return fma(sum, scale, staged.bias[channel(at)]);
    } else {
      return fma(sum, staged.factors[0], staged.bias[channel(at)]);
    }
  }

  // As gpt-oss does it. Unlike fmin and fmax, this keeps a NaN.
  __device__ void clamp(Number& gate, Number& up) const {
    const Number limit = swiglu_limit_;
    gate = gate > limit ? limit : gate;
    up = (up > limit ? limit : (up < -limit ? -limit : up)) + 1;
  }

  // A sum that overhangs D is never stored. It gets the nearest place in D, so that the user's
  // function can index by what it is given.
  __device__ __forceinline__ Number custom(Number result, Position corner, Position within) const {
    const Position at = destination({corner.row + within.row, corner.column + within.column});
    return elementwise_(result, min(token(at), tokens_ - 1), min(channel(at), outputs() - 1));
  }

  Vectors vectors_;
  Activator<Spec::kPreciseActivation> activator_;
  Number alpha_;
  float swiglu_limit_;
  int tokens_, channels_;
  bool is_needed_;
  uint8_t padded_outputs_;
  GateSource<Spec> gate_source_;
  typename Spec::Elementwise elementwise_;
};

}  // namespace cutlass_rs
