use cutlass_rs::Gemm;
use cutlass_rs::config::*;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::half::bf16;

// Four stages fit, until the buffers for C are added.
type Wide = Sm100<OneSm, Tile<128, 256, 64>, Cluster<1, 1>, Stages<4>>;

fn main() {
    let context = CudaContext::new(0).unwrap();
    Gemm::builder::<bf16>().config::<Wide>().with_source().build(&context).unwrap();
}
