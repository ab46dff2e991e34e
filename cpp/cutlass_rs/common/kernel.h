// The whole interface between Rust and a kernel.
#pragma once

#include <cstddef>

#include "cutlass-rs/src/runtime/abi/structs.rs.h"

namespace cutlass_rs {

// The host half of a kernel: pure functions from a problem to the bytes of a launch. Rust loads the
// device half and launches it, so nothing here touches a stream, a context or the CUDA runtime.
//
// Precompiled kernels are called through this vtable. Changing it needs a new manifest format.
template <class Arguments>
class Kernel {
 public:
  virtual Traits traits() const noexcept = 0;
  virtual std::size_t workspace_bytes(const Arguments& arguments) const noexcept = 0;
  virtual void prepare(const Arguments& arguments, const Driver& driver,
                       Launch& launch) const noexcept = 0;

 protected:
  // Kernels are statics, and nobody deletes one.
  ~Kernel() = default;
};

using ProductKernel = Kernel<ProductArguments>;
using QuantizerKernel = Kernel<QuantizerArguments>;
using CustomKernel = Kernel<CustomArguments>;

// A gated weight has this many gate rows, then as many up rows, and so on.
constexpr int kGateRun = int(Constant::GateRun);

}  // namespace cutlass_rs
