use cutlass_rs::config::*;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::Blockwise;
use cutlass_rs::Gemm;

const BF16: Signature = Gemm::<bf16>::SIGNATURE;
const F32: Signature = Signature::new(DataType::F32, DataType::Tf32);
const TF32_N_MAJOR: Signature = Signature::new(DataType::Tf32, DataType::F32).with_orders(Order::RowMajor, Order::RowMajor, Order::RowMajor);

type One = Cluster<1, 1>;

const TYPES: KernelSpec = KernelSpec::expect(F32, <Sm90<Pingpong, Tile<64, 64, 32>, One>>::CONFIG);
const TILE_M_SM90: KernelSpec = KernelSpec::expect(BF16, <Sm90<Pingpong, Tile<100, 64, 64>, One>>::CONFIG);
const TILE_M_SM100: KernelSpec = KernelSpec::expect(BF16, <Sm100<OneSm, Tile<256, 128, 64>, One>>::CONFIG);
const TILE_N: KernelSpec = KernelSpec::expect(BF16, <Sm100<TwoSm, Tile<256, 24, 64>, Cluster<2, 1>>>::CONFIG);
const TILE_K: KernelSpec = KernelSpec::expect(BF16, <Sm90<Pingpong, Tile<64, 64, 40>, One>>::CONFIG);
const WARPGROUPS: KernelSpec = KernelSpec::expect(BF16, <Sm90<Cooperative, Tile<192, 64, 64>, One>>::CONFIG);
const CLUSTER_SIZE: KernelSpec = KernelSpec::expect(BF16, <Sm100<OneSm, Tile<128, 128, 64>, Cluster<4, 8>>>::CONFIG);
const PAIRING: KernelSpec = KernelSpec::expect(BF16, <Sm100<TwoSm, Tile<256, 128, 64>, One>>::CONFIG);
const MULTICAST: KernelSpec = KernelSpec::expect(BF16, <Sm90<Pingpong, Tile<64, 8, 64>, Cluster<16, 1>>>::CONFIG);
const LAYOUT: KernelSpec = KernelSpec::expect(TF32_N_MAJOR, <Sm100<OneSm, Tile<128, 48, 32>, One>>::CONFIG);
const SWIZZLE: KernelSpec = KernelSpec::expect(BF16, <Sm90<Pingpong, Tile<64, 40, 64>, One>>::CONFIG);
const ALIGNMENT: KernelSpec = KernelSpec::expect(BF16, <Sm80<Tile<128, 128, 32>, MaxStages, 6>>::CONFIG);
const STREAM_K: KernelSpec = KernelSpec::expect(BF16, <StreamK<Sm90<Pingpong, Tile<64, 64, 64>, One>>>::CONFIG);
const GATING: KernelSpec = KernelSpec::expect(BF16.with_gating(true), <Sm90<Pingpong, Tile<64, 24, 64>, One>>::CONFIG);
const SCALES: KernelSpec = KernelSpec::expect(Gemm::<Blockwise>::SIGNATURE, <Sm100<OneSm, Tile<128, 256, 128>, One>>::CONFIG);
const TENSOR_MEMORY: KernelSpec = KernelSpec::expect(BF16, <Sm100<OneSm, Tile<128, 384, 64>, One>>::CONFIG);
const REGISTER_FILE: KernelSpec = KernelSpec::expect(BF16, <Sm90<Pingpong, Tile<128, 256, 64>, One>>::CONFIG);
const CONSUMER: KernelSpec = KernelSpec::expect(BF16, <Sm90<WarpSpecialized, Tile<128, 256, 64>, One>>::CONFIG);
const STAGES: KernelSpec = KernelSpec::expect(BF16, <Sm90<Pingpong, Tile<64, 64, 64>, One, Stages<1>>>::CONFIG);
const SHARED_MEMORY: KernelSpec = KernelSpec::expect(BF16, <Sm100<OneSm, Tile<128, 128, 64>, One, Stages<7>>>::CONFIG);

fn main() {}
