// A block stages its slabs in shared memory, and each thread keeps 8×8 sums in registers. A number
// from global memory is now used 128 times, and one from shared memory 8 times.
struct Kernel : Operands {
  static constexpr int kThreads = 256, kSharedBytes = sizeof(Shared);

  __device__ void run(char* memory) const {
    auto& shared = *reinterpret_cast<Shared*>(memory);
    // The threads form a square, and each has every 16th row and column of the tile.
    const auto threads = make_layout(Shape<_16, _16>{}, LayoutRight{});
    Tensor xs = local_partition(shared.x.indexed(), threads, threadIdx.x, Step<_1, X>{});
    Tensor ws = local_partition(shared.w.indexed(), threads, threadIdx.x, Step<X, _1>{});
    Tensor ys = local_partition(tile_of_y(blockIdx.x, blockIdx.y), threads, threadIdx.x);
    Tensor sums = make_tensor<float>(shape(ys));
    clear(sums);

    for_each_stage<kThreads>(*this, shared, [&](int stage) {
      CUTE_NO_UNROLL
      for (int piece = 0; piece < kTileK / 8; ++piece) {
        Tensor a = widen(xs(_, _, stage), piece);
        Tensor b = widen(ws(_, _, stage), piece);
        gemm(a, b, sums);
      }
    });
    store(sums, ys);
  }

  // Eight elements of each row, by one 16-byte load each, as floats.
  template <class Rows>
  static __device__ auto widen(Rows rows, int piece) {
    const auto extents = make_shape(size<0>(rows), _8{});
    Tensor narrow = make_tensor<bf16>(extents, LayoutRight{});
    copy_aligned(local_tile(rows, extents, make_coord(0, piece)), narrow);
    Tensor wide = make_tensor_like<float>(narrow);
    CUTE_UNROLL
    for (int i = 0; i < size(wide); ++i) wide(i) = float(narrow(i));
    return wide;
  }
};
