// The arithmetic of steps 3 and 4. Four warps each keep a quarter of the tile's sums, and multiply
// 16×8×16 at a time on the tensor cores.
class WarpSums {
  using Mma = decltype(make_tiled_mma(SM80_16x8x16_F32BF16BF16F32_TN{}, Layout<Shape<_2, _2>>{},
                                      Tile<_32, _32, _16>{}));
  // One instruction brings a warp four 8×8 squares, laid out as mma.sync takes them.
  using LoadMatrix = Copy_Atom<SM75_U32x4_LDSM_N, bf16>;

 public:
  static constexpr int kThreads = size(Mma{});

  __device__ WarpSums() { clear(sums_); }

  template <class XSlab, class WSlab>
  __device__ void add_product(XSlab x, WSlab w) {
    const auto mine = Mma{}.get_slice(threadIdx.x);
    Tensor a = mine.partition_fragment_A(x);
    Tensor b = mine.partition_fragment_B(w);
    const auto load_a = make_tiled_copy_A(LoadMatrix{}, Mma{}).get_slice(threadIdx.x);
    const auto load_b = make_tiled_copy_B(LoadMatrix{}, Mma{}).get_slice(threadIdx.x);
    CUTE_UNROLL
    for (int i = 0; i < size<2>(a); ++i) {
      copy(LoadMatrix{}, load_a.partition_S(x)(_, _, i), load_a.retile_D(a)(_, _, i));
      copy(LoadMatrix{}, load_b.partition_S(w)(_, _, i), load_b.retile_D(b)(_, _, i));
      gemm(Mma{}, a(_, _, i), b(_, _, i), sums_);
    }
  }

  template <class Y>
  __device__ void store_to(Y tile) const {
    store(sums_, Mma{}.get_slice(threadIdx.x).partition_C(tile));
  }

 private:
  decltype(partition_fragment_C(Mma{}, TileShape{})) sums_;
};
