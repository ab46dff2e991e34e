// A kernel of CUTLASS's GemmUniversal over an array mainloop, for any architecture. Its
// problems are in the tables that `group_setup.h` has filled.
#pragma once

#include <cutlass/gemm/group_array_problem_shape.hpp>

#include "cutlass_rs/gemm/dense.h"
#include "cutlass_rs/gemm/given_params.h"
#include "cutlass_rs/gemm/group_tables.h"

namespace cutlass_rs {

// What CUTLASS's adapters need of an epilogue that has no TMA descriptors.
template <class Spec>
struct TableEpilogue : GivenParams<const Ending<Spec>*> {
  using ElementC = typename Spec::ElementC;
  using ElementD = typename Spec::ElementD;
  using StrideD = cutlass::detail::TagToStrideC_t<typename Spec::LayoutD*>;
  using StrideC = StrideD;
  using InternalStrideD = cute::remove_pointer_t<StrideD>;
  using InternalStrideC = InternalStrideD;
  using DispatchPolicy = cutlass::epilogue::PtrArrayNoSmemWarpSpecialized;
  struct SharedStorage {};

  __device__ explicit TableEpilogue(const Ending<Spec>* const& endings) : endings_(endings) {}

 protected:
  template <class Coordinates>
  __device__ const Ending<Spec>& ending(Coordinates tile) const {
    return endings_[cute::get<3>(tile)];
  }

 private:
  const Ending<Spec>* const& endings_;
};

// The base of each architecture's epilogue, which adds `store`. Their threads write D themselves,
// so a new problem costs them no descriptor.
template <class Spec, template <class> class Adapter, class Storage>
struct GroupedEpilogue : Adapter<TableEpilogue<Spec>> {
  using Base = Adapter<TableEpilogue<Spec>>;
  using TensorStorage = Storage;

  __device__ GroupedEpilogue(const typename Base::Params& params, TensorStorage&) : Base(params) {}

  template <bool = false, class Pipeline, class State, class... Unused>
  __device__ State load(Pipeline, State state, const Unused&...) {
    return state;
  }
};

// Collectives has an architecture's mainloop and epilogue.
template <class Spec, class Collectives>
class Grouped {
  using Mainloop = typename Collectives::Mainloop;
  using Gemm = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<GroupShape>,
                                                    Mainloop, typename Collectives::Epilogue>;
  using Tables = GroupTables<Spec>;

 public:
  using Params = typename Gemm::Params;
  static constexpr int kThreads = Gemm::MaxThreadsPerBlock;
  static constexpr int kMinBlocks = Gemm::MinBlocksPerMultiprocessor;
  static constexpr int kSharedBytes = Gemm::SharedStorageSize;
  static constexpr int kStages = Mainloop::DispatchPolicy::Stages;

  static_assert(kSharedBytes <= cutlass::arch::sm100_smem_capacity_bytes, "too much shared memory");

  static __device__ __forceinline__ void run(const Params& params, char* shared) {
    // CUTLASS 4.3.5 reads the first shapes before its own wait.
    wait_for_previous_kernel();
    Gemm{}(params, shared);
  }

  // Enough wherever the workspace starts.
  static size_t workspace_bytes(ProductArguments arguments) {
    arguments.workspace = 0;
    const Tables tables(arguments);
    return Tables::kAlignment + tables.end + Gemm::get_workspace_size(translate(arguments, tables));
  }

  static Params params(const ProductArguments& arguments) {
    const Tables tables(arguments);
    return Gemm::to_underlying_arguments(translate(arguments, tables),
                                         reinterpret_cast<void*>(tables.end));
  }

  static dim3 grid(const Params& params) { return Gemm::get_grid_shape(params); }

 private:
  template <class Operand, class Element, class Stride>
  static void translate_operand(const Operand& from, const Element**& pointers, Stride*& strides) {
    static_assert(sizeof(Stride) == sizeof(*from.lds), "its other strides are constants");
    pointers = reinterpret_cast<const Element**>(from.addresses);
    strides = reinterpret_cast<Stride*>(from.lds);
  }

  static typename Gemm::Arguments translate(const ProductArguments& from, const Tables& tables) {
    typename Gemm::Arguments to;
    to.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
    to.problem_shape = {from.problem.batch, tables.shapes, nullptr};
    // Without the count, sm100 gets an empty grid and no room for its descriptors.
    to.hw_info.sm_count = from.sm_count;
    to.hw_info.max_active_clusters = from.max_active_clusters;
    translate_operand(tables.a, to.mainloop.ptr_A, to.mainloop.dA);
    translate_operand(tables.b, to.mainloop.ptr_B, to.mainloop.dB);
    Collectives::translate(from, tables, to.mainloop);
    to.epilogue = tables.endings;

    // The swizzle stays at one, since CUTLASS 4.3.5 gets it wrong for groups.
    using Raster = cutlass::gemm::kernel::detail::RasterOrderOptions;
    to.scheduler.raster_order = from.raster_along_m ? Raster::AlongM : Raster::AlongN;
    return to;
  }
};

}  // namespace cutlass_rs
