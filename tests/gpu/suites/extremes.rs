//! The ends of each type's range, through a product.

use anyhow::{Result, ensure};
use cutlass_rs::config::{DataType, Signature};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::quant::Scaled;
use cutlass_rs::{ColMajor, Gemm, MatMut, MatRef, RowMajor, Shape};
use cutlass_rs_support::samples;

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::ErasedGemm;
use crate::harness::kernels;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::number::encode;
use crate::oracle::problem::{Fusion, Problem, Values};
use crate::suites::sweep;

type Fp8 = Scaled<F8E4M3>;

pub fn trials(backend: Backend) -> Vec<Trial> {
    let mut trials = Vec::new();
    for line in ["bf16 bf16 rcr", "e4m3 bf16 rcr scaled", "e4m3 bf16 rcr blockwise"] {
        let (name, signature) =
            (format!("extremes::{}", line.replace(' ', "_")), samples::signature(line));
        trials.extend(backend.automatic_trial(&name, signature, move |rig| {
            let gemm = ErasedGemm::build(backend, signature, None, &rig.context)?;
            problems(backend).iter().try_for_each(|problem| check(&gemm, &rig.stream, problem))
        }));
    }
    // E5M2 has infinities, and an FP8 output saturates them.
    let is_wanted =
        |Signature { a, d, gated, .. }| (a == DataType::E5m2 || d.bits() == 8) && !gated;
    for spec in
        kernels::under_test(backend.arch()).into_iter().filter(|spec| is_wanted(spec.signature()))
    {
        let test = move || sweep::solve(backend, spec, &problems(backend));
        trials.push(backend.kernel_trial("extremes", spec, test));
    }
    trials.extend(backend.automatic_trial(
        "small_fp8_products_survive_beside_large_ones",
        Gemm::<Fp8>::SIGNATURE,
        small_fp8_products_survive_beside_large_ones,
    ));
    if !backend.is_emulated() {
        trials.extend(backend.automatic_trial(
            "the_longest_int8_sum_fits",
            samples::signature("i8 i32 rcc"),
            the_longest_int8_sum_fits,
        ));
    }
    trials
}

fn problems(backend: Backend) -> Vec<Problem> {
    let activations = if backend.is_emulated() { 1 } else { Fusion::ACTIVATIONS.len() };
    let mut problems = Vec::new();
    for m in [16, 300] {
        problems.extend(Fusion::ACTIVATIONS[..activations].iter().map(|&activation| Problem {
            values: Values::Extremes,
            fusion: Fusion { activation: Some(activation), output_scale: None, ..Fusion::NONE },
            ..Problem::new(Shape::new(m, 72, 120))
        }));
    }
    problems
}

/// The sum is 2¹⁶, then 128 ones, then -2¹⁶. In 14 bits the ones would vanish.
fn small_fp8_products_survive_beside_large_ones(rig: &Rig) -> Result<()> {
    let (gemm, n, k) = (rig.automatic(Gemm::builder::<Fp8>())?, 128, 384);
    let rows = |count: usize, last: f64| {
        let number = |index| match index % k {
            0 => 256.0,
            128..256 => 1.0,
            256 => last,
            _ => 0.0,
        };
        let bits = (0..count * k).map(|index| encode(DataType::E4m3, number(index)) as u8);
        rig.stream.clone_htod(&Vec::from_iter(bits.map(F8E4M3::from_bits)))
    };
    let (w, one) = (rows(n, -256.0)?, rig.stream.clone_htod(&[1.0])?);
    for m in [4, if rig.backend.is_emulated() { 200 } else { 20_000 }] {
        let (x, mut y) = (rows(m, 256.0)?, rig.upload(m * n, |_| f32::NAN)?);
        let scaled = |buffer, rows| MatRef::row_major(buffer, rows, k)?.with_scales(&one);
        gemm.matmul(scaled(&x, m)?, scaled(&w, n)?.t(), MatMut::row_major(&mut y, m, n)?)
            .launch(&rig.stream)?;
        rig.expect_all(&y, 128.0)?;
    }
    Ok(())
}

fn the_longest_int8_sum_fits(rig: &Rig) -> Result<()> {
    let gemm = rig.automatic(Gemm::builder::<i8>().layouts::<RowMajor, ColMajor, ColMajor>())?;
    let (side, k) = (24, (1 << 17) - 1);
    let input = rig.stream.clone_htod(&vec![i8::MIN; side * (k + 1)])?;
    let mut output = rig.stream.alloc_zeros::<i32>(side * side)?;
    let x = MatRef::row_major_strided(&input, side, k, k + 1)?;
    gemm.matmul(x, x.t(), MatMut::col_major(&mut output, side, side)?).launch(&rig.stream)?;
    let sums = rig.stream.clone_dtoh(&output)?;
    rig.stream.synchronize()?;
    ensure!(sums.iter().all(|&sum| sum == 128 * 128 * k as i32), "{sums:?}");

    let refusal = gemm.plan(Shape::new(side, side, k + 1)).map_err(|error| error.to_string());
    let expected = "A has 131072 columns, and this kernel takes at most 131071";
    ensure!(refusal == Err(expected.to_owned()), "{refusal:?}");
    Ok(())
}
