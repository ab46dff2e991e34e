//! Naming the layers, so that fewer kernels are compiled.

use cutlass_rs::config::{Arch, KernelSpec, Schedule, Target};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::Scaled;
use cutlass_rs::{Error, Gemm, MatMut, MatRef, Result, Shape};

use crate::recorder::{buffer, context, journal};

const LLAMA: [(usize, usize); 4] = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)];

#[test]
fn every_m_gets_the_plan_that_it_would_from_the_whole_catalogue() -> Result<()> {
    let whole = Gemm::builder::<bf16>();
    let named = whole.clone().layers(LLAMA);
    for target in [Target::Sm80, Target::Sm90a, Target::Sm100a] {
        let kernels = named.kernels(target)?;
        assert!(kernels.len() < whole.kernels(target)?.len(), "{target}");
        for (n, k) in LLAMA {
            for m in (1..=40).chain([77, 200, 333, 1000, 5000]) {
                let plan = whole.plan(target, Shape::new(m, n, k))?;
                assert!(kernels.contains(&plan.kernel), "{target}, {m}x{n}x{k}: {plan}");
            }
        }
    }
    Ok(())
}

#[test]
fn an_aligned_layer_on_hopper_compiles_no_cutlass_collective() -> Result<()> {
    let is_ours =
        |spec: &KernelSpec| matches!(spec.config().schedule, Schedule::Elastic | Schedule::Decode);
    let kernels = |n| Gemm::builder::<Scaled<F8E4M3>>().layers([(n, 4096)]).kernels(Target::Sm90a);
    assert!(kernels(4096)?.iter().all(is_ours));
    assert!(!kernels(50257)?.iter().all(is_ours));
    Ok(())
}

#[test]
fn an_odd_k_keeps_kernels_for_padded_operands_and_for_packed_ones() -> Result<()> {
    let kernels = Gemm::builder::<bf16>().layers([(4096, 4097)]).kernels(Target::Sm90a)?;
    for arch in [Arch::Sm80, Arch::Sm90] {
        assert!(kernels.iter().any(|spec| spec.arch() == arch), "{arch}");
    }
    Ok(())
}

#[test]
fn another_shape_runs_if_its_alignment_allows() -> Result<()> {
    let gpu = context(90);
    let gemm = Gemm::builder::<bf16>().layers([(4096, 4096)]).build(&gpu)?;
    let (input, mut output) = (buffer(&gpu, 1 << 50), buffer(&gpu, 2 << 50));
    let mut launch = |k| {
        let (x, w) = (MatRef::row_major(&input, 300, k)?, MatRef::row_major(&input, 520, k)?);
        journal();
        gemm.matmul(x, w.t(), MatMut::row_major(&mut output, 300, 520)?)
            .launch(&gpu.default_stream())
    };
    launch(72)?;
    assert!(journal().iter().any(|line| line.starts_with("launch")));
    assert!(matches!(launch(73), Err(Error::Misaligned { .. })));
    Ok(())
}

#[test]
fn experts_take_names_too_and_an_impossible_layer_is_refused() -> Result<()> {
    let experts = Gemm::builder::<bf16>().layers([(1536, 2048)]).grouped();
    assert!(!experts.kernels(Target::Sm90a)?.is_empty());
    let odd = Gemm::builder::<bf16>().layers([(1536, 257)]).grouped().kernels(Target::Sm90a)?;
    assert!(odd.iter().any(|spec| spec.config().load_bytes == 2), "{odd:?}");
    let refusal = |n, k| Gemm::builder::<bf16>().gated().layers([(n, k)]).kernels(Target::Sm90a);
    assert!(matches!(refusal(usize::MAX, 64), Err(Error::TooLarge { .. })));
    assert!(matches!(refusal(25, 64), Err(Error::NotAMultiple { .. })));
    Ok(())
}
