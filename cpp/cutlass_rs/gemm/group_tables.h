// The tables through which a grouped kernel finds its problems. They lie at the start of the
// workspace, and the setup kernel fills them.
#pragma once

#include <cute/layout.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>

#include "cutlass_rs/common/kernel.h"
#include "cutlass_rs/epilogue/direct_store.h"
#include "cutlass_rs/gemm/inputs.h"

namespace cutlass_rs {

using GroupShape = cute::Shape<int, int, int>;

// The mainloops cannot run zero steps, so a K of zero becomes one step over a few zeros.
template <class Spec>
__host__ __device__ int depth(const Problem& problem) {
  return problem.k > 0 ? problem.k : kLeastDepth<Spec>;
}

// Blackwell's mainloops take a layout for each operand's scales along K. Spec::ScaleLayouts is one
// of these three, and makes that of the tokens or of the channels.
struct NoScaleLayouts {
  template <class Spec, bool OfChannels>
  static __host__ __device__ char make(const Blocks&, int, int) {
    return 0;
  }
};

template <int Group>
struct MicroScaleLayouts {
  template <class Spec, bool OfChannels>
  static __host__ __device__ auto make(const Blocks&, int rows, int k) {
    using Config = cutlass::detail::Sm1xxBlockScaledConfig<Group>;
    return Config::tile_atom_to_shape_SFA(cute::make_shape(rows, 1, k, 1));
  }
};

struct BlockwiseScaleLayouts {
  template <class Spec, bool OfChannels>
  static __host__ __device__ auto make(const Blocks& scales, int rows, int k) {
    using namespace cute;
    constexpr int kRows = !OfChannels ? 1 : (Spec::kGated ? kGateRun : 128);
    // CUTLASS loads scales that it knows to be adjacent in vectors, and an expert's tokens start
    // anywhere. So their stride is a run-time one.
    const auto row_stride = conditional_return<kRows == kGateRun>(_1{}, int{scales.row_stride});
    return make_layout(
        make_shape(make_shape(Int<kRows>{}, ceil_div(rows, kRows)),
                   make_shape(_128{}, ceil_div(k, 128)), 1),
        make_stride(make_stride(_0{}, row_stride), make_stride(_0{}, int{scales.group_stride}), 0));
  }
};

template <class Spec>
struct GroupTables {
  // What CUTLASS's array mainloops read of A or of B.
  template <bool OfChannels>
  struct Operand {
    using ScaleLayout = decltype(Spec::ScaleLayouts::template make<Spec, OfChannels>({}, 0, 0));

    uint64_t* addresses;
    int64_t* lds;
    uint64_t* scales;
    ScaleLayout* scale_layouts;

    __device__ void write(int group, const Problem& problem) const {
      constexpr bool kIsA = OfChannels == Spec::kSwapped;
      const Matrix& matrix = kIsA ? problem.a : problem.b;
      const Blocks& blocks = OfChannels ? problem.channel_blocks : problem.token_blocks;
      addresses[group] = matrix.address;
      lds[group] = matrix.ld;
      if constexpr (!std::is_same_v<typename Spec::ScaleLayouts, NoScaleLayouts>) {
        scales[group] = blocks.address;
        scale_layouts[group] = Spec::ScaleLayouts::template make<Spec, OfChannels>(
            blocks, kIsA ? problem.m : problem.n, depth<Spec>(problem));
      }
    }
  };

  GroupShape* shapes;
  // What the TMA descriptors get: the same, unless A and B are only those zeros.
  GroupShape* loaded_shapes;
  Operand<Spec::kSwapped> a;
  Operand<!Spec::kSwapped> b;
  Ending<Spec>* endings;
  // This crate's own mainloops find their scales along K through these.
  Problem* problems;
  // Each expert's first row of the tokens.
  int* first_rows;
  // The tokens' microscales again, with each expert's starting a tile.
  uint64_t padded_scales;
  // The first address that is left for CUTLASS.
  uint64_t end;

  // TMA descriptors follow the tables.
  static constexpr uint64_t kAlignment = 128;

  explicit GroupTables(const ProductArguments& arguments) : end(aligned(arguments.workspace)) {
    const Problem& from = arguments.problem;
    const auto place = [&](auto*&... tables) {
      ((tables = static_cast<std::decay_t<decltype(tables)>>(take(from.batch * sizeof(*tables)))),
       ...);
    };
    place(shapes, loaded_shapes, endings, problems, first_rows);
    place(a.addresses, a.lds, a.scales, a.scale_layouts);
    place(b.addresses, b.lds, b.scales, b.scale_layouts);
    padded_scales = end;
    if constexpr (kIsMicroscaled<Spec>) {
      // A list has no tokens of its own.
      const uint64_t tokens = Spec::kSwapped ? from.n : from.m;
      const uint64_t tiles_in_row = scale_tiles<Spec>(from.k);
      if (tokens > 0) take((tokens / kScaleTileRows + from.batch) * tiles_in_row * kScaleTileBytes);
    }
  }

  // A problem with no rows or no columns has no tiles, so only its shape is read. sm120's mainloop
  // also starts from the first problem's layouts of scales.
  __device__ void write(int group, const Problem& problem) const {
    shapes[group] = {problem.m, problem.n, depth<Spec>(problem)};
    if ((problem.m == 0 || problem.n == 0) && !(kIsMicroscaled<Spec> && group == 0)) return;
    loaded_shapes[group] = problem.k > 0 ? GroupShape{problem.m, problem.n, problem.k}
                                         : GroupShape{1, 1, depth<Spec>(problem)};
    a.write(group, problem);
    b.write(group, problem);
    endings[group] = {Fusion<Spec>(problem), DirectStore<Spec>(problem)};
    if constexpr (Spec::kScaleGroup != 0) problems[group] = problem;
  }

 private:
  static uint64_t aligned(uint64_t address) { return (address + kAlignment - 1) & -kAlignment; }

  void* take(uint64_t bytes) {
    const uint64_t start = end;
    end = aligned(end + bytes);
    return reinterpret_cast<void*>(start);
  }
};

}  // namespace cutlass_rs
