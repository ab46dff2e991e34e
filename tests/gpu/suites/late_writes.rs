//! A launch starts before the previous kernel ends, and that kernel may still be writing a vector.
//! Each vector here starts as zeros. A sum of 128 ones, times the `f32` that replaces them, is 128.25
//! and is stored as 128.

use anyhow::Result;
use cudarc::driver::CudaSlice;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Blockwise, Checkpoint, Groupwise, Quantized, Scaled};
use cutlass_rs::{Element, Gemm, MatMut, MatRef};

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

const K: usize = 128;

pub fn trials(backend: Backend) -> Vec<Trial> {
    macro_rules! named {
        ($($test:ident: $inputs:ty),+) => {[$({
            let name = concat!("late::", stringify!($test));
            backend.automatic_trial(name, Gemm::<$inputs>::SIGNATURE, $test)
        }),+]};
    }
    let trials =
        named![bias_and_alpha: bf16, row_scales: Scaled<F8E4M3>, block_scales: Blockwise<F8E4M3>];
    trials.into_iter().flatten().collect()
}

/// M and N, of a few tokens and of many.
fn sizes(rig: &Rig) -> [(usize, usize); 2] {
    if rig.backend.is_emulated() { [(8, 256), (300, 256)] } else { [(8, 4096), (1024, 4096)] }
}

/// Calls `launch` with an M×N output and with `len` elements that are about to become ones.
fn expect<T: Element>(
    rig: &Rig,
    expected: usize,
    [m, n, len]: [usize; 3],
    launch: impl FnOnce(MatMut<'_, bf16>, &CudaSlice<T>) -> cutlass_rs::Result<()>,
) -> Result<()> {
    let (mut late, mut y) = (rig.stream.alloc_zeros(len)?, rig.upload(m * n, |_| f32::NAN)?);
    rig.fill_late(&mut late, 1.0)?;
    launch(MatMut::row_major(&mut y, m, n)?, &late)?;
    rig.expect_all(&y, expected as f32)
}

fn bias_and_alpha(rig: &Rig) -> Result<()> {
    let gemm = rig.automatic(Gemm::builder::<bf16>())?;
    for (m, n) in sizes(rig) {
        let ones = rig.upload(m.max(n) * K, |_| 1.0)?;
        let (x, w) = (MatRef::row_major(&ones, m, K)?, MatRef::row_major(&ones, n, K)?);
        expect::<bf16>(rig, K + 1, [m, n, n], |mut y, bias| {
            gemm.matmul(x, w.t(), y.reborrow()).bias(bias).launch(&rig.stream)
        })?;
        expect(rig, K, [m, n, 1], |mut y, alpha| {
            gemm.matmul(x, w.t(), y.reborrow()).device_alpha(alpha).launch(&rig.stream)
        })?;
    }
    Ok(())
}

/// 1 in E4M3.
const ONE: u8 = 0x38;

fn row_scales(rig: &Rig) -> Result<()> {
    let (gemm, one) =
        (rig.automatic(Gemm::builder::<Scaled<F8E4M3>>())?, rig.stream.clone_htod(&[1.0])?);
    for (m, n) in sizes(rig) {
        let ones = rig.stream.clone_htod(&vec![F8E4M3::from_bits(ONE); m.max(n) * K])?;
        let (x, w) = (MatRef::row_major(&ones, m, K)?, MatRef::row_major(&ones, n, K)?);
        expect(rig, K, [m, n, m], |mut y, late| {
            gemm.matmul(x.with_scales(late)?, w.with_scales(&one)?.t(), y.reborrow())
                .launch(&rig.stream)
        })?;
        expect(rig, K, [m, n, n], |mut y, late| {
            gemm.matmul(x.with_scales(&one)?, w.with_scales(late)?.t(), y.reborrow())
                .launch(&rig.stream)
        })?;
    }
    Ok(())
}

fn block_scales(rig: &Rig) -> Result<()> {
    let gemm = rig.automatic(Gemm::builder::<Blockwise>())?;
    for (m, n) in sizes(rig) {
        let tokens = Checkpoint::<Groupwise>::new(m, K, vec![ONE; m * K], vec![1.0; m])?;
        let x = Quantized::upload(&rig.stream, &tokens)?;
        let ones = rig.stream.clone_htod(&vec![F8E4M3::from_bits(ONE); n * K])?;
        let w = MatRef::row_major(&ones, n, K)?;
        expect(rig, K, [m, n, n / 128], |mut y, late| {
            gemm.matmul(x.view(), w.with_block_scales(late)?.t(), y.reborrow()).launch(&rig.stream)
        })?;
    }
    Ok(())
}
