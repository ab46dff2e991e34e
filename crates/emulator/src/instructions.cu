// Blackwell's instructions as Hopper device functions. lower.rs replaces each one with a call here.
// They follow the PTX ISA and the descriptors in CUTLASS's cute/arch/mma_sm100_desc.hpp. A field or
// value that is not implemented fails an assertion.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cassert>
#include <cstdint>

#define INSTRUCTION extern "C" __device__ __noinline__

namespace {

constexpr uint64_t kDeadlineNanoseconds = 8'000'000'000;
constexpr uint32_t kLanes = 128, kColumns = 512;
// Only a few clusters run, the workers. They take all the others' tiles by cancelling them. A
// grouped kernel cancels none, and has at most a block for each SM that is claimed.
constexpr uint32_t kMaxWorkerBlocks = 64;
// More than any kernel has accumulator stages, so that every stage is reused.
constexpr uint32_t kTilesPerWorker = 6;
// One instruction multiplies 32 bytes along K, which here are up to four slices of 16 elements.
constexpr uint32_t kSlice = 16, kMaxSlices = 4;

struct alignas(16) Row {
  float values[kSlice];
};

using TensorMemory = float[kColumns][kLanes];
using Decoded = Row[kMaxSlices][256];

// What a Blackwell SM has and Hopper's lacks.
struct TensorCore {
  alignas(16) TensorMemory memory;
  Decoded a, b;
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

// In the order of lower.rs's list.
enum Kind : uint32_t { kF16, kTf32, kF8f6f4, kI8, kMxf8f6f4, kMxf4, kMxf4nvf4 };
enum Format : uint32_t { kHalf, kBfloat16, kTensorFloat32, kE4m3, kE5m2, kInt8, kE2m1 };

// The meaning of an instruction descriptor's format field depends on the kind.
__device__ Format format_of(uint32_t kind, uint32_t field) {
  const bool is_fp8 = kind == kF8f6f4 || kind == kMxf8f6f4;
  assert((kind == kF16 || is_fp8 ? field <= 1 : field == (kind == kTf32 ? 2 : 1)) &&
         "not implemented: this format with this kind of instruction");
  if (kind <= kTf32) return Format(field);
  return is_fp8 ? Format(kE4m3 + field) : (kind == kI8 ? kInt8 : kE2m1);
}

__device__ float fp8(uint8_t byte, __nv_fp8_interpretation_t format) {
  return __half2float(__nv_cvt_fp8_to_halfraw(byte, format));
}

// A matrix in shared memory, as a descriptor and the instruction describe it.
struct Operand {
  uint32_t start, leading_offset, stride_offset;
  // The bytes in one row of the swizzle pattern. 16 is no swizzle.
  uint32_t span;
  Format format;
  bool k_major;

  __device__ Operand(uint64_t descriptor, Format format, bool transposed)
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

  __device__ uint32_t element_bits() const {
    return format == kTensorFloat32 ? 32 : (format <= kBfloat16 ? 16 : (format == kE2m1 ? 4 : 8));
  }

  __device__ uint32_t depth() const { return 256 / element_bits(); }

  __device__ float decode(uint32_t element) const {
    switch (format) {
      case kHalf:
        return __half2float(__ushort_as_half(element));
      case kBfloat16:
        return __uint_as_float(element << 16);
      case kTensorFloat32:
        return __uint_as_float(element & 0xffffe000);
      case kInt8:
        return int8_t(element);
      case kE2m1:
        // Twice each magnitude, in a hexadecimal digit.
        return (0xc8643210 >> element % 8 * 4 & 15) * (element & 8 ? -0.5f : 0.5f);
      default:
        return fp8(element, format == kE4m3 ? __NV_E4M3 : __NV_E5M2);
    }
  }

  // Decodes `count` rows from a block's shared memory, into the rows from `first` on.
  __device__ void read(uint32_t block, uint32_t count, Decoded& rows, uint32_t first) const {
    const uint32_t width = element_bits(), per_chunk = 128 / width;
    assert((k_major || width > 8) && "not implemented: transposing 8 bits or fewer");
    const uint32_t lines = k_major ? count : depth(), chunks = k_major ? 2 : count / per_chunk;
    const uint32_t base = in_block(0, block);
    for (uint32_t row = 0; depth() < kSlice && row < count; ++row) rows[0][first + row] = {};
    for (uint32_t line = 0; line < lines; ++line) {
      for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
        const uint4 loaded = load_shared(base + address(line, chunk));
        uint32_t along = chunk * per_chunk;
        const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (uint32_t i = 0; i < 4; ++i) {
          for (uint32_t shift = 0; shift < 32; shift += width, ++along) {
            const uint32_t row = k_major ? line : along, k = k_major ? along : line;
            rows[k / kSlice][first + row].values[k % kSlice] = decode(words[i] >> shift);
          }
        }
      }
    }
  }
};

// An operand's scales in tensor memory. Each 32 rows have a column, whose words hold four scales.
struct Scales {
  uint32_t column, first_byte, group;
  bool is_e8m0;

