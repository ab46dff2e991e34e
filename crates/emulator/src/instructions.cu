// Blackwell's instructions as Hopper device functions. lower.rs replaces each one with a call here.
// They follow the PTX ISA and the descriptors in CUTLASS's cute/arch/mma_sm100_desc.hpp. A field or
// value that is not implemented fails an assertion.

#include <cuda_fp16.h>

#include <cassert>
#include <cstdint>

#define INSTRUCTION extern "C" __device__ __noinline__

namespace {

constexpr uint64_t kDeadlineNanoseconds = 8'000'000'000;
constexpr uint32_t kLanes = 128, kColumns = 512;
// Only a few clusters run, the workers. They take all the others' tiles by cancelling them.
constexpr uint32_t kMaxWorkerBlocks = 64;
// More than any kernel has accumulator stages, so that every stage is reused.
constexpr uint32_t kTilesPerWorker = 6;
// One instruction multiplies 32 bytes along K.
constexpr uint32_t kMaxDepth = 16;

struct alignas(16) Row {
  float values[kMaxDepth];
};

// What a Blackwell SM has and Hopper's lacks.
struct TensorCore {
  alignas(16) float memory[kColumns][kLanes];
  Row a[128], b[256];
};

__device__ TensorCore tensor_cores[kMaxWorkerBlocks];
__device__ uint32_t cancel_requests, finished_blocks;

__device__ uint32_t rank() { return __clusterRelativeBlockRank(); }

__device__ uint32_t cluster_count() {
  const dim3 grid = __clusterGridDimInClusters();
  return grid.x * grid.y * grid.z;
}

__device__ uint32_t cluster_index() {
  const dim3 grid = __clusterGridDimInClusters(), id = __clusterIdx();
  return id.x + grid.x * (id.y + grid.y * id.z);
}

__device__ uint32_t worker_count() {
  const dim3 grid = __clusterGridDimInClusters();
  // Some units of stream-K are empty, and a worker that took one would stop with tiles left. They
  // all lie in the first wave, so that runs whole, as it does on the hardware.
  const uint32_t first_wave = STREAM_K ? grid.x * grid.y : 1;
  return min(max((cluster_count() - 1) / kTilesPerWorker + 1, first_wave),
             kMaxWorkerBlocks / __clusterSizeInBlocks());
}

__device__ TensorCore& tensor_core(uint32_t block) {
  return tensor_cores[cluster_index() * __clusterSizeInBlocks() + block];
}

// The same offset in another block's shared memory.
__device__ uint32_t in_block(uint32_t address, uint32_t block) {
  assert(block < __clusterSizeInBlocks() && "no such block in the cluster");
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address & 0xffffff), "r"(block));
  return mapped;
}

__device__ uint4 load_shared(uint32_t address) {
  uint4 v;
  asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address));
  return v;
}

__device__ void store_shared(uint32_t address, uint4 v) {
  asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x),
               "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ void fence() { asm volatile("fence.proxy.async; fence.acq_rel.gpu;" ::: "memory"); }

__device__ void complete_bytes(uint32_t barrier, uint32_t bytes) {
  fence();
  asm volatile("mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(barrier),
               "r"(bytes)
               : "memory");
}

__device__ uint32_t bits(uint64_t word, uint32_t first, uint32_t count) {
  return word >> first & ((1u << count) - 1);
}

enum Kind : uint32_t { kF16, kTf32 };
enum Format : uint32_t { kHalf, kBfloat16, kTensorFloat32 };

// A matrix in shared memory, as a descriptor and the instruction describe it.
struct Operand {
  uint32_t start, leading_offset, stride_offset;
  // The bytes in one row of the swizzle pattern. 16 is no swizzle.
  uint32_t span;
  uint32_t format;
  bool k_major;

