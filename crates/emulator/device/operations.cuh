// The tensor core's asynchronous operations, which take effect as late as they may.
//
// Issuing one only queues it. The queue runs when the block has stalled, on a thread that is
// waiting anyway. So a kernel that reuses a stage or reads an accumulator too soon does so before
// it runs.
#pragma once

#include "tensor_core.cuh"

namespace {

// A block has stalled if it issues nothing for this long.
constexpr uint64_t kStallNanoseconds = 100'000;

// Each block of a pair holds half of A's rows, of B's columns and of D.
class Mma {
 public:
  __device__ explicit Mma(const Operation& operation)
      : operation_(operation),
        n_(field(17, 6) * 8),
        rows_(field(24, 5) * 16 / operation.blocks),
        // With 64 rows, one block uses half of each warp's lanes, and a pair folds N over all of
        // them.
        sparse_lanes_(rows_ == 64 && operation.blocks == 1),
        columns_(rows_ == 64 && operation.blocks == 2 ? n_ / 2 : n_),
        first_lane_(operation.address >> 16),
        first_column_(operation.address & 0xffff) {
    const uint32_t instruction = operation.instruction, group = operation.group;
    assert((group ? (instruction & 0x8000604f) == 0
                  : (instruction & 0xe080607f) == (operation.kind == kI8 ? 2 : 1) << 4) &&
           "not implemented: sparsity, saturation, negation, shifts, or f16 accumulators");
    assert((rows_ == 64 || rows_ == 128) && n_ > 0 && n_ <= 256 &&
           n_ % (8 * operation.blocks) == 0 && (!group || rows_ == 128) && "no such shape");
    assert((first_lane_ == 0 || (sparse_lanes_ && first_lane_ == 16)) &&
           first_column_ + columns_ <= kColumns && "outside tensor memory");
    assert((group != 32 || field(23, 1)) && "a group of 32 has an E8M0 scale");
    // CUTLASS leaves a scale's ID in the top two bits of its address as well.
    assert(((operation.a_scales | operation.b_scales) & 0x3fff0000) == 0 &&
           "not implemented: scales from a later lane");
    assert((!operation.a_in_tensor_memory || (rows_ == 128 && operation.a < kColumns)) &&
           "not implemented: an A in tensor memory that lacks some lanes");
    assert(!(operation.a_in_tensor_memory && field(15, 1)) && "an A in tensor memory is K-major");
  }

  __device__ void claim(TensorCore& core, uint32_t number) const;

  __device__ void run(TensorCore& issuer) const {
    const Format of_a = format_of(operation_.kind, field(7, 3));
    const Operand b(operation_.b, format_of(operation_.kind, field(10, 3)), field(16, 1));
    assert((of_a == b.format || operation_.kind != kF16) && "f16 does not multiply bf16");
    const uint32_t blocks = operation_.blocks, slices = (depth(of_a) + kSlice - 1) / kSlice;
    for (uint32_t peer = 0; peer < blocks; ++peer) {
      TensorMemory& memory = tensor_core(peer_block(operation_, peer)).memory;
      if (operation_.a_in_tensor_memory) {
        read_lanes(memory, operation_.a, of_a, issuer.a);
      } else {
        Operand(operation_.a, of_a, field(15, 1))
            .read(peer_block(operation_, peer), rows_, issuer.a, 0);
      }
      // Each block scales all of B by its own copy of the scales.
      for (uint32_t half = 0; half < blocks && (peer == 0 || operation_.group); ++half) {
        b.read(peer_block(operation_, half), n_ / blocks, issuer.b, half * n_ / blocks);
      }
      if (operation_.group) {
        scales(operation_.a_scales, field(29, 2)).apply(memory, issuer.a, rows_, slices);
        scales(operation_.b_scales, field(4, 2)).apply(memory, issuer.b, n_, slices);
      }
      for (uint32_t slice = 0; slice < slices; ++slice) {
        add(issuer.a[slice], issuer.b[slice], memory, operation_.accumulates || slice > 0);
      }
    }
  }

 private:
  __device__ uint32_t field(uint32_t first, uint32_t count) const {
    return bits(operation_.instruction, first, count);
  }

  __device__ Scales scales(uint32_t address, uint32_t id) const {
    return {address & 0xffff, id, operation_.group, field(23, 1) != 0};
  }

  __device__ void add(const Row* a, const Row* b, TensorMemory& memory, bool accumulates) const {
    for (uint32_t i = 0; i < rows_; i += 4) {
      for (uint32_t j = 0; j < n_; j += 8) {
        const uint32_t lane = sparse_lanes_ ? i / 16 * 32 + i % 16 : i + j / columns_ * 64;
        multiply(a + i, b + j, &memory[first_column_ + j % columns_][first_lane_ + lane],
                 accumulates, operation_.kind == kI8);
      }
    }
  }