  __device__ void apply(const TensorMemory& memory, Decoded& rows, uint32_t count,
                        uint32_t slices) const {
    assert(column + (count + 31) / 32 <= kColumns && "outside tensor memory");
    assert(first_byte % (slices * kSlice / group) == 0 && "no such scale ID");
    for (uint32_t row = 0; row < count; ++row) {
      const uint32_t word = __float_as_uint(__ldcg(&memory[column + row / 32][row % kLanes]));
      for (uint32_t slice = 0; slice < slices; ++slice) {
        const uint8_t byte = word >> 8 * (first_byte + slice * kSlice / group);
        const float scale = !is_e8m0       ? fp8(byte & 0x7f, __NV_E4M3)
                            : byte == 0xff ? nanf("")
                                           : ldexpf(1, byte - 127);
        for (float& value : rows[slice][row].values) value *= scale;
      }
    }
  }
};

// Four rows by eight columns of the product. Tensor memory is shared between SMs, so it skips L1.
__device__ void multiply(const Row* a, const Row* b, float* corner, bool accumulate,
                         bool is_integer) {
  const Row rows[] = {a[0], a[1], a[2], a[3]};
  float4 sums[8] = {};
#pragma unroll
  for (uint32_t j = 0; j < 8; ++j) {
    if (accumulate) sums[j] = __ldcg(reinterpret_cast<float4*>(corner + j * kLanes));
  }
#pragma unroll
  for (uint32_t j = 0; j < 8; ++j) {
    const Row column = b[j];
    const auto add = [&](float sum, const Row& row) {
      // A slice's products of bytes are exact in a float.
      float total = is_integer ? 0 : sum;
#pragma unroll
      for (uint32_t k = 0; k < kSlice; ++k) total += row.values[k] * column.values[k];
      return is_integer ? __int_as_float(__float_as_int(sum) + int(total)) : total;
    };
    __stcg(reinterpret_cast<float4*>(corner + j * kLanes),
           {add(sums[j].x, rows[0]), add(sums[j].y, rows[1]), add(sums[j].z, rows[2]),
            add(sums[j].w, rows[3])});
  }
}

// The word that register `index` of this thread moves. A shape is named for its bits a lane. If
// `split` is not zero, half of the warp takes the same 16 lanes that many columns on.
__device__ float* fragment_word(uint32_t address, uint32_t shape_bits, uint32_t index,
                                uint32_t split = 0) {
  const uint32_t thread = threadIdx.x % 32;
  uint32_t lane = address >> 16, column = address & 0xffff;
  if (shape_bits == 32) {
    lane += split ? thread % 16 : thread;
    column += index + thread / 16 * split;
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

INSTRUCTION uint32_t emulate_load(uint32_t address, uint32_t shape_bits, uint32_t index,
                                  uint32_t split) {
  return __float_as_uint(__ldcg(fragment_word(address, shape_bits, index, split)));
}

INSTRUCTION void emulate_store(uint32_t address, uint32_t shape_bits, uint32_t index,
                               uint32_t value) {
  __stcg(fragment_word(address, shape_bits, index), __uint_as_float(value));
}

// `blocks` is the cta_group. Each block of a pair holds half of A's rows, of B's columns and of D.
// `group` is how many elements share a scale, or zero if the kind has none.
INSTRUCTION void emulate_mma(uint32_t blocks, uint32_t kind, uint32_t d, uint64_t a_descriptor,
                             uint64_t b_descriptor, uint32_t instruction, uint32_t disabled_lanes,
                             uint32_t accumulate, uint32_t group, uint32_t a_scales,
                             uint32_t b_scales) {
  assert((group ? (instruction & 0x8000604f) == 0
                : (instruction & 0xe080607f) == (kind == kI8 ? 2 : 1) << 4) &&
         "not implemented: sparsity, saturation, negation, shifts, or f16 accumulators");
  assert(disabled_lanes == 0 && "not implemented: disabling output lanes");
  const Operand a(a_descriptor, format_of(kind, bits(instruction, 7, 3)), bits(instruction, 15, 1));
  const Operand b(b_descriptor, format_of(kind, bits(instruction, 10, 3)),
                  bits(instruction, 16, 1));
  assert((a.format == b.format || kind != kF16) && "f16 does not multiply bf16");
  const bool is_e8m0 = bits(instruction, 23, 1);
  assert((group != 32 || is_e8m0) && "a group of 32 has an E8M0 scale");
  // CUTLASS leaves a scale's ID in the top two bits of its address as well.
  assert(((a_scales | b_scales) & 0x3fff0000) == 0 && "not implemented: scales from a later lane");
  const Scales of_a = {a_scales & 0xffff, bits(instruction, 29, 2), group, is_e8m0};
  const Scales of_b = {b_scales & 0xffff, bits(instruction, 4, 2), group, is_e8m0};
  const uint32_t slices = (a.depth() + kSlice - 1) / kSlice;
  const uint32_t n = bits(instruction, 17, 6) * 8, rows = bits(instruction, 24, 5) * 16 / blocks;
  assert((rows == 64 || rows == 128) && n > 0 && n <= 256 && n % (8 * blocks) == 0 &&
         (!group || rows == 128) && "no such shape");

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
    auto& memory = tensor_core(leader + peer).memory;
    a.read(leader + peer, rows, issuer.a, 0);
    // Each block scales all of B by its own copy of the scales.
    for (uint32_t half = 0; half < blocks && (peer == 0 || group); ++half) {
      b.read(leader + half, n / blocks, issuer.b, half * n / blocks);
    }
    if (group) {
      of_a.apply(memory, issuer.a, rows, slices);
      of_b.apply(memory, issuer.b, n, slices);
    }
    for (uint32_t slice = 0; slice < slices; ++slice) {
      for (uint32_t i = 0; i < rows; i += 4) {
        for (uint32_t j = 0; j < n; j += 8) {
          const uint32_t lane = sparse_lanes ? i / 16 * 32 + i % 16 : i + j / columns * 64;
          multiply(issuer.a[slice] + i, issuer.b[slice] + j,
                   &memory[first_column + j % columns][first_lane + lane], accumulate || slice > 0,
                   kind == kI8);
        }
      }
    }
  }
}

// 32 rows of 16 bytes, to each quarter of the lanes. Each block of a pair copies its own.
INSTRUCTION void emulate_copy_scales(uint32_t blocks, uint32_t address, uint64_t descriptor) {
  assert(address + 4 <= kColumns && "outside tensor memory, or not from its first lane");
  const Operand source(descriptor, kInt8, /*transposed=*/false);
  fence();
  for (uint32_t peer = 0; peer < blocks; ++peer) {
    const uint32_t block = rank() / blocks * blocks + peer;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const uint4 row = load_shared(in_block(0, block) + source.address(lane % 32, 0));
      const uint32_t words[] = {row.x, row.y, row.z, row.w};
      for (uint32_t i = 0; i < 4; ++i) {
        __stcg(&tensor_core(block).memory[address + i][lane], __uint_as_float(words[i]));
      }
    }
  }
}

// Hopper's TMA has no 4-bit type, so those tensors are described as bytes, and in a kernel that has
// them no other is. Undocumented: the driver keeps the type here. Were it to move, results would be
// wrong.
INSTRUCTION uint32_t emulate_column_of_bytes(uint64_t map, uint32_t x) {
  return bits(reinterpret_cast<const uint32_t*>(map)[2], 7, 4) == 0 ? x / 2 : x;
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
INSTRUCTION void emulate_paired_load(uint32_t destination, uint64_t map, uint32_t dimensions,
                                     uint32_t x, uint32_t y, uint32_t z, uint32_t w, uint32_t v,
                                     uint32_t barrier, uint32_t multicast, uint32_t mask,
                                     uint64_t start) {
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
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(scratch),
      "r"(bytes)
      : "memory");
#define LOAD(rank, coordinates)                                                                \
  asm volatile("cp.async.bulk.tensor." rank                                                    \
               ".shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {" coordinates \
               "}], [%0];" ::"r"(scratch),                                                     \
               "r"(destination), "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)              \
               : "memory")
  if (dimensions == 2) LOAD("2d", "%3, %4");
  if (dimensions == 3) LOAD("3d", "%3, %4, %5");
  if (dimensions == 4) LOAD("4d", "%3, %4, %5, %6");
  if (dimensions == 5) LOAD("5d", "%3, %4, %5, %6, %7");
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