  __device__ Operand(uint64_t descriptor, uint32_t format, bool transposed)
      : start(bits(descriptor, 0, 14) << 4),
        leading_offset(bits(descriptor, 16, 14) << 4),
        stride_offset(bits(descriptor, 32, 14) << 4),
        format(format),
        k_major(!transposed) {
    assert((descriptor & 0x1fffc000c000c000) == 1ull << 46 &&
           "not implemented: a base offset, an absolute leading address or another version");
    const uint32_t swizzle = bits(descriptor, 61, 3);
    assert(swizzle % 2 == 0 && "not implemented: the swizzle with 32-byte atoms");
    span = swizzle == 0 ? 16 : 256 >> swizzle / 2;
  }

  // Where the 16 bytes lie that are `chunk` chunks along the contiguous dimension in line `line`.
  // These are the canonical layouts: lines come in groups of eight, and rows of `span` bytes.
  __device__ uint32_t address(uint32_t line, uint32_t chunk) const {
    const bool exchanged = !k_major && span == 16;
    const uint32_t byte = 16 * chunk;
    const uint32_t plain = start + line % 8 * span + byte % span +
                           line / 8 * (exchanged ? leading_offset : stride_offset) +
                           byte / span * (exchanged ? stride_offset : leading_offset);
    return plain ^ (plain >> 7) % (span / 16) << 4;
  }

  __device__ float decode(const uint4& chunk, uint32_t index) const {
    const uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    if (format == kTensorFloat32) return __uint_as_float(words[index % 4] & 0xffffe000);
    const uint16_t half = words[index / 2] >> index % 2 * 16;
    return format == kHalf ? __half2float(__ushort_as_half(half)) : __uint_as_float(half << 16);
  }

  // Decodes `count` rows from a block's shared memory.
  __device__ void read(uint32_t block, uint32_t count, Row* rows) const {
    const uint32_t per_chunk = format == kTensorFloat32 ? 4 : 8, depth = 2 * per_chunk;
    const uint32_t lines = k_major ? count : depth, chunks = k_major ? 2 : count / per_chunk;
    const uint32_t base = in_block(0, block);
    for (uint32_t row = 0; row < count; ++row) rows[row] = {};
    for (uint32_t line = 0; line < lines; ++line) {
      for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
        const uint4 loaded = load_shared(base + address(line, chunk));
#pragma unroll
        for (uint32_t i = 0; i < 8; ++i) {
          const uint32_t along = chunk * per_chunk + i;
          if (i < per_chunk) {
            rows[k_major ? line : along].values[k_major ? along : line] = decode(loaded, i);
          }
        }
      }
    }
  }
};

// Four rows by eight columns of the product. Tensor memory is shared between SMs, so it skips L1.
__device__ void multiply(const Row* a, const Row* b, float* corner, bool accumulate) {
  const Row rows[] = {a[0], a[1], a[2], a[3]};
  float4 sums[8] = {};
#pragma unroll
  for (uint32_t j = 0; j < 8; ++j) {
    if (accumulate) sums[j] = __ldcg(reinterpret_cast<float4*>(corner + j * kLanes));
  }
#pragma unroll
  for (uint32_t j = 0; j < 8; ++j) {
    const Row column = b[j];
#pragma unroll
    for (uint32_t k = 0; k < kMaxDepth; ++k) {
      sums[j].x += rows[0].values[k] * column.values[k];
      sums[j].y += rows[1].values[k] * column.values[k];
      sums[j].z += rows[2].values[k] * column.values[k];
      sums[j].w += rows[3].values[k] * column.values[k];
    }
    __stcg(reinterpret_cast<float4*>(corner + j * kLanes), sums[j]);
  }
}

// The word that register `index` of this thread moves. A shape is named for its bits a lane.
__device__ float* fragment_word(uint32_t address, uint32_t shape_bits, uint32_t index) {
  const uint32_t thread = threadIdx.x % 32;
  uint32_t lane = address >> 16, column = address & 0xffff;
  if (shape_bits == 32) {
    lane += thread;
    column += index;
  } else {
    // Sixteen lanes. Four threads share each, and each thread has a lane from both halves.
    const uint32_t run = shape_bits / 128;
    lane += thread / 4 + index / run % 2 * 8;
    column += (thread % 4 + index / run / 2 * 4) * run + index % run;
  }
  assert(lane / 32 == threadIdx.x / 32 % 4 && "a warp reaches only its own quarter of the lanes");
  assert(column < kColumns && "outside tensor memory");
  return &tensor_core(rank()).memory[column][lane];
}

}  // namespace

