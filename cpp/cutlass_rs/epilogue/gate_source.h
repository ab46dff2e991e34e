// The C of a gated product. It has a column for each of B's, and is added before the activation.
#pragma once

#include <type_traits>

#include "cutlass_rs/common/global_memory.h"
#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

template <class Spec, bool IsPresent = Spec::kHasGateSource>
class GateSource {
 public:
  GateSource() = default;
  __host__ __device__ explicit GateSource(const Problem&) {}
};

template <class Spec>
class GateSource<Spec, true> {
  using Element = typename Spec::ElementD;
  using Number = std::conditional_t<sizeof(Element) == 8, double, float>;

 public:
  GateSource() = default;

  __host__ __device__ explicit GateSource(const Problem& from)
      : address_(from.c.address), ld_(from.c.ld), beta_(from.beta), lead_(from.lead) {}

  __device__ bool is_read() const { return beta_ != 0; }

  __device__ Number add_to(Number value, int token, int channel) const {
    return fma(beta_, Number(*global<const Element>(address(token, channel))), value);
  }

  // Pulls a tile into L2, so that its loads wait less. Each of the threads calls it.
  template <int Threads>
  __device__ void prefetch(int thread, int first_token, int tokens, int first_channel,
                           int channels) const {
    constexpr int kLine = 128 / sizeof(Element);
#pragma unroll 1
    for (int token = thread; token < tokens; token += Threads) {
#pragma unroll 1
      for (int channel = 0; channel < channels; channel += kLine) {
        prefetch_into_l2(address(first_token + token, first_channel + channel));
      }
    }
  }

 private:
  // The channels before `lead_` are the previous expert's, and are never stored.
  __device__ uint64_t address(int token, int channel) const {
    return address_ + (token * ld_ + max(channel - lead_, 0)) * sizeof(Element);
  }

  uint64_t address_;
  int64_t ld_;
  Number beta_;
  int lead_;
};

}  // namespace cutlass_rs
