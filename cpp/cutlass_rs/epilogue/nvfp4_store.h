// Rounds finished values to NVFP4 as a quantizer would, and writes them with their scales.
#pragma once

#include "cutlass_rs/epilogue/output_bounds.h"
#include "cutlass_rs/quantize/fp4.h"

namespace cutlass_rs {

// D's lines are whole groups.
template <class Spec>
class Nvfp4Store {
 public:
  static constexpr bool kIsRowMajor = OutputBounds<Spec>::kIsRowMajor;
  // The elements of a line that are stored together.
  static constexpr int kGroup = Nvfp4Scale::kGroup;

  Nvfp4Store() = default;

  __host__ __device__ explicit Nvfp4Store(const Problem& from)
      : d_(from.d),
        scales_(from.output_scales),
        bounds_(from),
        tensor_factor_(1 / from.output_scales.tensor_scale) {}

  // Stores `Run` consecutive elements of a line. Neighbouring lanes bring the rest of their group.
  template <int Run>
  __device__ __forceinline__ void store(const float* values, Position at, int /*matrix*/) const {
    static_assert(Run == 4 || Run == kGroup);
    const auto place = bounds_.place(at);
    if (!bounds_.meets(place, Run)) return;

    const Nvfp4Scale scale(largest_in_group<Run>(values), tensor_factor_);
    const uint64_t codes = d_.address + (place.line * d_.ld + place.along) / 2;
    if constexpr (Run == 4) {
      *global<uint16_t>(codes) = encode_e2m1<4>(values, scale.factor);
    } else {
      *global<uint2>(codes) = {encode_e2m1<8>(values, scale.factor),
                               encode_e2m1<8>(values + 8, scale.factor)};
    }
    if (place.along % kGroup != 0) return;
    const int row = scales_.first_row + place.line;
    *global<uint8_t>(microscale_address(scales_.blocks, row, place.along / kGroup)) = scale.stored;
    if (place.along == 0 && place.line == 0) *global<float>(scales_.tensor) = scales_.tensor_scale;
  }

 private:
  template <int Run>
  static __device__ __forceinline__ float largest_in_group(const float* values) {
    constexpr uint32_t kLanes = kGroup / Run;
    float most = 0;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Run; ++i) most = larger(most, fabsf(values[i]));
    const uint32_t lanes = ((1u << kLanes) - 1) << threadIdx.x % 32 / kLanes * kLanes;
    CUTLASS_PRAGMA_UNROLL
    for (int distance = 1; distance < kLanes; distance *= 2)
      most = larger(most, __shfl_xor_sync(lanes, most, distance));
    return most;
  }

  Matrix d_;
  OutputScales scales_;
  OutputBounds<Spec> bounds_;
  float tensor_factor_;
};

}  // namespace cutlass_rs
