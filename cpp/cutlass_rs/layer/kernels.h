// The interfaces of the small kernels between a layer's products.
#pragma once

#include "cutlass-rs/src/runtime/abi/layer.rs.h"
#include "cutlass_rs/common/kernel.h"

namespace cutlass_rs {

using NormKernel = Kernel<NormArguments>;
using RoutingKernel = Kernel<RoutingArguments>;

}  // namespace cutlass_rs
