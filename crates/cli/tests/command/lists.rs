//! `precompile --list`.

use cutlass_rs::config::Target;

use crate::models::QWEN3_MOE;
use crate::sandbox::Sandbox;

const LIST: &str = "cutlass-rs kernels 1\nsm_90a pack_weights\nsm_80 gather_columns\n";

#[test]
fn a_list_of_any_of_a_models_kernels_ships_just_those() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", QWEN3_MOE);
    sandbox.output("precompile --config . --target h100 --out first");
    let mut kernels = sandbox.shipped("first", Target::Sm90a);
    kernels.extend(["pack_weights", "gather_columns"].map(String::from));
    let lines: String = kernels.iter().map(|kernel| format!("sm_90a {kernel}\n")).collect();
    sandbox.write("list", format!("cutlass-rs kernels 1\n{lines}"));

    sandbox.output("cache clean");
    sandbox.output("precompile --list list");
    assert_eq!(sandbox.shipped("kernels", Target::Sm90a), kernels);
}

#[test]
fn a_list_is_read_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let read = |text: &str| {
        sandbox.write("list", text);
        sandbox.output("precompile --list list --dry-run")
    };
    let plain = read(LIST);
    assert!(plain.starts_with("recorded kernels for sm_80\n    gather_columns\n"), "{plain}");
    for saved in [
        format!("\u{feff}{}", LIST.replace('\n', "\r\n")),
        format!("# Mine\n\n{}", LIST.replace('\n', "  # Why\n\n")),
        format!("{LIST}\u{feff}{LIST}"),
        LIST.replace(' ', " \t").to_uppercase().trim().to_owned(),
    ] {
        assert_eq!(read(&saved), plain, "{saved:?}");
    }
}

#[test]
fn a_list_serves_only_the_targets_that_it_was_recorded_on() {
    let sandbox = Sandbox::new();
    sandbox.write("list", LIST);
    let refusal = "list was recorded on sm_80 and sm_90a, and cannot serve sm_100a";
    sandbox.assert_refused("precompile --list list --target 90,b200", refusal);
    assert!(!sandbox.path("kernels").exists());
    sandbox.output("precompile --list list --target 90");
    let counts = [Target::Sm90a, Target::Sm80].map(|it| sandbox.shipped("kernels", it).len());
    assert_eq!(counts, [1, 0]);
}

#[test]
fn a_bad_list_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    let hopper = "sm90_pingpong_128x128x64_c2x1_s4_bf16_bf16_bf16_rcr";
    for (text, cause) in [
        (String::new(), "list: it is not a list of kernels"),
        (QWEN3_MOE.to_owned(), "list: it is not a list of kernels"),
        ("cutlass-rs kernels 1".to_owned(), "list names no kernels"),
        (LIST.replace(" 1", " 2"), "it has format 2"),
        (LIST.replace("sm_80 ", ""), "line 3: expected a target and a kernel's name"),
        (LIST.replace("sm_80", "sm_75"), "line 3: sm_75 is not a target"),
        (LIST.replace("pack_weights", "#include <x>"), "line 2: expected a target and"),
        (LIST.replace("weights", "weights;"), "line 2: this version of cutlass-rs has no kernel"),
        (LIST.replace("gather_columns", hopper), "does not run on sm_80"),
        (LIST.repeat(1 << 17), "over 4 MiB"),
    ] {
        sandbox.write("list", text);
        sandbox.assert_refused("precompile --list list", cause);
    }
    sandbox.write("list", b"\xff\xfec\0");
    sandbox.assert_refused("precompile --list list", "UTF-8");
    sandbox.assert_refused("precompile --list list --shards 2", "cannot be used with");
}
