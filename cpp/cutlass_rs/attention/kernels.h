// The interface of attention's kernels.
#pragma once

#include "cutlass-rs/src/runtime/abi/attention.rs.h"
#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

using AttentionKernel = Kernel<AttentionArguments>;

}  // namespace cutlass_rs
