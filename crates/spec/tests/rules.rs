//! The rules at run time. `tests/ui` has their wording, and `tests/agreement` compares them with nvcc.

mod common;

use cutlass_rs_spec::Schedule::{
    Cooperative, Decode, Elastic, Multistage, OneSm, Pingpong, TwoSm, WarpSpecialized,
};
use cutlass_rs_spec::{Config, DataType, KernelSpec, Rule, Scaling, Signature};
use proptest::prelude::*;
use proptest::sample::select;

use common::{ARCHES, every_signature, is_offered};

const BF16: Signature = Signature::new(DataType::Bf16, DataType::Bf16);

/// Static-cluster configurations from CUTLASS's examples and unit tests, PyTorch and FlashInfer, and
/// the ones that win on an H200.
const IN_USE: &str = "
    sm100_2sm_256x128x64_c2x2 sm100_1sm_128x128x64_c2x2 sm100_1sm_128x256x64_c2x1
    sm100_2sm_256x256x64_c2x1 sm100_1sm_128x128x64_c4x1 sm100_1sm_128x32x64_c1x2
    sm100_1sm_128x64x64_c1x2 sm100_2sm_128x64x64_c4x4 sm100_2sm_256x128x64_c2x1
    sm100_1sm_64x128x64_c1x1 sm100_1sm_128x128x64_c1x2 sm100_2sm_128x128x64_c16x1
    sm100_1sm_128x128x64_c2x8 sm100_1sm_128x64x64_c1x8_streamk sm100_2sm_128x64x64_c2x4_streamk
    sm100_2sm_256x64x64_c4x1 sm100_1sm_64x128x64_c1x4 sm100_1sm_64x64x64_c4x1_streamk
    sm100_2sm_128x16x64_c2x2 sm100_2sm_256x16x64_c2x2 sm100_1sm_128x8x64_c2x2
    sm100_1sm_64x8x64_c2x2 sm100_2sm_256x128x64_c4x4 sm100_2sm_256x128x64_c2x1_streamk
    sm100_1sm_64x64x128_c1x4 sm100_1sm_64x256x128_c1x2 sm100_1sm_128x128x128_c1x1
    sm100_2sm_128x256x128_c2x2 sm100_2sm_256x128x128_c2x1 sm100_2sm_128x64x128_c2x1
    sm90_pingpong_64x8x256_c1x1_swapped sm90_pingpong_64x16x256_c1x1_swapped
    sm90_pingpong_64x32x128_c1x2_swapped sm90_pingpong_64x64x128_c2x1 sm90_pingpong_64x128x64_c2x1
    sm90_pingpong_64x256x64_c2x1 sm90_pingpong_128x192x64_c2x1 sm90_pingpong_128x128x64_c2x1
    sm90_cooperative_128x64x64_c1x2_swapped sm90_cooperative_128x128x64_c1x1_streamk
    sm90_cooperative_128x192x64_c2x1 sm90_cooperative_128x256x64_c2x1 sm90_cooperative_256x128x64_c1x2
    sm90_cooperative_128x96x64_c2x1 sm90_cooperative_128x160x64_c2x1 sm90_cooperative_128x208x64_c2x1
    sm90_cooperative_128x224x64_c2x1
";

#[test]
fn configurations_in_use_are_accepted() {
    for name in IN_USE.split_whitespace() {
        for output in [DataType::Bf16, DataType::F32] {
            for source in [false, true] {
                let signature = Signature::new(DataType::Bf16, output).with_source(source);
                let verdict = KernelSpec::new(signature, name.parse().unwrap());
                assert!(verdict.is_ok(), "{name}, {signature:?}: {}", verdict.unwrap_err());
            }
        }
    }
}

#[test]
fn stock_sm80_tiles_have_cutlasss_warps_and_need_aligned_loads() {
    for (tile, warps, takes_narrow_loads) in [
        ("128x256x32_s4", 8, false),
        ("256x128x32_s4", 8, false),
        ("128x128x32_s4", 4, true),
        ("128x128x64_s3", 4, false),
        ("128x64x64_s3", 4, false),
        ("64x128x64_s3", 4, false),
        ("64x64x64_s4", 4, false),
        ("64x64x32_s4", 4, true),
    ] {
        let config: Config = format!("sm80_multistage_{tile}").parse().unwrap();
        assert_eq!(KernelSpec::new(BF16, config).unwrap().resources().threads, 32 * warps);
        let narrow = KernelSpec::new(BF16, config.with_load_bytes(4));
        assert_eq!(narrow.is_ok(), takes_narrow_loads, "{tile}");
    }
}

#[test]
fn no_tma_mainloop_takes_packed_integers() {
    for schedule in [WarpSpecialized, Pingpong, Cooperative, Decode, Elastic, OneSm, TwoSm] {
        for input in [DataType::I4, DataType::B1And, DataType::B1Xor] {
            let config = Config::new(schedule, 128, 128, 1024 / input.bits());
            let refusal =
                KernelSpec::new(Signature::new(input, DataType::I32), config).unwrap_err();
            assert!(refusal.to_string().contains("use an Sm80 configuration"), "{refusal}");
        }
    }
}

#[test]
fn the_most_stages_are_what_cutlass_chooses() {
    let stages = |config| KernelSpec::new(BF16, config).unwrap().stages();
    assert_eq!(stages(Config::new(OneSm, 128, 128, 64)), 6);
    assert_eq!(stages(Config::new(TwoSm, 256, 128, 64)), 8);
}

