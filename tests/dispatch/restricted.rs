//! A product that is restricted to another target's kernels.

use cutlass_rs::config::{Config, Schedule, Target};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::Scaled;
use cutlass_rs::{Gemm, MatMut, MatRef, Result};

use crate::format1::folder;
use crate::planning::portable;
use crate::recorder::{assert_refused, buffer, context, journal};

#[test]
fn it_has_the_targets_kernels_and_the_devices_code_and_sms() -> Result<()> {
    let builder = Gemm::builder::<bf16>().output::<f16>().forbid_compiling();
    let kernels = builder.kernels(Target::Sm89)?;
    assert_ne!(builder.kernels(Target::Sm90a)?, kernels);
    let builder = builder.restricted_to(Target::Sm89);
    assert_eq!(builder.kernels(Target::Sm90a)?, kernels);
    let folder = folder(Target::Sm90a, &kernels);
    let gemm = builder.precompiled(folder.path()).build(&context(90))?;
    assert_eq!(Vec::from_iter(gemm.kernels()), kernels);
    assert_eq!(gemm.measured().0.sm_count, 132);
    Ok(())
}

#[test]
fn it_is_never_launched_dependently() -> Result<()> {
    let (builder, gpu) = (portable().output::<bf16>(), context(90));
    let folder = folder(Target::Sm90a, &builder.kernels(Target::Sm90a)?);
    let (input, mut output) = (buffer(&gpu, 1 << 30), buffer(&gpu, 2 << 30));
    let restricted = builder.clone().restricted_to(Target::Sm120);
    for (builder, is_dependent) in [(builder, true), (restricted, false)] {
        let gemm = builder.precompiled(folder.path()).build(&gpu)?;
        let x = MatRef::row_major(&input, 64, 64)?;
        let y = MatMut::row_major(&mut output, 64, 64)?;
        gemm.matmul(x, x.t(), y).launch(&gpu.default_stream())?;
        assert_eq!(journal().last().unwrap().contains("dependent"), is_dependent);
    }
    Ok(())
}

#[test]
fn it_has_the_targets_refusals() {
    let fp8 = Gemm::builder::<Scaled<F8E4M3>>().restricted_to(Target::Sm80).forbid_compiling();
    let refusal = "sm_80 cannot run this product: its tensor cores have no e4m3";
    assert_refused(fp8.clone().build(&context(90)), refusal);
    assert_refused(fp8.grouped().build(&context(90)), refusal);
    let hopper = portable().runtime_config(Config::new(Schedule::Cooperative, 128, 128, 64));
    assert_refused(
        hopper.restricted_to(Target::Sm80).forbid_compiling().build(&context(90)),
        "an sm90 kernel cannot run on sm_80, which has compute capability 8.0",
    );
}

#[test]
fn a_device_cannot_stand_in_for_a_target_that_has_more() {
    // They add tcgen05, its int8, FP8, shared memory and clusters.
    for (device, target) in [
        (90, Target::Sm100a),
        (103, Target::Sm100a),
        (86, Target::Sm89),
        (86, Target::Sm87),
        (89, Target::Sm120),
    ] {
        assert_refused(
            portable().restricted_to(target).forbid_compiling().build(&context(device)),
            &format!(
                "Recorder cannot stand in for {target}, because it cannot run all of its kernels"
            ),
        );
    }
}
