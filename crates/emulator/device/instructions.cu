// Blackwell's instructions as Hopper device functions. lower.rs replaces each one with a call here.
// They follow the PTX ISA and the descriptors in CUTLASS's cute/arch/mma_sm100_desc.hpp. A field or
// value that is not implemented fails an assertion, and so does a missing wait.

#include "operations.cuh"
#include "tensor_loads.cuh"
#include "warp_mma.cuh"

namespace {

constexpr uint64_t kDeadlineNanoseconds = 8'000'000'000;

__device__ uint32_t cancel_requests, finished_blocks;

// More than Hopper runs at once.
constexpr uint32_t kResidentBlocks = 8192;
__device__ uint32_t lanes_arrived[kResidentBlocks][32];

__device__ uint32_t warp_bit() { return 1u << threadIdx.x / 32; }

// One word of tensor memory.
struct Word {
  uint32_t lane, column;

  __device__ float* value() const { return &tensor_core(rank()).memory[column][lane]; }
  __device__ Accesses& marks() const {
    return tensor_core(rank()).accesses[column][lane / kGroupLanes];
  }
  __device__ Accesses accesses() const {
    return tensor_core(rank()).read(column, lane / kGroupLanes);
  }

  __device__ void require_written() const {
    assert(int(tensor_core(rank()).written - accesses().written_by) >= 0 &&
           "tensor memory is used before the commit of the operation that writes it");
  }
};

// The word that register `index` of this thread moves. A shape is named for its bits a lane. If
// `split` is not zero, half of the warp takes the same 16 lanes that many columns on.
__device__ Word fragment_word(uint32_t address, uint32_t shape_bits, uint32_t index,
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
  return {lane, column};
}

}  // namespace

// Runs first in every thread. It returns whether the block has been cancelled, and otherwise waits
// until the block's cluster has any slots that it needs.
INSTRUCTION uint32_t emulate_enter(uint32_t cancels, uint32_t has_tensor_memory) {
  if (cancels && cluster_index() >= worker_count()) return true;
  const uint32_t turn = has_tensor_memory ? cluster_index() / clusters_at_once() : 0;
  const uint64_t deadline = nanoseconds() + turn * kDeadlineNanoseconds;
  for (uint32_t block = 0; turn > 0 && block < __clusterSizeInBlocks(); ++block) {
    while (tensor_core(block).turn < turn) {
      if (nanoseconds() > deadline) __trap();
    }
  }
  fence();
  return false;
}

// Called in every spin loop, with the time at which the thread started.
INSTRUCTION void emulate_spin(uint64_t start) {
  if (nanoseconds() > start + kDeadlineNanoseconds) __trap();
  run_queue_if_stalled();
}

// A `.sync.aligned` instruction waits for the rest of its warp, which must come to the same one.
// The wait is by hand, because a lane that never comes would hang `__syncwarp`.
INSTRUCTION void emulate_converge(uint32_t active_lanes, uint32_t site) {
  if (active_lanes == ~0u) return;
  const uint32_t block = cluster_index() * __clusterSizeInBlocks() + rank();
  uint32_t* arrivals = &lanes_arrived[block % kResidentBlocks][threadIdx.x / 32];
  const uint32_t all = atomicAdd(arrivals, 1) / 32 * 32 + 32;
  const uint64_t deadline = nanoseconds() + kDeadlineNanoseconds / 2;
  while (int(atomicAdd(arrivals, 0) - all) < 0 && nanoseconds() < deadline) __nanosleep(100);
  const bool is_whole =
      int(atomicAdd(arrivals, 0) - all) >= 0 && __match_any_sync(~0u, site) == ~0u;
  assert(is_whole && "part of a warp runs an aligned instruction");
}

INSTRUCTION void emulate_alloc(uint32_t destination, uint32_t columns) {
  assert(columns == kColumns && "not implemented: allocating part of tensor memory");
  asm volatile("st.shared.b32 [%0], 0;" ::"r"(destination) : "memory");
}

// Fills the memory with NaN, so that a later read of stale accumulators shows.
INSTRUCTION void emulate_dealloc(uint32_t address, uint32_t columns, uint32_t cancels) {
  assert(address == 0 && columns == kColumns && "not what was allocated");
  TensorCore& core = tensor_core(rank());
  assert(core.started == core.issued && "tensor memory is freed before its operations have run");
  const uint32_t lane = threadIdx.x % 32;
  for (uint32_t i = lane; i < kLanes * kColumns; i += 32) __stcg(&core.memory[0][0] + i, nanf(""));
  uint4* accesses = reinterpret_cast<uint4*>(core.accesses);
  for (uint32_t i = lane; i < kLaneGroups * kColumns; i += 32) __stcg(accesses + i, uint4{});
  fence();
  __syncwarp();

  // A block frees its memory once it wants no more tiles. The last ones ready the next launch.
  const uint32_t clusters = cancels ? worker_count() : cluster_count();
  const uint32_t last = clusters * __clusterSizeInBlocks() - 1;
  if (lane == 0) {
    core.turn = core.turn + 1;
    if (atomicInc(&finished_blocks, last) == last) {
      cancel_requests = 0;
      for (TensorCore& slot : tensor_cores) slot.turn = 0;
    }
  }
  __syncwarp();
}

