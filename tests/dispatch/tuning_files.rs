//! Tuning files as they come back from disk: edited, damaged, foreign or newer.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use cutlass_rs::config::Target;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Builder, Gemm, MatMut, MatRef, Result, Shape, Swizzle, Tuning};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::format1::{add_unit, calls, folder};
use crate::log::warnings;
use crate::planning::portable;
use crate::recorder::{buffer, context};

/// As version 0.1.0 wrote it. It must always open.
const SAMPLE: &str = include_str!("fixtures/tuning_format1.json");
const KERNEL: &str = "sm90_decode_64x16x256_c1x1_s5_bf16_bf16_bf16_rcr";
const SHAPE: Shape = Shape::new(16, 4096, 4096);

/// It holds the sample's kernels, whatever today's catalogue is.
fn release_folder() -> TempDir {
    let sample: Value = serde_json::from_str(SAMPLE).unwrap();
    let names: Vec<String> = serde_json::from_value(sample["kernels"].clone()).unwrap();
    folder(Target::Sm90a, &names)
}

fn follow(builder: Builder<Gemm<bf16>>, text: &str) -> Result<Gemm<bf16>> {
    let folder = release_folder();
    builder
        .precompiled(folder.path())
        .forbid_compiling()
        .build(&context(90))?
        .with_tuning(&load(text)?)
}

fn load(text: impl AsRef<[u8]>) -> Result<Tuning> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Ok(Tuning::load(&file)?)
}

