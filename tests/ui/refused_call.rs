use cutlass_rs::cudarc::driver::CudaSlice;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Blockwise, Scaled};
use cutlass_rs::{Gemm, MatMut, MatRef, Matmul, Plain, RowMajor};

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

fn bias_on_integer_sums<'a>(matmul: Matmul<'a, i32, RowMajor, Plain>, bias: &'a CudaSlice<f32>) {
    let _ = matmul.bias(bias);
}

fn output_scale_without_fp8<'a>(matmul: Matmul<'a, bf16, RowMajor, Plain>, scale: &'a CudaSlice<f32>) {
    let _ = matmul.output_scale(scale);
}

fn no_scales<'a>(gemm: &'a Gemm<Scaled<F8E4M3>>, x: MatRef<'a, F8E4M3>, w: MatRef<'a, Scaled<F8E4M3>>, y: MatMut<'a, bf16>) {
    let _ = gemm.matmul(x, w.t(), y);
}

fn tokens_scaled_like_weights<'a>(gemm: &'a Gemm<Blockwise>, w: MatRef<'a, Blockwise>, y: MatMut<'a, bf16>) {
    let _ = gemm.matmul(w, w.t(), y);
}

fn main() {}
