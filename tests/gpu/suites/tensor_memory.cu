// Each block multiplies its own 128×16 A, which it stores in tensor memory, by one 16×16 B.

#include <cstdint>

namespace {

constexpr uint32_t kRows = 128, kSide = 16, kWords = kSide / 2;
// D's columns come first.
constexpr uint32_t kFirstOfA = kSide;
// f32 sums of bf16 inputs, then N and M.
constexpr uint32_t kInstruction = 1 << 4 | 1 << 7 | 1 << 10 | kSide / 8 << 17 | kRows / 16 << 24;

__device__ uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// K-major with no swizzle: 8 lines of 16 bytes are adjacent, then come the two halves of K.
__device__ uint64_t descriptor(const void* b) {
  return shared_address(b) / 16 | 128 / 16 << 16 | uint64_t{256 / 16} << 32 | uint64_t{1} << 46;
}

__device__ void synchronize() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kRows)
    multiply(const uint32_t* a, const uint32_t* b, float* d) {
  __shared__ alignas(128) uint32_t staged[kSide * kWords];
  __shared__ uint64_t finished;
  __shared__ uint32_t memory;
  const uint32_t thread = threadIdx.x, row = blockIdx.x * kRows + thread;
  const uint32_t barrier = shared_address(&finished), line = thread / kWords,
                 word = thread % kWords;

  if (thread < 32) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 512;" ::"r"(
                     shared_address(&memory))
                 : "memory");
  }
  if (thread == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  staged[line / 8 * 64 + word / 4 * 32 + line % 8 * 4 + word % 4] = b[thread];
  asm volatile("fence.proxy.async;" ::: "memory");
  synchronize();

  const uint32_t own_lanes = memory + (thread / 32 * 32 << 16);
  for (uint32_t i = 0; i < kWords; ++i) {
    asm volatile(
        "tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1};" ::"r"(own_lanes + kFirstOfA + i),
        "r"(a[row * kWords + i])
        : "memory");
  }
  asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory");
  synchronize();

  if (thread == 0) {
    asm volatile(
        "{ .reg .pred adds_to_d; setp.ne.b32 adds_to_d, %4, 0;\n"
        "tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, {%4, %4, %4, %4}, adds_to_d; }\n"
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%5];" ::"r"(memory),
        "r"(memory + kFirstOfA), "l"(descriptor(staged)), "r"(kInstruction), "r"(0), "r"(barrier)
        : "memory");
  }
  for (uint32_t is_done = 0; !is_done;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(is_done)
        : "r"(barrier)
        : "memory");
  }
  synchronize();

  for (uint32_t i = 0; i < kSide; ++i) {
    uint32_t sum;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];"
                 : "=r"(sum)
                 : "r"(own_lanes + i)
                 : "memory");
    asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
    d[row * kSide + i] = __uint_as_float(sum);
  }
  synchronize();
  if (thread < 32) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 512;" ::"r"(memory) : "memory");
  }
}
