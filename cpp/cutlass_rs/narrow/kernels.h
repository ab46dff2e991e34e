// The interfaces of the kernels that prepare for a product of narrow weights.
#pragma once

#include "cutlass-rs/src/runtime/abi/weights.rs.h"
#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

using PackKernel = Kernel<PackArguments>;
using GatherKernel = Kernel<GatherArguments>;

}  // namespace cutlass_rs
