// The activations. Which one applies is a run-time choice.
#pragma once

#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

// SiLU and both GELUs are x·sigmoid(x·p(x²)) for some polynomial p, so one piece of code serves all
// three. The result is within 3e-6·|x|. With `Precise`, the maths library is used instead.
template <bool Precise>
class Activator {
 public:
  Activator() = default;

  __host__ __device__ explicit Activator(Activation kind) : kind_(kind) {
    // A minimax fit of the normal distribution function.
    constexpr double kGelu[kTerms] = {1.595731119, 7.281206858e-2, -1.959704072e-4, -6.865228465e-5,
                                      2.529853181e-6};
    constexpr double kGeluTanh[kTerms] = {kTanhFactor, kTanhFactor * kTanhCubic};
    const double swish[kTerms] = {swish_slope()};
    const double* terms =
        kind == Activation::Gelu ? kGelu : (kind == Activation::GeluTanh ? kGeluTanh : swish);
    for (int i = 0; i < kTerms; ++i) terms_[i] = -M_LOG2E * terms[i];
  }

  __device__ bool is_identity() const { return kind_ == Activation::Identity; }
  __host__ __device__ bool is_clamped() const { return kind_ == Activation::ClampedSwiglu; }

  // Calls `use` with the function, so that a whole fragment takes one branch.
  template <class Use>
  __device__ __forceinline__ void select(Use use) const {
    if (kind_ == Activation::Identity) {
      use([](auto x) { return x; });
    } else if (kind_ == Activation::Relu) {
      // Unlike fmax, this keeps a NaN.
      use([](auto x) { return x < 0 ? 0 : x; });
    } else if constexpr (Precise) {
      use([&](auto x) { return precise(x); });
    } else {
      use([&](float x) { return fast(x); });
    }
  }

 private:
  static constexpr int kTerms = 5;
  // The fit ends at |x| = 6, where both GELUs' sigmoids have reached 0 and 1.
  static constexpr float kLargestSquare = 36;
  // 2·√(2/π), and the tanh form's own constant.
  static constexpr double kTanhFactor = 1.5957691216057308, kTanhCubic = 0.044715;

  // gpt-oss's brings x·sigmoid(slope·x) close to GELU.
  __host__ __device__ double swish_slope() const { return is_clamped() ? 1.702 : 1; }

  __device__ float fast(float x) const {
    const float square = fminf(__fmul_rn(x, x), kLargestSquare);
    float p = terms_[kTerms - 1];
#pragma unroll
    for (int i = kTerms - 2; i >= 0; --i) p = __fmaf_rn(p, square, terms_[i]);
    float power, sigmoid;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(__fmul_rn(x, p)));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
    return __fmul_rn(x, sigmoid);
  }

  template <class T>
  __device__ T precise(T x) const {
    if (kind_ == Activation::Gelu) return x * normcdf(x);
    const T logit = kind_ == Activation::GeluTanh ? T(kTanhFactor) * (x + T(kTanhCubic) * x * x * x)
                                                  : T(swish_slope()) * x;
    return x / (1 + exp(-logit));
  }

  Activation kind_;
  float terms_[kTerms];
};

}  // namespace cutlass_rs