INSTRUCTION uint32_t emulate_is_cancelled() { return cluster_index() >= worker_count(); }

// Called in every spin loop, with the time at which the thread started.
INSTRUCTION void emulate_watchdog(uint64_t start) {
  uint64_t now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  if (now > start + kDeadlineNanoseconds) __trap();
}

INSTRUCTION void emulate_alloc(uint32_t destination, uint32_t columns) {
  assert(columns == kColumns && "not implemented: allocating part of tensor memory");
  asm volatile("st.shared.b32 [%0], 0;" ::"r"(destination) : "memory");
}

// Fills the memory with NaN, so that a later read of stale accumulators shows.
INSTRUCTION void emulate_dealloc(uint32_t address, uint32_t columns) {
  assert(address == 0 && columns == kColumns && "not what was allocated");
  float* words = &tensor_core(rank()).memory[0][0];
  for (uint32_t i = threadIdx.x % 32; i < kLanes * kColumns; i += 32) __stcg(words + i, nanf(""));

  // A block frees its memory once it wants no more tiles, so the last one readies the next launch.
  const uint32_t last = worker_count() * __clusterSizeInBlocks() - 1;
  if (threadIdx.x % 32 == 0 && atomicInc(&finished_blocks, last) == last) cancel_requests = 0;
}

INSTRUCTION uint32_t emulate_load(uint32_t address, uint32_t shape_bits, uint32_t index) {
  return __float_as_uint(__ldcg(fragment_word(address, shape_bits, index)));
}

INSTRUCTION void emulate_store(uint32_t address, uint32_t shape_bits, uint32_t index,
                               uint32_t value) {
  __stcg(fragment_word(address, shape_bits, index), __uint_as_float(value));
}

// `blocks` is the cta_group. Each block of a pair holds half of A's rows, of B's columns and of D.
INSTRUCTION void emulate_mma(uint32_t blocks, uint32_t kind, uint32_t d, uint64_t a_descriptor,
                             uint64_t b_descriptor, uint32_t instruction, uint32_t disabled_lanes,
                             uint32_t accumulate) {
  assert((instruction & 0xe080607f) == 1 << 4 &&
         "not implemented: sparsity, saturation, negation, shifts, or accumulators other than f32");
  assert(disabled_lanes == 0 && "not implemented: disabling output lanes");
  const Operand a(a_descriptor, bits(instruction, 7, 3), bits(instruction, 15, 1));
  const Operand b(b_descriptor, bits(instruction, 10, 3), bits(instruction, 16, 1));
  assert(a.format == b.format &&
         (kind == kTf32 ? a.format == kTensorFloat32 : a.format <= kBfloat16) &&
         "the formats do not suit the instruction's kind");
  const uint32_t n = bits(instruction, 17, 6) * 8, rows = bits(instruction, 24, 5) * 16 / blocks;
  assert((rows == 64 || rows == 128) && n > 0 && n <= 256 && n % (8 * blocks) == 0 &&
         "no such shape");

  // With 64 rows, one block uses half of each warp's lanes, and a pair folds N over all of them.
  const bool sparse_lanes = rows == 64 && blocks == 1;
  const uint32_t columns = rows == 64 && blocks == 2 ? n / 2 : n;
  const uint32_t first_lane = d >> 16, first_column = d & 0xffff;
  assert((first_lane == 0 || (sparse_lanes && first_lane == 16)) &&
         first_column + columns <= kColumns && "outside tensor memory");

  fence();
  TensorCore& issuer = tensor_core(rank());
  const uint32_t leader = rank() / blocks * blocks;
  for (uint32_t peer = 0; peer < blocks; ++peer) {
    b.read(leader + peer, n / blocks, issuer.b + peer * n / blocks);
  }
  for (uint32_t peer = 0; peer < blocks; ++peer) {
    a.read(leader + peer, rows, issuer.a);
    auto& memory = tensor_core(leader + peer).memory;
    for (uint32_t i = 0; i < rows; i += 4) {
      for (uint32_t j = 0; j < n; j += 8) {
        const uint32_t lane = sparse_lanes ? i / 16 * 32 + i % 16 : i + j / columns * 64;
        multiply(issuer.a + i, issuer.b + j, &memory[first_column + j % columns][first_lane + lane],
                 accumulate);
      }
    }
  }
}

