// The loop of steps 2 and 3. All threads copy the next slabs with cp.async, which passes through no
// register, while they multiply the ones that have arrived.
struct Shared {
  Staged<kTileM> x;
  Staged<kTileN> w;
};

// Calls `multiply` with each stage in turn, once it holds the next slabs of this block's tile.
template <int Threads, class Multiply>
__device__ void for_each_stage(const Operands& all, Shared& shared, Multiply multiply) {
  // Eight threads cover a slab's row, 16 bytes each.
  const auto loader = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, bf16>{},
                                      make_layout(Shape<Int<Threads / 8>, _8>{}, LayoutRight{}),
                                      Layout<Shape<_1, _8>>{});
  const auto mine = loader.get_slice(threadIdx.x);
  Tensor x_from = mine.partition_S(slabs<kTileM>(matrix(all.x, all.m, all.k), blockIdx.x));
  Tensor w_from = mine.partition_S(slabs<kTileN>(matrix(all.w, all.n, all.k), blockIdx.y));
  Tensor x_to = mine.partition_D(shared.x.indexed());
  Tensor w_to = mine.partition_D(shared.w.indexed());

  const int steps = all.k / kTileK;
  const auto load = [&](int step) {
    if (step < steps) {
      copy(loader, x_from(_, _, _, step), x_to(_, _, _, step % kStages));
      copy(loader, w_from(_, _, _, step), w_to(_, _, _, step % kStages));
    }
    cp_async_fence();
  };

  for (int step = 0; step < kStages - 1; ++step) load(step);
  for (int step = 0; step < steps; ++step) {
    cp_async_wait<kStages - 2>();
    // Every thread's part of this stage has now arrived, and all have finished with the last stage.
    __syncthreads();
    load(step + kStages - 1);
    multiply(step % kStages);
  }
}
