// What surrounds the products in a layer of experts. A choice is one of a token's kTop experts.
// It includes no header, so that NVRTC alone compiles it.

using Bf16 = unsigned short;
constexpr int kExperts = EXPERTS, kTop = TOP, kHidden = HIDDEN;

__device__ float widen(Bf16 x) { return __uint_as_float(unsigned{x} << 16); }

__device__ Bf16 narrow(float x) {
  Bf16 rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
  return rounded;
}

struct Choice {
  int expert;
  // How many choices of this expert came before.
  int turn;
  float weight;
};

// A thread takes a token's largest logits, and their softmax. `counts` starts as zeros.
extern "C" __global__ void route(const Bf16* logits, int tokens, Choice* choices, int* counts) {
  const int token = blockIdx.x * blockDim.x + threadIdx.x;
  if (token >= tokens) return;
  const auto logit = [&](int expert) { return widen(logits[token * kExperts + expert]); };
  Choice* chosen = choices + token * kTop;
  bool is_taken[kExperts] = {};
  float total = 0;
  for (int rank = 0; rank < kTop; ++rank) {
    int best = -1;
    for (int expert = 0; expert < kExperts; ++expert) {
      if (!is_taken[expert] && (best < 0 || logit(expert) > logit(best))) best = expert;
    }
    is_taken[best] = true;
    const float weight = rank == 0 ? 1 : expf(logit(best) - logit(chosen[0].expert));
    chosen[rank] = {best, atomicAdd(&counts[best], 1), weight};
    total += weight;
  }
  for (int rank = 0; rank < kTop; ++rank) chosen[rank].weight /= total;
}

// Thread e, of kExperts + 1, finds where expert e's rows begin.
extern "C" __global__ void accumulate(const int* counts, int* offsets) {
  int offset = 0;
  for (int expert = 0; expert < threadIdx.x; ++expert) offset += counts[expert];
  offsets[threadIdx.x] = offset;
}

__device__ long long row_of(const Choice& choice, const int* offsets) {
  return offsets[choice.expert] + choice.turn;
}

// A block copies a token to one of its experts' rows.
extern "C" __global__ void permute(const Bf16* x, const Choice* choices, const int* offsets,
                                   Bf16* rows) {
  const auto* from = reinterpret_cast<const uint4*>(x + blockIdx.x / kTop * kHidden);
  auto* to = reinterpret_cast<uint4*>(rows + row_of(choices[blockIdx.x], offsets) * kHidden);
  for (int chunk = threadIdx.x; chunk < kHidden / 8; chunk += blockDim.x) to[chunk] = from[chunk];
}

// A block adds up a token's rows, by their weights.
extern "C" __global__ void combine(const Bf16* rows, const Choice* choices, const int* offsets,
                                   Bf16* y) {
  for (int column = threadIdx.x; column < kHidden; column += blockDim.x) {
    float sum = 0;
    for (int rank = 0; rank < kTop; ++rank) {
      const Choice choice = choices[blockIdx.x * kTop + rank];
      sum += choice.weight * widen(rows[row_of(choice, offsets) * kHidden + column]);
    }
    y[blockIdx.x * kHidden + column] = narrow(sum);
  }
}
