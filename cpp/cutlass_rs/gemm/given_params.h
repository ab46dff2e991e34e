// What CUTLASS asks of a part of a kernel whose parameters are its arguments, as they were given.
#pragma once

#include <cutlass/cutlass.h>

namespace cutlass_rs {

template <class Given>
struct GivenParams {
  using Arguments = Given;
  using Params = Given;

  template <class Shape>
  static Params to_underlying_arguments(const Shape&, const Arguments& from, void*) {
    return from;
  }

  template <class... Unused>
  static size_t get_workspace_size(const Unused&...) {
    return 0;
  }

  template <class... Unused>
  static cutlass::Status initialize_workspace(const Unused&...) {
    return cutlass::Status::kSuccess;
  }
};

}  // namespace cutlass_rs
