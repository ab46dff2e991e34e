// The baseline's activation. It includes no header, so that NVRTC alone compiles it.

__device__ float silu(float x) { return __fdividef(x, 1.0f + __expf(-x)); }

// Each word holds two bf16s.
__device__ unsigned gate_pair(unsigned gates, unsigned ups) {
  float low = silu(__uint_as_float(gates << 16)) * __uint_as_float(ups << 16);
  float high = silu(__uint_as_float(gates & 0xffff0000u)) * __uint_as_float(ups & 0xffff0000u);
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// A row of `wide` is `row_chunks` chunks of gates, then as many of ups. A thread takes one of each.
extern "C" __global__ void swiglu(const uint4* __restrict__ wide, uint4* __restrict__ hidden,
                                  unsigned chunks, unsigned row_chunks) {
  unsigned chunk = blockIdx.x * blockDim.x + threadIdx.x;
  if (chunk >= chunks) return;
  const uint4* from = wide + chunk + chunk / row_chunks * row_chunks;
  uint4 gates = from[0], ups = from[row_chunks], result;
  result.x = gate_pair(gates.x, ups.x);
  result.y = gate_pair(gates.y, ups.y);
  result.z = gate_pair(gates.z, ups.z);
  result.w = gate_pair(gates.w, ups.w);
  hidden[chunk] = result;
}
