//! The second baseline: a graph with a cuBLASLt call for each expert that has rows.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Result, ensure};
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Inputs, Shape};
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::cublaslt::{Plan, Problem};

use super::layer::Layer;

/// The fastest loop, where loop `r` gives every expert the heuristic's choice number `r`, or its last.
pub fn capture(harness: &Harness, layer: &mut Layer, calls: usize) -> Result<Replay> {
    let (addresses, Shape { n, k, .. }) = (layer.addresses(), layer.shape);
    let rows: Vec<_> = layer.active().map(|(_, _, rows)| rows).collect();
    let mut plans = BTreeMap::new();
    for (&m, operands) in rows.iter().zip(&addresses[0]) {
        if let Entry::Vacant(slot) = plans.entry(m) {
            let problem = Problem::new(bf16::SIGNATURE, Shape::new(m, n, k));
            slot.insert(harness.library.plan(&problem, operands)?);
        }
    }
    let launch = |rank: usize, call: usize| {
        rows.iter().zip(&addresses[call % addresses.len()]).try_for_each(|(m, operands)| {
            // SAFETY: the addresses are of this expert's dense operands, within `layer`'s buffers.
            unsafe { plans[m].launch(rank.min(plans[m].algorithms() - 1), operands) }
        })
    };

    let mut replays = Vec::new();
    for rank in 0..plans.values().map(Plan::algorithms).max().unwrap_or(0) {
        // The heuristic can offer an algorithm that fails.
        if layer.verify(|_| launch(rank, 0)).is_ok() {
            replays.push(Replay::capture(&harness.stream, calls, |call| launch(rank, call))?);
        }
    }
    ensure!(!replays.is_empty(), "no loop of cuBLASLt's algorithms gave the right result");
    let fastest = harness.fastest(&replays)?;
    Ok(replays.swap_remove(fastest))
}
