// The whole interface between Rust and a kernel.
#pragma once

#include <cstddef>

#include "cutlass-rs/src/kernel/abi.rs.h"

namespace cutlass_rs {

// The host half of a kernel: pure functions from a problem to the bytes of a launch. Rust loads the
// device half and launches it, so nothing here touches a stream, a context or the CUDA runtime.
//
// Precompiled kernels are called through this vtable. Changing it needs a new manifest format.
class Kernel {
 public:
  virtual Traits traits() const noexcept = 0;
  virtual std::size_t workspace_bytes(const Arguments& arguments) const noexcept = 0;
  virtual void prepare(const Arguments& arguments, Launch& launch) const noexcept = 0;

 protected:
  // Kernels are statics, and nobody deletes one.
  ~Kernel() = default;
};

}  // namespace cutlass_rs