// A load is late too: it lets the tensor core do all that it can first. `address` is the load's.
INSTRUCTION void emulate_delay_load(uint32_t address, uint32_t shape_bits, uint32_t split,
                                    uint64_t start) {
  fragment_word(address, shape_bits, 0, split).require_written();
  const TensorCore& core = tensor_core(rank());
  const uint64_t earliest = nanoseconds() + kStallNanoseconds;
  // Issuing one operation can take longer than a stall.
  while (nanoseconds() < earliest || __ldcv(&core.is_issuing) || core.started != core.issued ||
         !has_stalled(core)) {
    emulate_spin(start);
  }
  __syncwarp();
}

// CUTLASS's stream-K reads its own stores back with no wait, so that ends them too.
INSTRUCTION uint32_t emulate_load(uint32_t address, uint32_t shape_bits, uint32_t index,
                                  uint32_t split) {
  const Word word = fragment_word(address, shape_bits, index, split);
  word.require_written();
  const uint32_t storing = atomicAnd(&word.marks().storing, ~warp_bit());
  assert(!(storing & ~warp_bit()) && "tensor memory is read before its tcgen05.wait::st");
  atomicOr(&word.marks().loading, warp_bit());
  return __float_as_uint(__ldcg(word.value()));
}

INSTRUCTION void emulate_store(uint32_t address, uint32_t shape_bits, uint32_t index,
                               uint32_t value) {
  const Word word = fragment_word(address, shape_bits, index);
  word.require_written();
  assert(!(word.accesses().loading & ~warp_bit()) &&
         "tensor memory is overwritten before its tcgen05.wait::ld");
  atomicOr(&word.marks().storing, warp_bit());
  __stcg(word.value(), __uint_as_float(value));
}

// Ends this warp's stores, or its loads.
INSTRUCTION void emulate_wait(uint32_t for_stores) {
  __syncwarp();
  const uint32_t lane = threadIdx.x % 32, group = threadIdx.x / 32 % 4 * 2 + lane % 2;
  for (uint32_t column = lane / 2; column < kColumns; column += 16) {
    Accesses& marks = tensor_core(rank()).accesses[column][group];
    atomicAnd(for_stores ? &marks.storing : &marks.loading, ~warp_bit());
  }
  fence();
  __syncwarp();
}

// `Operation` explains the arguments.
INSTRUCTION void emulate_mma(uint32_t blocks, uint32_t kind, uint32_t d, uint64_t a,
                             uint32_t a_in_tensor_memory, uint64_t b, uint32_t instruction,
                             uint32_t disabled_lanes, uint32_t accumulates, uint32_t group,
                             uint32_t a_scales, uint32_t b_scales) {
  assert(disabled_lanes == 0 && "not implemented: disabling output lanes");
  issue({Operation::kMma, blocks, d, a, b, instruction, kind, group, a_scales, b_scales,
         accumulates != 0, a_in_tensor_memory != 0});
}

INSTRUCTION void emulate_copy_scales(uint32_t blocks, uint32_t address, uint64_t descriptor) {
  assert(address + kCopiedColumns <= kColumns &&
         "outside tensor memory, or not from its first lane");
  issue({Operation::kCopy, blocks, address, 0, descriptor});
}

INSTRUCTION void emulate_commit(uint32_t blocks, uint32_t barrier, uint32_t mask) {
  issue({Operation::kCommit, blocks, barrier, 0, 0, mask});
}

// The response is opaque to kernels. Here it is the first block's coordinates, then success.
INSTRUCTION void emulate_try_cancel(uint32_t response, uint32_t barrier,
                                    uint32_t has_tensor_memory) {
  // Freeing tensor memory readies the count for the next launch. A kernel that has none asks once
  // for each tile.
  const uint32_t last = has_tensor_memory ? ~0u : cluster_count() - 1;
  const uint32_t index = worker_count() + atomicInc(&cancel_requests, last);
  const dim3 grid = __clusterGridDimInClusters(), shape = __clusterDim();
  const uint4 answer = {index % grid.x * shape.x, index / grid.x % grid.y * shape.y,
                        index / grid.x / grid.y * shape.z, index < cluster_count()};
  for (uint32_t block = 0; block < __clusterSizeInBlocks(); ++block) {
    store_shared(in_block(response, block), answer);
    complete_bytes(in_block(barrier, block), sizeof(answer));
  }
}
