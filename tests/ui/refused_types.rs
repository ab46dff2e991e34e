use cutlass_rs::Gemm;
use cutlass_rs::config::*;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::quant::Nvfp4;

type Hopper = Sm90<Pingpong, Tile<64, 128, 256>, Cluster<1, 1>>;

fn main() {
    let context = CudaContext::new(0).unwrap();
    Gemm::builder::<Nvfp4>().config::<Hopper>().build(&context).unwrap();
}
