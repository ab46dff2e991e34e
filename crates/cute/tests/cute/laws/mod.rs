//! Each operation's law, checked at every coordinate of seeded random layouts.

mod algebra;
mod structure;
mod swizzles;
mod tiling;

use std::cell::Cell;
use std::collections::BTreeSet;

use cutlass_rs_cute::{Layout, Result};
use proptest::strategy::Strategy;

use crate::generate::runner;

const CASES: u32 = 2000;

/// Runs `law`, which uses `?` only on the operation under test. An operation that refused every
/// case would keep any law, so at least `percent` of the cases must succeed.
#[track_caller]
fn holds<S: Strategy>(percent: u32, cases: S, law: impl Fn(S::Value) -> Result<()>) {
    let successes = Cell::new(0);
    let outcome = runner(CASES).run(&cases, |case| {
        successes.set(successes.get() + u32::from(law(case).is_ok()));
        Ok(())
    });
    outcome.unwrap();
    let achieved = successes.get() * 100 / CASES;
    assert!(achieved >= percent, "only {achieved}% of the cases succeeded");
}

/// The offset of any 1-D coordinate, even one outside the layout, from the definition.
fn extended(layout: &Layout, mut index: i64) -> i64 {
    let mut axes: Vec<_> = layout.shape().leaves().zip(layout.stride().leaves()).collect();
    let (_, last_stride) = axes.pop().unwrap();
    let mut offset = 0;
    for (extent, stride) in axes {
        offset += index % extent * stride;
        index /= extent;
    }
    offset + index * last_stride
}

fn offsets(layout: &Layout) -> Vec<i64> {
    layout.offsets().collect()
}

fn image(layout: &Layout) -> BTreeSet<i64> {
    layout.offsets().collect()
}

fn mode_sizes(layout: &Layout) -> Vec<i64> {
    layout.modes().map(|mode| mode.size()).collect()
}