  const Operation& operation_;
  uint32_t n_, rows_;
  bool sparse_lanes_;
  uint32_t columns_, first_lane_, first_column_;
};

// An operation can write from the moment that it is issued.
__device__ void claim_columns(TensorCore& core, uint32_t number, uint32_t first, uint32_t count,
                              uint32_t first_group = 0, uint32_t group_step = 1) {
  uint32_t loading = 0, storing = 0;
  for (uint32_t group = first_group; group < kLaneGroups; group += group_step) {
    for (uint32_t column = first; column < first + count; ++column) {
      const Accesses accesses = core.read(column, group);
      loading |= accesses.loading;
      storing |= accesses.storing;
      __stcg(&core.accesses[column][group].written_by, number);
    }
  }
  assert(!loading && "tensor memory is overwritten before its tcgen05.wait::ld");
  assert(!storing && "tensor memory is overwritten before its tcgen05.wait::st");
}

__device__ void Mma::claim(TensorCore& core, uint32_t number) const {
  claim_columns(core, number, first_column_, columns_, first_lane_ / kGroupLanes,
                sparse_lanes_ ? 2 : 1);
  for (uint32_t i = 0; operation_.a_in_tensor_memory && i < kColumnsOfA * kLaneGroups; ++i) {
    assert(!core.read(operation_.a + i / kLaneGroups, i % kLaneGroups).storing &&
           "A is multiplied before its tcgen05.wait::st");
  }
}

// A copy takes 32 rows of 16 bytes to each quarter of the lanes.
constexpr uint32_t kCopiedColumns = 4;

// Each block of a pair copies its own.
__device__ void run_copy(const Operation& copy) {
  const Operand source(copy.b, kInt8, /*transposed=*/false);
  for (uint32_t peer = 0; peer < copy.blocks; ++peer) {
    const uint32_t block = peer_block(copy, peer);
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const uint4 row = load_shared(in_block(0, block) + source.address(lane % 32, 0));
      const uint32_t words[] = {row.x, row.y, row.z, row.w};
      for (uint32_t i = 0; i < kCopiedColumns; ++i) {
        __stcg(&tensor_core(block).memory[copy.address + i][lane], __uint_as_float(words[i]));
      }
    }
  }
}

// With no mask, the barrier's address is used as it is.
__device__ void run_commit(const Operation& commit) {
  const uint32_t mask = commit.instruction;
  for (uint32_t block = 0; block < 16; ++block) {
    if (mask ? mask >> block & 1 : block == rank()) {
      asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(
                       mask ? in_block(commit.address, block) : commit.address)
                   : "memory");
    }
  }
}

__device__ __noinline__ void run_queue(TensorCore& core) {
  if (atomicExch(&core.is_running, 1)) return;
  for (const uint32_t last = core.issued; core.started != last;) {
    fence();
    const uint32_t number = core.started + 1;
    const Operation operation = core.queue[number % kQueueLength];
    core.started = number;
    if (operation.code == Operation::kMma) Mma(operation).run(core);
    if (operation.code == Operation::kCopy) run_copy(operation);
    fence();
    for (uint32_t peer = 0; peer < operation.blocks; ++peer) {
      TensorCore& own = tensor_core(peer_block(operation, peer));
      own.written = number;
      own.active_at = nanoseconds();
    }
    fence();
    if (operation.code == Operation::kCommit) run_commit(operation);
  }
  fence();
  atomicExch(&core.is_running, 0);
}

__device__ bool has_stalled(const TensorCore& core) {
  const uint64_t active_at = core.active_at;
  return nanoseconds() > active_at + kStallNanoseconds;
}

// For a thread that has nothing else to do.
__device__ void run_queue_if_stalled() {
  TensorCore& core = tensor_core(rank());
  if (__ldcv(&core.is_running)) {
    __nanosleep(2'000);
  } else if (core.started != core.issued && core.launch == launch_id() && has_stalled(core)) {
    run_queue(core);
  }
}

__device__ void issue(const Operation& operation) {
  TensorCore& core = tensor_core(rank());
  while (atomicExch(&core.is_issuing, 1)) __nanosleep(1'000);
  while (core.issued - core.started == kQueueLength) run_queue(core);
  const uint32_t number = core.issued + 1;
  fence();
  for (uint32_t peer = 0; peer < operation.blocks; ++peer) {
    TensorCore& own = tensor_core(peer_block(operation, peer));
    if (operation.code == Operation::kMma) Mma(operation).claim(own, number);
    if (operation.code == Operation::kCopy) {
      claim_columns(own, number, operation.address, kCopiedColumns);
    }
    own.active_at = nanoseconds();
  }
  core.queue[number % kQueueLength] = operation;
  core.launch = launch_id();
  fence();
  core.issued = number;
  fence();
  atomicExch(&core.is_issuing, 0);
}

}  // namespace
