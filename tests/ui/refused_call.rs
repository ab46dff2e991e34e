use cutlass_rs::cudarc::driver::CudaSlice;
use cutlass_rs::half::bf16;
use cutlass_rs::{Gemm, MatMut, MatRef};

fn weights_not_transposed(gemm: &Gemm<bf16>, x: MatRef<bf16>, w: MatRef<bf16>, y: MatMut<bf16>) {
    let _ = gemm.matmul(x, w, y);
}

fn no_source(gemm: &Gemm<bf16>, x: MatRef<bf16>, w: MatRef<bf16>, y: MatMut<bf16>) {
    let _ = gemm.matmul(x, w.t(), y).accumulate(1.0);
}

fn output_is_an_input(gemm: &Gemm<bf16>, buffer: &mut CudaSlice<bf16>) {
    let x = MatRef::row_major(buffer, 8, 8).unwrap();
    let _ = gemm.matmul(x, x.t(), MatMut::row_major(buffer, 8, 8).unwrap());
}

fn main() {}
