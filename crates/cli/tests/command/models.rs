//! `precompile --config`.

use cutlass_rs::config::Target;
use cutlass_rs::half::bf16;
use cutlass_rs::linear::{Format, Linear};

use crate::sandbox::Sandbox;

const LLAMA: &str = include_str!("configs/llama.json");
pub const QWEN3_MOE: &str = include_str!("configs/qwen3_moe_fp8.json");

/// The builders that a dry run names.
fn builders(config: &str, options: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", config);
    let listing = sandbox.output(&format!("precompile --dry-run --config config.json {options}"));
    assert!(!sandbox.path("cache").exists() && !sandbox.path("kernels").exists());
    let labels = listing.lines().filter_map(|line| Some(line.split_once(" for sm_")?.0));
    Vec::from_iter(labels).join(", ")
}

#[test]
fn the_folder_has_what_each_layer_builds_whether_it_is_fused_or_not() {
    let (sandbox, target) = (Sandbox::new(), Target::Sm90a);
    sandbox.write("model/config.json", LLAMA);
    sandbox.output("precompile --config model --target sm90 --shards 4 --quantize fp8");
    let shipped = sandbox.shipped("kernels", target);

    let fp8 = || Linear::builder::<bf16>(Format::Fp8);
    let plain = [1536, 1024, 256, 3584].map(|n| fp8().layers([(n, 4096)]).kernels(target));
    let others = [
        fp8().gated().layers([(7168, 4096)]).kernels(target),
        fp8().with_source().layers([(4096, 1024), (4096, 3584)]).kernels(target),
        Linear::builder::<bf16>(Format::Dense).layers([(128256, 4096)]).kernels(target),
    ];
    for kernel in plain.into_iter().chain(others).flat_map(Result::unwrap) {
        assert!(shipped.contains(&kernel.to_string()), "{kernel} is not among {shipped:#?}");
    }
    for part in ["quantize_rows_bf16_e4m3", "attention_decode", "norm"] {
        assert!(shipped.iter().any(|kernel| kernel.contains(part)), "{part}: {shipped:#?}");
    }
}

#[test]
fn a_layer_that_is_built_for_any_shape_gets_its_whole_catalogue() {
    let sandbox = Sandbox::new();
    let all = Linear::builder::<bf16>(Format::Dense).gated().kernels(Target::Sm80).unwrap();
    let has_all = |inner: &str, option: &str| {
        sandbox.write("config.json", LLAMA.replace("14336", inner));
        let text = sandbox.output(&format!("precompile --dry-run --config . --target 80 {option}"));
        all.iter().all(|kernel| text.contains(&format!(" {kernel}\n")))
    };
    assert!(!has_all("14336", "") && has_all("14336", "--any-shape") && has_all("14340", ""));
}

#[test]
fn the_target_decides_a_checkpoints_formats() {
    assert_eq!(
        builders(QWEN3_MOE, "--target h100"),
        "linear_w8a8_fp8_block_bf16, residual_w8a8_fp8_block_bf16, linear_dense_bf16, \
         experts_gated_w8a8_fp8_block_bf16, experts_linear_w8a8_fp8_block_bf16, attention, \
         norm, norm into w8a8_fp8_block, router"
    );
    assert_eq!(
        builders(QWEN3_MOE, "--target 8.6 --fp8-cache"),
        "linear_e4m3_g128_f32_bf16, residual_e4m3_g128_f32_bf16, linear_dense_bf16, \
         experts_gated_e4m3_g128_f32_bf16, experts_linear_e4m3_g128_f32_bf16, \
         attention over FP8, norm, router"
    );
}

#[test]
fn quantize_rounds_the_experts_but_not_their_router() {
    let dense = QWEN3_MOE.replace("quantization_config", "unused");
    assert_eq!(
        builders(&dense, "--target h100 --quantize fp8"),
        "linear_w8a8_fp8_bf16, residual_w8a8_fp8_bf16, linear_dense_bf16, \
         experts_gated_w8a8_fp8_bf16, experts_linear_w8a8_fp8_bf16, attention, norm, \
         norm into w8a8_fp8, router"
    );
}

#[test]
fn a_config_is_read_however_it_was_saved() {
    let plain = "linear_dense_bf16, residual_dense_bf16, gated_dense_bf16, attention, norm";
    for saved in [
        format!("\u{feff}{}", LLAMA.replace('\n', "\r\n")),
        LLAMA.replace("\"llama\"", "\"Llama\", \"head_dim\": null").replace("torch_dtype", "dtype"),
    ] {
        assert_eq!(builders(&saved, "--target a100"), plain);
    }
}

#[test]
fn activations_have_the_checkpoints_type_unless_another_is_given() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", LLAMA.replace("bfloat16", "float16"));
    for (option, types) in [("", "_f16_f16_f16_"), ("--dtype BF16", "_bf16_bf16_bf16_")] {
        let listing =
            sandbox.output(&format!("precompile --dry-run --config . --target 80 {option}"));
        let kernels = Vec::from_iter(listing.lines().filter(|line| line.starts_with(' ')));
        assert!(!kernels.is_empty() && kernels.iter().all(|it| it.contains(types)), "{listing}");
    }
}

#[test]
fn what_cannot_be_shipped_is_refused_before_anything_is_compiled() {
    let sandbox = Sandbox::new();
    for (config, options, cause) in [
        (
            LLAMA.replace("\"llama\"", "\"gemma3\""),
            "",
            "\"gemma3\", and only llama, qwen3, qwen3_moe are known. Run the model once with CUTLASS_RS_RECORD",
        ),
        (LLAMA.replace("hidden_size", "width"), "", "config.json: missing field `hidden_size`"),
        (LLAMA.replace("4096", "0"), "", "expected a nonzero u32 at line 4"),
        (LLAMA[..100].to_owned(), "", "config.json: EOF while parsing"),
        (LLAMA.to_owned(), "--shards 3", "3 shards cannot share a num_attention_heads of 32"),
        (LLAMA.to_owned(), "--quantize w8a8_fp8", "its tensor cores have no e4m3"),
        (LLAMA.to_owned(), "--quantize q4_k", "expected fp8, int4, or"),
        (QWEN3_MOE.to_owned(), "--quantize int4", "this one is quantized"),
        (QWEN3_MOE.replace("\"fp8\"", "\"bitsandbytes\""), "", "quant_method"),
    ] {
        sandbox.write("config.json", config);
        sandbox.assert_refused(&format!("precompile --config . --target 80 {options}"), cause);
    }
    sandbox.assert_refused("precompile --config absent --target 80", "absent: No such file");
    sandbox.assert_refused("precompile --config .", "--target");
    sandbox.assert_refused("precompile --config . --target 75", "expected a target such as sm_90a");
    assert!(!sandbox.path("kernels").exists());
}
