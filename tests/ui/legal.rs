use cutlass_rs::Gemm;
use cutlass_rs::config::*;
use cutlass_rs::half::f16;
use cutlass_rs::quant::Nvfp4;

type Wide = Sm100<TwoSm, Tile<256, 128, 64>, Cluster<2, 1>, Stages<4>>;
type Deep = Sm100<TwoSm, Tile<256, 128, 256>, Cluster<2, 1>, Stages<4>>;

fn main() {
    let kernels = Gemm::builder::<f16>().output::<f32>().with_source().config::<Wide>().kernels(Target::Sm100a);
    assert_eq!(kernels.unwrap()[0].to_string(), "sm100_2sm_256x128x64_c2x1_s4_f16_f16_f32_rcr_source");

    let kernels = Gemm::builder::<Nvfp4>().gated().config::<Deep>().kernels(Target::Sm100a);
    assert_eq!(kernels.unwrap()[0].to_string(), "sm100_2sm_256x128x256_c2x1_s4_direct_e2m1_e2m1_bf16_rcr_nvfp4_gated");

    let kernels = Gemm::builder::<Nvfp4>().output::<Nvfp4>().config::<Sm120<Tile<128, 128, 128>>>().kernels(Target::Sm121a);
    assert_eq!(kernels.unwrap()[0].to_string(), "sm120_blockscaled_128x128x128_c1x1_s4_e2m1_e2m1_e2m1_rcr_nvfp4");
}