// Every earlier multiplication has already finished. With no mask, `barrier` is used as it is.
INSTRUCTION void emulate_commit(uint32_t barrier, uint32_t multicast, uint32_t mask) {
  fence();
  for (uint32_t block = 0; block < 16; ++block) {
    if (multicast ? mask >> block & 1 : block == rank()) {
      asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(
                       multicast ? in_block(barrier, block) : barrier)
                   : "memory");
    }
  }
}

// The response is opaque to kernels. Here it is the first block's coordinates, then success.
INSTRUCTION void emulate_try_cancel(uint32_t response, uint32_t barrier) {
  const uint32_t index = worker_count() + atomicAdd(&cancel_requests, 1);
  const dim3 grid = __clusterGridDimInClusters(), shape = __clusterDim();
  const uint4 answer = {index % grid.x * shape.x, index / grid.x % grid.y * shape.y,
                        index / grid.x / grid.y * shape.z, index < cluster_count()};
  for (uint32_t block = 0; block < __clusterSizeInBlocks(); ++block) {
    store_shared(in_block(response, block), answer);
    complete_bytes(in_block(barrier, block), sizeof(answer));
  }
}

// Hopper's TMA can signal only a barrier in the block that it writes to, and a pair's loads all
// signal one block of the pair. So this loads locally, waits, and does the rest by hand.
INSTRUCTION void emulate_paired_load(uint32_t destination, uint64_t map, uint32_t x, uint32_t y,
                                     uint32_t z, uint32_t barrier, uint32_t multicast,
                                     uint32_t mask, uint64_t start) {
  if (!multicast) mask = 1 << rank();
  assert(mask >> rank() & 1 && "not implemented: a multicast that leaves out its issuer");
  // Undocumented: the driver keeps the box's size here. Were it to move, the wait would trap.
  const uint32_t bytes = reinterpret_cast<const uint32_t*>(map)[16];

  extern __shared__ char shared[];
  uint32_t shared_bytes;
  asm("mov.u32 %0, %dynamic_smem_size;" : "=r"(shared_bytes));
  const uint32_t scratch = __cvta_generic_to_shared(shared) + shared_bytes - sizeof(uint64_t);
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.proxy.async;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%2], [%3, {%4, %5, %6}], [%0];" ::"r"(scratch),
      "r"(bytes), "r"(destination), "l"(map), "r"(x), "r"(y), "r"(z)
      : "memory");
  for (uint32_t arrived = 0; !arrived; emulate_watchdog(start)) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(arrived)
        : "r"(scratch)
        : "memory");
  }
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(scratch) : "memory");

  // Bit 24 of a shared::cluster address tells the two blocks of a pair apart.
  const uint32_t signalled_peer = bits(barrier, 24, 1);
  for (uint32_t block = 0; block < 16; ++block) {
    if (!(mask >> block & 1)) continue;
    const uint32_t copy = in_block(destination, block);
    for (uint32_t offset = 0; block != rank() && offset < bytes; offset += sizeof(uint4)) {
      store_shared(copy + offset, load_shared(destination + offset));
    }
    complete_bytes(in_block(barrier, block / 2 * 2 + signalled_peer), bytes);
  }
}
