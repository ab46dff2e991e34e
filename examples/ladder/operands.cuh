// What every step shares. It computes Y = X·Wᵀ, with all three row-major, in whole tiles.
// Rust defines kTileM, kTileN, kTileK, kStages and kSms.
#include <cutlass/numeric_conversion.h>

using namespace cute;
using bf16 = cutlass::bfloat16_t;

template <class T>
__host__ __device__ auto matrix(T* data, int rows, int columns) {
  return make_tensor(make_gmem_ptr(data), make_shape(rows, columns), LayoutRight{});
}

// What a block loads of X or of W in one step along K.
template <int Rows>
using Slab = Shape<Int<Rows>, Int<kTileK>>;

// All that the tile at `index` needs of X or of W, as (Rows, kTileK, steps).
template <int Rows, class Matrix>
__device__ auto slabs(Matrix matrix, int index) {
  return local_tile(matrix, Slab<Rows>{}, make_coord(index, _));
}

// The slabs in shared memory, as (Rows, kTileK, kStages). The swizzle spreads a column's 16-byte
// pieces over all the banks.
template <int Rows>
using Stages = decltype(tile_to_shape(GMMA::Layout_K_SW128_Atom<bf16>{},
                                      append(Slab<Rows>{}, Int<kStages>{})));

template <int Rows>
struct alignas(1024) Staged {
  bf16 elements[cosize_v<Stages<Rows>>];

  __device__ auto tensor() { return make_tensor(make_smem_ptr(elements), Stages<Rows>{}); }
  // The same, in the form that is quickest for threads to index.
  __device__ auto indexed() { return as_position_independent_swizzle_tensor(tensor()); }
};

using TileShape = Shape<Int<kTileM>, Int<kTileN>>;

// Rounds a thread's sums, and writes them to its part of Y.
template <class Sums, class Part>
__device__ void store(const Sums& sums, Part part) {
  Tensor rounded = make_fragment_like<bf16>(sums);
  CUTE_UNROLL
  for (int i = 0; i < size(sums); ++i) rounded(i) = bf16(sums(i));
  copy_aligned(rounded, part);
}

struct Operands {
  const bf16 *x, *w;
  bf16* y;
  int m, n, k;

  // A block for each tile.
  dim3 grid() const { return dim3(m / kTileM, n / kTileN); }

  __device__ auto tile_of_y(int row, int column) const {
    return local_tile(matrix(y, m, n), TileShape{}, make_coord(row, column));
  }
};