#[test]
fn a_run_time_refusal_has_its_rule_and_numbers() {
    let violation =
        KernelSpec::new(BF16, Config::new(OneSm, 128, 128, 64).with_stages(7)).unwrap_err();
    assert_eq!(violation.rule(), Rule::SharedMemory);
    assert_eq!(
        violation.to_string(),
        "shared memory: 7 stages need 247296 bytes, and a block has 232448; use at most 6 stages"
    );
}

#[test]
fn gating_and_scales_limit_the_tile() {
    use DataType::{Bf16, E2m1, E4m3};
    let scaled = |input, scaling| Signature::new(input, Bf16).with_scaling(scaling);
    let (gated, fp8) = (BF16.with_gating(true), scaled(E4m3, Scaling::Rows));
    let (blockwise, nvfp4) = (scaled(E4m3, Scaling::Blockwise), scaled(E2m1, Scaling::Nvfp4));
    for (signature, legal, illegal, rule) in [
        (gated, "sm90_pingpong_64x32x64", "sm90_pingpong_64x24x64", Rule::Gating),
        (gated, "sm90_decode_64x32x64", "sm90_pingpong_64x32x64_swapped", Rule::Gating),
        (gated, "sm100_1sm_128x64x64", "sm100_1sm_128x64x64_streamk", Rule::StreamK),
        (fp8, "sm90_pingpong_64x64x128", "sm90_pingpong_64x64x64", Rule::TileK),
        (blockwise, "sm90_pingpong_64x64x128", "sm90_warpspecialized_64x64x128", Rule::Scales),
        (blockwise, "sm100_1sm_128x128x128", "sm100_1sm_128x256x128", Rule::Scales),
        (blockwise, "sm100_1sm_128x32x128_swapped", "sm100_1sm_128x48x128_swapped", Rule::Scales),
        (blockwise, "sm100_1sm_128x128x128", "sm100_1sm_128x128x128_streamk", Rule::StreamK),
        (nvfp4, "sm100_1sm_128x128x256", "sm100_1sm_128x128x128", Rule::TileK),
        (nvfp4, "sm100_1sm_128x128x256", "sm100_1sm_64x128x256", Rule::TileM),
        (nvfp4, "sm100_1sm_128x64x256", "sm100_1sm_128x96x256", Rule::TileN),
        (nvfp4, "sm100_1sm_128x128x256_c4x1", "sm100_1sm_128x128x256_c8x1", Rule::ClusterSize),
    ] {
        let broken = |name: &str| {
            KernelSpec::new(signature, name.parse().unwrap())
                .err()
                .map(|violation| violation.rule())
        };
        assert_eq!(broken(legal), None, "{legal}");
        assert_eq!(broken(illegal), Some(rule), "{illegal}");
    }
}

#[test]
fn names_are_read_in_any_case_and_refused_with_the_cause() {
    assert_eq!(" SM90_Pingpong_64X8X256\r\n".parse(), Ok(Config::new(Pingpong, 64, 8, 256)));
    for (name, cause) in [
        ("", "an architecture and one of its schedules"),
        ("sm90_2sm_256x128x64", "an architecture and one of its schedules"),
        ("sm90_pingpong_64x64", "a tile, MxNxK, but found \"64x64\""),
        ("sm90_pingpong_64x64x64_fast", "found \"fast\""),
    ] {
        let error = name.parse::<Config>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn configs() -> impl Strategy<Value = Config> {
    let size = |step: u32, most: u32| prop_oneof![9 => (0..=most).prop_map(move |n| n * step), 1 => any::<u32>()];
    let schedule = select(
        &[Multistage, WarpSpecialized, Pingpong, Cooperative, Decode, Elastic, OneSm, TwoSm][..],
    );
    let cluster = || prop_oneof![select(&[1, 2, 4][..]), size(1, 17)];
    (
        schedule,
        (size(64, 5), size(8, 34), prop_oneof![select(&[64, 128, 256][..]), size(16, 20)]),
        (cluster(), cluster()),
        prop::option::of(size(1, 9)),
        any::<[bool; 3]>(),
    )
        .prop_map(
            |(schedule, (m, n, k), cluster, stages, [stream_k, swapped, direct_store])| {
                let mut config = Config::new(schedule, m, n, k).with_cluster(cluster.0, cluster.1);
                (config.stages, config.stream_k, config.swapped) =
                    (stages, stream_k, swapped || config.swapped);
                config.direct_store |= direct_store;
                config
            },
        )
}

fn signatures() -> impl Strategy<Value = Signature> {
    let (offered, others): (Vec<_>, Vec<_>) = every_signature()
        .partition(|&signature| ARCHES.iter().any(|&arch| is_offered(arch, signature)));
    prop_oneof![9 => select(offered), 1 => select(others)]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(50_000))]

    #[test]
    fn any_numbers_give_a_kernel_that_fits_or_advice(signature in signatures(), config in configs()) {
        match KernelSpec::new(signature, config) {
            Ok(spec) => {
                prop_assert!(is_offered(spec.arch(), spec.signature()), "{}", spec);
                prop_assert!(spec.stages() >= 2 && spec.resources().shared_bytes <= 227 * 1024);
                prop_assert_eq!(KernelSpec::new(signature, spec.config()), Ok(spec));
            }
            Err(violation) => {
                let message = violation.to_string();
                prop_assert!(["; use ", "; make ", "; remove "].iter().any(|advice| message.contains(advice)), "{}", message);
            }
        }
    }

    #[test]
    fn a_name_reads_back_as_its_configuration(config in configs()) {
        prop_assert_eq!(config.to_string().parse(), Ok(config));
    }
}
