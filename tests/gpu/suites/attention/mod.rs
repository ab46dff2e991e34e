//! Attention, against `f64`. The sm80 backend has the portable prefill kernel.

mod append;
mod batch;
mod case;
mod faults;
mod promises;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use batch::{Batch, Stored};
use case::{Answer, Case, Storage, cache_scales};
use cutlass_rs::attention::{Attention, Mask};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Builder, SixteenBit};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::json;

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

/// Names a folder for some cases and their results, which `scripts/attention_conventions.py` reads.
const SAVED: &str = "CUTLASS_RS_TEST_SAVED_ATTENTION";

/// An `Attention` and the stream that it is tested on.
pub struct Tester<T = bf16, C = T> {
    rig: Rig,
    attention: Attention<T, C>,
    size: usize,
}

impl<T: SixteenBit + Stored, C: Stored> Tester<T, C> {
    fn launch<'a>(&'a self, case: &'a Case) -> Result<Batch<'a, T, C>> {
        let mut batch = Batch::new(&self.rig, &self.attention, case)?;
        batch.launch(&self.attention)?;
        Ok(batch)
    }

    fn check(&self, case: &Case) -> Result<Vec<Answer>> {
        let run = || {
            let batch = self.launch(case)?;
            batch.report.check(&self.rig.stream)?;
            batch.verify(|_| true)
        };
        run().with_context(|| format!("{case:?}"))
    }
}

/// Gathers one backend's tests.
struct Suite {
    backend: Backend,
    trials: Vec<Trial>,
}

type Test<T, C> = fn(&Tester<T, C>) -> Result<()>;
type Make<T, C> = fn(usize) -> Builder<Attention<T, C>>;

impl Suite {
    fn add<T: SixteenBit + Stored, C: Stored>(
        &mut self,
        name: &str,
        (make, size): (Make<T, C>, usize),
        test: Test<T, C>,
    ) {
        let backend = self.backend;
        let builder =
            move || if backend == Backend::Sm80 { make(size).portable() } else { make(size) };
        let name = format!("attention::{name}::{}_{}_{size}", T::DATA_TYPE, C::DATA_TYPE);
        let run = move || {
            let rig = Rig::new(backend)?;
            test(&Tester { attention: builder().build(&rig.context)?, rig, size })
        };
        // Another test's waiting for the context would end a capture.
        let trial = match name.contains("graph") {
            true => backend.solo_trial(&name, None, run),
            false => backend.trial(&name, None, run),
        };
        let compile = move || Ok(builder().precompile(backend.target(), tempfile::tempdir()?)?);
        self.trials.push(trial.compiling(compile));
    }

    /// What every kernel must pass, at a size that fills it and at one that does not.
    fn add_kernels<T: SixteenBit + Stored, C: Stored>(
        &mut self,
        make: Make<T, C>,
        sizes: [usize; 2],
    ) {
        for size in sizes {
            self.add("random", (make, size), random_cases);
            self.add("append", (make, size), append::writes_rotated_keys);
        }
        self.add("unused_slots", (make, sizes[0]), faults::unused_slots_may_hold_nan);
        self.add("many_tiles", (make, sizes[0]), promises::many_tiles_are_all_done);
    }
}

pub fn trials(backend: Backend) -> Vec<Trial> {
    fn fp8<T: SixteenBit>(size: usize) -> Builder<Attention<T, cutlass_rs::float8::F8E4M3>> {
        Attention::builder::<T>(size).fp8_cache()
    }
    let mut suite = Suite { backend, trials: Vec::new() };
    suite.add_kernels(Attention::builder::<f16>, [64, 8]);
    suite.add_kernels(Attention::builder::<bf16>, [128, 72]);
    suite.add_kernels(Attention::builder::<bf16>, [256, 136]);
    suite.add_kernels(fp8::<f16>, [64, 48]);
    suite.add_kernels(fp8::<bf16>, [128, 80]);
    suite.add_kernels(fp8::<f16>, [256, 192]);
    suite.add("every_fp8_code", (fp8::<f16>, 64), promises::every_fp8_code_is_read);
    suite.add("every_fp8_code", (fp8::<bf16>, 128), promises::every_fp8_code_is_read);
    let invariant = |size| Attention::builder::<bf16>(size).batch_invariant();
    let invariant_fp8 = |size| fp8::<f16>(size).batch_invariant();
    suite.add("batch_invariant", (invariant, 128), promises::bits_ignore_the_batch);
    suite.add("long_splits", (invariant, 128), promises::long_splits_follow_the_pages);
    suite.add("long_splits", (invariant_fp8, 64), promises::long_splits_follow_the_pages);
    // On Hopper, only these get the tallest tiles in calls as small as a test's.
    let tall = |size| Attention::builder::<f16>(size).batch_invariant();
    suite.add("tall_tiles::random", (tall, 64), random_cases);
    suite.add("tall_tiles::many", (tall, 64), promises::many_tiles_are_all_done);
    for (name, test) in faults::ALL.into_iter().chain(promises::ALL) {
        suite.add(name, (Attention::builder::<bf16>, 128), test);
    }
    suite.trials
}

fn random_cases<T: SixteenBit + Stored, C: Stored>(tester: &Tester<T, C>) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(tester.size as u64);
    let plain = |lengths| Case::new(tester.size, Storage::Dense, &[lengths]);
    // These are where conventions differ.
    let fixed = [
        plain((40, 300)),
        plain((300, 40)),
        Case { mask: Mask::SlidingWindow(17), ..plain((40, 300)) },
        Case { scale: Some(0.3), ..plain((3, 300)) },
    ];
    let random = (0..24).map(|_| Case::random(tester.size, &mut random));
    for (index, case) in fixed.into_iter().chain(random).enumerate() {
        let answers = tester.check(&case)?;
        if let Some(folder) = env::var_os(SAVED).filter(|_| tester.size == 64) {
            let name = format!("{}_{}_{index}.json", tester.rig.backend.arch(), C::DATA_TYPE);
            save::<T, C>(&case, &answers[0], PathBuf::from(folder).join(name))?;
        }
    }
    Ok(())
}

/// Writes a case's first sequence, and what the kernels made of it.
fn save<T: Stored, C: Stored>(case: &Case, answer: &Answer, path: PathBuf) -> Result<()> {
    let mask = match case.mask {
        Mask::Causal => json!({ "is_causal": true }),
        Mask::SlidingWindow(keys) => json!({ "sliding_window": keys }),
        Mask::Band { before, after } => json!({ "window_size": [before, after] }),
        _ => json!({}),
    };
    let saved = json!({
        "shape": [case.heads(), case.key_heads, case.size],
        "mask": mask,
        "scale": case.scale,
        "soft_cap": case.soft_cap,
        "sinks": case.has_sinks.then(|| case.sinks()),
        "cache_scales": cache_scales(C::DATA_TYPE),
        "inputs": case.numbers([T::DATA_TYPE, C::DATA_TYPE], case.lengths[0]),
        "answer": answer,
    });
    Ok(fs::write(path, saved.to_string())?)
}
