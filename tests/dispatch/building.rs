//! The checks of `build`.

use cutlass_rs::config::{Config, ReferenceTwoSm, Rule, Schedule, Target};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::f16;
use cutlass_rs::quant::{Nvfp4, Scaled};
use cutlass_rs::{Error, Gemm};

use crate::recorder::{assert_refused, context, journal};

fn refusal(capability: usize) -> String {
    let builder = Gemm::builder::<f16>().config::<ReferenceTwoSm>().forbid_compiling();
    builder.build(&context(capability)).unwrap_err().to_string()
}

#[test]
fn an_sm100_kernel_is_refused_on_other_architectures() {
    for (capability, named) in [(90, "9.0"), (120, "12.0"), (110, "11.0")] {
        assert_eq!(
            refusal(capability),
            format!("an sm100 kernel cannot run on Recorder, which has compute capability {named}")
        );
    }
    assert!(!journal().contains(&"cuLibraryLoadData".to_owned()));
}

#[test]
fn code_for_b200_is_not_loaded_on_b300() {
    let folder = tempfile::tempdir().unwrap();
    let config = "sm100_1sm_128x64x64_c1x1_streamk".parse().unwrap();
    let builder = Gemm::builder::<cutlass_rs::half::bf16>().with_source().runtime_config(config);
    builder.precompile(Target::Sm100a, &folder).unwrap();
    let error = builder
        .precompiled(folder.path())
        .forbid_compiling()
        .build(&context(103))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("needed for sm_103a (compute capability 10.3), and exists only for sm_100a"),
        "{error}"
    );
}

#[test]
fn a_cluster_that_cannot_be_scheduled_is_refused() {
    let error =
        Gemm::builder::<f16>().config::<ReferenceTwoSm>().build(&context(1100)).unwrap_err();
    assert!(
        error.to_string().starts_with("Recorder cannot schedule a cluster of 2x1 blocks"),
        "{error}"
    );
}

#[test]
fn a_run_time_configuration_gets_the_same_rules() {
    let lone_block = Config::new(Schedule::TwoSm, 256, 128, 64).with_cluster(1, 1);
    let error = Gemm::builder::<f16>().runtime_config(lone_block).build(&context(100)).unwrap_err();
    assert!(matches!(error, Error::Config(violation) if violation.rule() == Rule::ClusterPairing));
}

#[test]
fn types_that_the_hardware_lacks_are_refused_with_its_name() {
    let nvfp4 = Gemm::builder::<Nvfp4>().forbid_compiling();
    let refusal = "cannot run this product: types: only Blackwell's tensor cores apply nvfp4 scales; \
                   use Sm100 or Sm120, or FP8 with blockwise scales";
    assert_refused(nvfp4.kernels(Target::Sm90a), &format!("sm_90a {refusal}"));
    assert_refused(nvfp4.build(&context(90)), &format!("Recorder {refusal}"));
    let fp8 = Gemm::builder::<Scaled<F8E4M3>>().forbid_compiling();
    for builder in [fp8.clone(), fp8.runtime_config(Config::new(Schedule::Multistage, 64, 64, 64))]
    {
        assert_refused(
            builder.build(&context(86)),
            "Recorder cannot run this product: its tensor cores have no e4m3",
        );
    }
    let tcgen05 = Gemm::builder::<i8>().runtime_config(Config::new(Schedule::OneSm, 128, 128, 128));
    assert_refused(
        tcgen05.forbid_compiling().build(&context(103)),
        "Recorder cannot run this product: its sm100 instructions have no i8",
    );
}

#[test]
fn an_old_driver_is_told_to_upgrade() {
    let refusal =
        |device| crate::planning::portable().build(&context(device)).unwrap_err().to_string();
    let version = cutlass_rs::internal::compiler().unwrap().nvcc().version();
    let (toolkit, _) = version.rsplit_once('.').unwrap();
    for (device, has, needs) in [(2080, "12.2", toolkit), (3080, "11.8", "12.0")] {
        let start = format!(
            "the NVIDIA driver supports CUDA {has}, and these kernels need {needs}. Upgrade"
        );
        assert!(refusal(device).starts_with(&start), "{}", refusal(device));
    }
}
