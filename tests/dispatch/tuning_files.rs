//! Tuning files as they come back from disk: edited, damaged, foreign or newer.

use std::fs;

use cutlass_rs::half::bf16;
use cutlass_rs::{Gemm, Result, Shape, Swizzle, Tuning};

use crate::recorder::context;

const KERNEL: &str = "sm90_decode_64x16x256_c1x1_s5_bf16_bf16_bf16_rcr";
const SHAPE: Shape = Shape::new(16, 4096, 4096);

fn gemm() -> Gemm<bf16> {
    Gemm::builder::<bf16>().build(&context(90)).unwrap()
}

/// Format 1, written out by hand so that a change to the format fails here.
fn sample() -> String {
    let kernels: Vec<_> = gemm().kernels().map(|spec| spec.to_string()).collect();
    format!(
        r#"{{
  "format": 1, "device": "Recorder", "sm_count": 132, "kernels": {kernels:?},
  "plans": [{{
    "m": 16, "n": 4096, "k": 4096, "batch": 1, "kernel": "{KERNEL}",
    "splits": 3, "raster_along_m": true, "swizzle": 2, "prefetch_steps": 5
  }}]
}}"#
    )
}

fn load(text: impl AsRef<[u8]>) -> Result<Tuning> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Ok(Tuning::load(&file)?)
}

#[test]
fn a_file_is_followed_however_an_editor_saved_it() {
    let text = sample();
    for text in
        [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text.replace(' ', "\t"), text]
    {
        let plan = gemm().with_tuning(&load(text).unwrap()).unwrap().plan(SHAPE).unwrap();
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
            r#""format": 2"#,
            "has format 2, and this version of cutlass-rs reads format 1",
        ),
        (r#""splits""#, r#""split""#, "unknown field `split`"),
        ("}]\n}", "", "is damaged: EOF"),
        ("Recorder", "NVIDIA H100", "the tuning is for NVIDIA H100 with 132 SMs"),
        (r#""kernels": ["#, r#""kernels": ["other", "#, "only one of them has other"),
        (r#""splits": 3"#, r#""splits": 0"#, "K split 0 ways"),
        (r#""splits": 3"#, r#""splits": 9"#, "K split 9 ways"),
        (r#""k": 4096"#, r#""k": 4097"#, "cannot do for that shape"),
        (r#""swizzle": 2"#, r#""swizzle": 3"#, "a swizzle of 3"),
        (r#""m": 16"#, r#""m": 18446744073709551615"#, "a size that no kernel takes"),
    ] {
        let outcome =
            load(sample().replace(good, bad)).and_then(|tuning| gemm().with_tuning(&tuning));
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_batch_invariant_gemm_refuses_a_split_plan() {
    let gemm = Gemm::builder::<bf16>().batch_invariant().build(&context(90)).unwrap();
    let error = gemm.with_tuning(&load(sample()).unwrap()).unwrap_err().to_string();
    assert!(error.contains("K split 3 ways"), "{error}");
}

#[test]
fn saving_never_writes_into_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let [path, old] = ["tuning.json", "old"].map(|name| folder.path().join(name));
    fs::write(&path, "the old tuning").unwrap();
    fs::hard_link(&path, &old).unwrap();
    let tuning = load(sample()).unwrap();
    tuning.save(&path).unwrap();
    assert_eq!(Tuning::load(&path).unwrap(), tuning);
    assert_eq!(fs::read_to_string(old).unwrap(), "the old tuning");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
