//! Sifts cuBLASLt's algorithms.

use anyhow::{Result, anyhow};

use super::Plan;

/// Those of a plan's algorithms that work.
pub struct Usable {
    /// In the heuristic's order. There is at least one.
    pub algorithms: Vec<usize>,
    /// Why each of the others was skipped.
    pub notes: Vec<String>,
}

impl Usable {
    /// `verify` launches an algorithm and checks its result. The heuristic can offer one that fails.
    pub fn find(plan: &Plan<'_>, mut verify: impl FnMut(usize) -> Result<()>) -> Result<Self> {
        let (mut algorithms, mut notes) = (Vec::new(), Vec::new());
        for algorithm in 0..plan.algorithms() {
            match verify(algorithm) {
                Ok(()) => algorithms.push(algorithm),
                Err(error) => {
                    notes.push(format!("cuBLASLt's algorithm {algorithm} failed: {error:#}"))
                }
            }
        }
        match notes.first() {
            Some(first) if algorithms.is_empty() => Err(anyhow!("{first}, and no other worked")),
            _ => Ok(Self { algorithms, notes }),
        }
    }
}
