use cutlass_rs::Gemm;
use cutlass_rs::config::*;
use cutlass_rs::half::f16;

type Wide = Sm100<TwoSm, Tile<256, 128, 64>, Cluster<2, 1>, Stages<4>>;

fn main() {
    let kernels = Gemm::builder::<f16>().output::<f32>().with_source().config::<Wide>().kernels(Target::Sm100a);
    assert_eq!(kernels.unwrap()[0].to_string(), "sm100_2sm_256x128x64_c2x1_s4_f16_f16_f32_rcr_source");
}