#[test]
fn a_file_is_followed_however_an_editor_saved_it() {
    let text = SAMPLE.to_owned();
    for text in
        [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text.replace(' ', "\t"), text]
    {
        let plan = follow(Gemm::builder(), &text).unwrap().plan(SHAPE).unwrap();
        assert_eq!(plan.kernel.to_string(), KERNEL);
        assert_eq!(
            (plan.tuned, plan.splits, plan.swizzle, plan.prefetch_steps),
            (true, 3, Swizzle::Two, 5)
        );
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    for (good, bad, cause) in [
        (
            r#""format": 1"#,
            r#""format": 3"#,
            "has format 3, and this version of cutlass-rs reads up to format 2",
        ),
        (r#""splits""#, r#""split""#, "unknown field `split`"),
        ("]\n}", "", "is damaged: EOF"),
        ("Recorder", "NVIDIA H100", "the tuning is for NVIDIA H100 with 132 SMs"),
        ("bf16", "f16", "the tuning is for another type of Gemm"),
        (r#""kernel": "sm90"#, r#""kernel": "sm91"#, "an unknown kernel"),
        (r#""splits": 3"#, r#""splits": 0"#, "K split 0 ways"),
        (r#""splits": 3"#, r#""splits": 9"#, "K split 9 ways"),
        (r#""k": 4096"#, r#""k": 4097"#, "cannot do for that shape"),
        (r#""swizzle": 2"#, r#""swizzle": 3"#, "a swizzle of 3"),
        (r#""m": 16"#, r#""m": 18446744073709551615"#, "a size that no kernel takes"),
    ] {
        let error = follow(Gemm::builder(), &SAMPLE.replace(good, bad)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_batch_invariant_gemm_refuses_a_split_plan() {
    let error = follow(Gemm::builder().batch_invariant(), SAMPLE).unwrap_err().to_string();
    assert!(error.contains("K split 3 ways"), "{error}");
}

#[test]
fn saving_never_writes_into_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let [path, old] = ["tuning.json", "old"].map(|name| folder.path().join(name));
    fs::write(&path, "the old tuning").unwrap();
    fs::hard_link(&path, &old).unwrap();
    let tuning = load(SAMPLE).unwrap();
    tuning.save(&path).unwrap();
    assert_eq!(Tuning::load(&path).unwrap(), tuning);
    assert_eq!(fs::read_to_string(old).unwrap(), "the old tuning");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn saving_keeps_a_link_and_the_files_mode() {
    let (folder, tuning) = (tempfile::tempdir().unwrap(), load(SAMPLE).unwrap());
    let [link, file] = ["link", "tuning.json"].map(|name| folder.path().join(name));
    symlink("tuning.json", &link).unwrap();
    // The link leads nowhere at first.
    tuning.save(&link).unwrap();
    for mode in [0o600, 0o666] {
        fs::write(&file, "the old tuning").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        tuning.save(&link).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, mode);
        assert_eq!(Tuning::load(&file).unwrap(), tuning);
    }
}

#[test]
fn saving_refuses_a_loop_of_links_and_a_folder() {
    let (folder, tuning) = (tempfile::tempdir().unwrap(), load(SAMPLE).unwrap());
    let link = folder.path().join("link");
    symlink("link", &link).unwrap();
    assert!(tuning.save(&link).is_err() && link.is_symlink());
    assert!(tuning.save(&folder).unwrap_err().to_string().ends_with("it is not a regular file"));
}

fn f16_kernel(config: &str) -> String {
    let builder = Gemm::builder::<f16>().runtime_config(config.parse().unwrap());
    builder.kernels(Target::Sm80).unwrap()[0].to_string()
}

/// A tuning that gives the shapes of M = 1, 2 and so on each one of `kernels`.
fn tuning_of(kernels: &[String]) -> Tuning {
    let plan = |(m, kernel): (usize, _)| {
        json!({
            "m": m, "n": 64, "k": 64, "batch": 1, "kernel": kernel,
            "splits": 1, "raster_along_m": true, "swizzle": 1, "prefetch_steps": 0,
        })
    };
    let plans = Vec::from_iter((1..).zip(kernels).map(plan));
    let file = json!({"format": 1, "device": "Recorder", "sm_count": 132, "kernels": kernels, "plans": plans});
    load(file.to_string()).unwrap()
}

#[test]
fn each_plan_whose_kernel_can_be_had_is_followed_and_the_rest_are_reported() -> Result<()> {
    let (gpu, own) = (context(80), f16_kernel("sm80_multistage_128x128x32"));
    let folder =
        folder(Target::Sm80, &[own.clone(), f16_kernel("sm80_multistage_128x128x32_align2")]);
    let base = Gemm::builder::<f16>().precompiled(folder.path()).build(&gpu)?;
    let [precompiled, gone] =
        ["sm80_multistage_128x128x32_s3", "sm80_multistage_64x64x32_s3"].map(f16_kernel);
    add_unit(folder.path(), "release", Target::Sm80, &[&precompiled]);
    let cached = portable().build(&gpu)?.kernels().next().unwrap().to_string();
    let later = "sm80_unheard_of_f16_f16_f16_rcr".to_owned();
    let kernels = [own, cached, precompiled, gone, later];
    let tuning = tuning_of(&kernels);

    let (gemm, logged) = warnings(|| base.with_tuning(&tuning));
    let (gemm, shape) = (gemm?, |m| Shape::new(m, 64, 64));
    for (m, kernel) in (1..=3).zip(&kernels) {
        let plan = gemm.plan(shape(m))?;
        assert_eq!((plan.tuned, &plan.kernel.to_string()), (true, kernel));
    }
    assert_eq!(Vec::from_iter(gemm.untuned_shapes(&tuning)), [shape(4), shape(5)]);
    assert!(logged.last().unwrap().ends_with("Tune them again: 4x64x64, 5x64x64"), "{logged:?}");
    // The tuning's own kernels do not change what the cost model chooses.
    for m in [4, 5, 100, 4096] {
        assert_eq!(gemm.plan(shape(m))?, base.plan(shape(m))?);
    }

    let (a, mut d) = (buffer(&gpu, 1 << 30), buffer(&gpu, 2 << 30));
    let (x, w) = (MatRef::row_major(&a, 3, 64)?, MatRef::row_major(&a, 64, 64)?);
    gemm.matmul(x, w.t(), MatMut::row_major(&mut d, 3, 64)?).launch(&gpu.default_stream())?;
    assert!(calls()[0].starts_with("format1 m=3 "));
    Ok(())
}

#[test]
fn a_tuning_does_not_override_a_fixed_configuration() -> Result<()> {
    let other = f16_kernel("sm80_multistage_128x128x32_s3");
    let folder = folder(Target::Sm80, &[&other]);
    let gemm = portable().precompiled(folder.path()).build(&context(80))?;
    let own = gemm.kernels().next().unwrap().to_string();
    let tuning = tuning_of(&[own, other.clone()]);
    let untuned = Vec::from_iter(gemm.with_tuning(&tuning)?.untuned_shapes(&tuning));
    assert_eq!(untuned, [Shape::new(2, 64, 64)]);
    let error = gemm.with_tuning(&tuning_of(&[other])).unwrap_err().to_string();
    assert!(error.starts_with("the tuning is for another type of Gemm"), "{error}");
    Ok(())
}

/// A file of format 2, with one plan for the elastic kernel.
fn with_tile(tile: Value, splits: u32) -> Result<Gemm<bf16>> {
    let config = "sm90_elastic_256x192x64".parse().unwrap();
    let gemm = Gemm::builder::<bf16>().runtime_config(config).build(&context(90))?;
    let kernel = gemm.kernels().next().unwrap().to_string();
    let mut file: Value = serde_json::from_str(SAMPLE).unwrap();
    let mut plan = file["plans"][0].take();
    (plan["kernel"], plan["splits"], plan["tile"]) = (json!(kernel), json!(splits), tile);
    (file["format"], file["kernels"], file["plans"]) = (json!(2), json!([kernel]), json!([plan]));
    gemm.with_tuning(&load(file.to_string())?)
}

fn tile(channels: u32, tokens: u32, cluster: [u32; 2], pingpong: bool) -> Value {
    json!({"channels": channels, "tokens": tokens, "cluster": cluster, "pingpong": pingpong})
}

#[test]
fn an_elastic_kernel_takes_the_tile_that_a_file_names() -> Result<()> {
    let plan = with_tile(tile(192, 16, [2, 1], false), 3)?.plan(SHAPE)?.to_string();
    assert!(
        plan.contains("cooperative tiles of 192 channels by 16 tokens, in 2x1 clusters"),
        "{plan}"
    );
    assert!(plan.contains("chosen by the tuner") && plan.contains("K split 3 ways"), "{plan}");
    Ok(())
}

#[test]
fn a_tile_that_the_kernel_cannot_run_is_refused() {
    for (tile, splits) in [
        (tile(0, 16, [1, 1], true), 1),
        (tile(100, 16, [1, 1], true), 1),
        (tile(64, 16, [1, 1], false), 1),
        (tile(256, 16, [1, 1], true), 1),
        (tile(448, 16, [1, 1], false), 1),
        (tile(128, 0, [1, 1], false), 1),
        (tile(128, 20, [1, 1], false), 1),
        (tile(256, 200, [1, 1], false), 1),
        (tile(128, 16, [0, 1], false), 1),
        (tile(128, 16, [u32::MAX, u32::MAX], false), 1),
        (tile(128, 16, [2, 2], false), 5),
        (tile(128, 16, [1, 1], false), 0),
        // Its partial sums would not fit.
        (tile(256, 192, [1, 1], false), 7),
    ] {
        let error = with_tile(tile.clone(), splits).unwrap_err().to_string();
        assert!(error.contains("which this Gemm cannot do"), "{tile}: {error}");
    }
    assert!(with_tile(Value::Null, 1).unwrap_err().to_string().contains("has no tile"));
}
