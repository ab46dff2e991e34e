//! `explain`, and what `check` and `tune` do with no GPU.

use std::fs;

use crate::sandbox::Sandbox;

#[test]
fn explain_plans_for_a_card_or_a_target() {
    let sandbox = Sandbox::new();
    let plan = sandbox.output("explain --shape 16X4096x14336 --dtype FP8 --target sm100");
    assert!(plan.contains("on B200 (sm_100a)") && plan.contains("_e4m3_e4m3_bf16_"), "{plan}");
    let plan = sandbox.output("explain --gpu RTX-4090 --weights q4_k");
    assert!(plan.contains("on RTX 4090 (sm_89)") && plan.contains("_q4_k_"), "{plan}");
    sandbox.assert_refused("explain --shape 16x0x4", "expected three positive numbers");
    sandbox.assert_refused("explain --gpu a100 --dtype fp8", "its tensor cores have no e4m3");
}

#[test]
fn check_says_what_it_could_check_and_fails() {
    let sandbox = Sandbox::new();
    let verdicts = || {
        let output = sandbox.run("check");
        assert_eq!(output.status.code(), Some(1));
        let report = String::from_utf8(output.stdout).unwrap();
        let subjects = report.lines().skip(3).filter_map(|line| line.split(':').next());
        Vec::from_iter(subjects.flat_map(str::split_whitespace)).join(" ")
    };
    assert_eq!(verdicts(), "ok cache ok toolchain FAILED GPU ok compiler");
    fs::remove_file(sandbox.path("nvcc")).unwrap();
    assert!(verdicts().starts_with("ok cache FAILED toolchain"));
    sandbox.assert_refused("check", "no kernel was run");
}

#[test]
fn tune_needs_a_gpu_and_options_that_agree() {
    let sandbox = Sandbox::new();
    sandbox.assert_refused("tune --shape 1x64x64,2x64x64 --format q4_k", "found no NVIDIA GPU");
    sandbox.assert_refused("tune --shape 1x64x64 --tokens 4", "cannot be used with");
    sandbox.assert_refused("tune --config . --epilogue gated", "cannot be used with");
    sandbox.assert_refused("tune --config .", "config.json: No such file");
    assert!(!sandbox.path("tunings").exists());
}
