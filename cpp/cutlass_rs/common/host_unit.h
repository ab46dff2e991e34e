// What the host half of a generated file starts with.
#pragma once

// nvcc makes every file register its device code with the CUDA runtime. This one has none.
extern "C" {
static void** __cudaRegisterFatBinary(void*) { return nullptr; }
static void __cudaRegisterFatBinaryEnd(void**) {}
static void __cudaUnregisterFatBinary(void**) {}
static char __cudaInitModule(void**) { return 0; }
}

#include <cstring>
#include <tuple>

#include "cutlass_rs/common/hooks.h"

namespace cutlass_rs {

// Adapts a family's static functions to the Kernel interface. `Arguments` is the struct that the
// unit's manifest names, so a family that reads another does not compile.
template <class Arguments, class Family>
class HostKernel final : public Kernel<Arguments> {
  using Params = typename Family::Params;
  static_assert(sizeof(Params) <= sizeof(Launch::params) && alignof(Params) <= alignof(Launch));

 public:
  Traits traits() const noexcept override {
    return {Family::kThreads, Family::kSharedBytes, Family::kStages, sizeof(Params)};
  }

  std::size_t workspace_bytes(const Arguments& arguments) const noexcept override {
    return Family::workspace_bytes(arguments);
  }

  void prepare(const Arguments& arguments, const Driver& driver,
               Launch& launch) const noexcept override {
    hooks::call = {&driver, &launch};
    const Params params = Family::params(arguments);
    std::memcpy(launch.params.data(), &params, sizeof(Params));
    const dim3 grid = Family::grid(params);
    launch.grid = {grid.x, grid.y, grid.z};
  }
};

// The kernel at `index` among a file's kernels.
template <class Arguments, class... Families>
const Kernel<Arguments>* host_kernel(std::size_t index) {
  static const std::tuple<HostKernel<Arguments, Families>...> kernels;
  const Kernel<Arguments>* table[] = {&std::get<HostKernel<Arguments, Families>>(kernels)...};
  return table[index];
}

}  // namespace cutlass_rs
