//! The other baseline: CUTLASS's sm80 kernel, with the tiles that a user would pick from.

use std::panic::resume_unwind;
use std::thread;

use anyhow::{Context, Result};
use cutlass_rs_support::bench::harness::Harness;

use super::ours::{Dtype, GemmOf};

const TILES: [&str; 8] = [
    "128x256x32_s4",
    "256x128x32_s4",
    "128x128x32_s4",
    "128x128x64_s3",
    "128x64x64_s3",
    "64x128x64_s3",
    "64x64x64_s4",
    "64x64x32_s4",
];

/// A product for each tile. Each is its own call to nvcc, so they are built side by side.
pub fn build<I: Dtype>(harness: &Harness) -> Result<Vec<GemmOf<I>>> {
    let (builder, context) = (I::builder(harness), harness.context());
    let build = |tile| {
        let config = format!("sm80_multistage_{tile}").parse()?;
        builder.clone().runtime_config(config).build(context).with_context(|| config)
    };
    thread::scope(|scope| {
        let builds = TILES.map(|tile| scope.spawn(move || build(tile)));
        let join = |build: thread::ScopedJoinHandle<'_, _>| {
            build.join().unwrap_or_else(|panic| resume_unwind(panic))
        };
        builds.into_iter().map(join).collect()
    })
}
